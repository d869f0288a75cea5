"""Every public feature, in Python and on the command line, cold and warm, beside its peer.

    python benchmarks/surface.py --out DIR [--events 1e3 1e5 1e7] [--only NAME …] [--seed N]

In Python, cold is a new process's first call, and warm a second call on other events, 2% more of
them. Where that compiles again, `same size` is a third call. A command is a whole process, with an
empty compilation cache and then with a full one. Memory is the process's peak, inputs included.
`--record` rewrites the rows that were run, and keeps the others.
"""

import argparse
import importlib
import json
import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import samples
from harness import ALLOCATOR, benchmark_parser, process, save
from tables import Table, amount, duration, gigabytes, number

# Each feature of workloads.py with its largest size, beyond which it would run for many minutes.
FEATURES = {
    **dict.fromkeys(("bound_exact", "bound_neural", "sweep", "advise", "sensitivity"), 10**7),
    **dict.fromkeys(("scale", "background", "physics_model", "parameters", "fitted_target"), 10**7),
    **dict.fromkeys(("worst_case_weights", "save_and_report", "solve_lp"), 10**7),
    **dict.fromkeys(("read_root", "read_parquet", "read_csv", "minimise_chi2"), 10**7),
    **dict.fromkeys(("bound_paper", "train_agent"), 10**5),
    **dict.fromkeys(("simulate", "simulate_weighted", "bare_decays", "fit_tracks"), 10**7),
    **dict.fromkeys(("decay_angles", "angular_moments", "fit_acceptance"), 10**7),
    **dict.fromkeys(("distance_correlation", "abcd", "closure_scan", "auc"), 10**7),
    **dict.fromkeys(("classifier", "scoring", "autoencoder"), 10**7),
    **dict.fromkeys(("independence_test", "single_disco", "double_disco"), 10**5),
    **dict.fromkeys(("transfer_factor", "parametric", "adversarial"), 10**5),
    **dict.fromkeys(("double_autoencoder", "normalized_autoencoder"), 10**5),
    **dict.fromkeys(("lund_trees", "jet_images", "lundnet"), 10**5),
}
LARGEST_FOR_PEER = {"bound_exact": 10**5, "bound_neural": 10**5}
COMMANDS = {
    "help": "--help",
    "demo": "demo --out demo",
    "init": "init signal.root control.root second.root --out {run}.toml",
    "check": "check analysis.toml",
    "bound": "bound analysis.toml --out out",
    "bound --method neural": "bound analysis.toml --method neural --out {run}",
    "advise": "advise analysis.toml --out advice",
    "apply": "apply out signal.root --out {run}.parquet",
    "simulate": "simulate Bu2KJpsi --events {events} --out {run}_decays.parquet",
}
WITHOUT_SIZE = ("help", "demo")
IN_PYTHON = Table(
    "features",
    "feature",
    "events",
    "first call",
    "later call",
    "compiles for each new size",
    "peak memory",
    "peer",
    "speed-up of a later call",
)
ON_COMMAND_LINE = Table(
    "commands",
    "command",
    "events",
    "with an empty compilation cache",
    "with a full one",
    "peak memory",
)


def calls(module: str, name: str, events: int, seed: int) -> dict:
    import jax

    prepare = getattr(importlib.import_module(module), name, None)
    if prepare is None:
        return {}
    compiled, rng = [], np.random.default_rng(seed)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **__: compiled.append(1) if "backend_compile" in event else None
    )
    # A few timed epochs are not meant to learn anything.
    warnings.simplefilter("ignore")

    def timed(count: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            work = prepare(rng, count, Path(folder))
            compiled.clear()
            start = time.perf_counter()
            jax.block_until_ready(work())
            return (time.perf_counter() - start) * getattr(work, "scaled_by", 1)

    record = {"cold": timed(events), "warm": timed(round(1.02 * events))}
    if compiled:
        record["same size"] = timed(events)
    return record | {"name": prepare.__doc__}


def in_python(name: str, events: int, seed: int) -> dict:
    def side(module: str, variables: dict[str, str]) -> dict:
        command = [__file__, "--job", module, name, f"--events={events}", f"--seed={seed}"]
        output, _, peak = process(command, env=os.environ | variables)
        # FastJet prints a banner.
        record = json.loads(next(line for line in output.splitlines() if line.startswith("{")))
        return record and record | {"GB": peak}

    row = side("workloads", {"JAX_ENABLE_COMPILATION_CACHE": "0"})
    del row["name"]
    # Importing the peers here would raise the peak memory of every process started from this one.
    if events <= LARGEST_FOR_PEER.get(name, events) and (peer := side("workload_peers", ALLOCATOR)):
        row |= {
            "peer": peer["name"],
            **{f"peer {key}": peer[key] for key in ("cold", "warm", "GB")},
        }
        row["ratio"] = peer["warm"] / row.get("same size", row["warm"])
    return row


def on_command_line(name: str, events: int, folder: Path) -> dict:
    row = {}
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"XDG_CACHE_HOME": cache}
        for run in ("cold", "warm"):
            words = COMMANDS[name].format(run=run, events=events).split()
            command = ["-m", "diffadvocate", *words]
            _, row[run], row["GB"] = process(command, cwd=folder, env=variables)
    return row


def rows(options):
    def wanted(names):
        return [name for name in names if not options.only or name in options.only]

    for turn, events in enumerate(map(int, options.events)):
        for name in wanted(name for name, largest in FEATURES.items() if events <= largest):
            yield {"feature": name, "events": events, **in_python(name, events, options.seed)}
        with tempfile.TemporaryDirectory() as folder:
            sizes = [f"--events={events}", f"--seed={options.seed}"]
            process([__file__, "--job", "files", folder, *sizes])
            for name in wanted(c for c in COMMANDS if not (turn and c in WITHOUT_SIZE)):
                times = on_command_line(name, events, Path(folder))
                yield {"feature": f"diffadvocate {name}", "events": events, **times}


def table_row(row: dict) -> tuple[Table, list[str]]:
    name, events = row["feature"].removeprefix("diffadvocate "), amount(row["events"])
    times = duration(row["cold"]), duration(row.get("same size", row["warm"]))
    if name != row["feature"]:
        label = "--help" if name == "help" else name
        events = "" if name in WITHOUT_SIZE else events
        return ON_COMMAND_LINE, [f"`{label}`", events, *times, gigabytes(row["GB"])]
    peer = (row["peer"], f"{number(row['ratio'])}×") if "peer" in row else ("", "")
    compiles = "yes" if "same size" in row else "no"
    return IN_PYTHON, [f"`{name}`", events, *times, compiles, gigabytes(row["GB"]), *peer]


def main() -> None:
    parser = benchmark_parser(__doc__, free=("only", "events"))
    parser.add_argument("--events", type=float, nargs="+", default=[1e3, 1e5, 1e7])
    parser.add_argument("--only", nargs="+", choices=[*FEATURES, *COMMANDS], metavar="NAME")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job and options.job[0] == "files":
        rng = np.random.default_rng(options.seed)
        samples.analysis_file(rng, int(options.events[0]), Path(options.job[1]))
    elif options.job:
        print(json.dumps(calls(*options.job, int(options.events[0]), options.seed)))
    else:
        record = []
        for row in rows(options):
            record.append(row)
            cells = [f"{k} {v:.3g}" if isinstance(v, float) else v for k, v in row.items()]
            print(f"{cells[0]:<36}{cells[1]:>11,}", *cells[2:], sep="  ", flush=True)
            save(options.out, record)
            table, cells = table_row(row)
            table.write(options, [cells], keys=2)


if __name__ == "__main__":
    main()
