"""The commands that read and write event files: init, check, apply and simulate."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from diffadvocate._util.atomic import require_writable_folder, write_text
from diffadvocate._util.overwriting import (
    destination,
    is_taken,
    require_no_input,
    require_replaceable,
)
from diffadvocate.cli.terminal import say, say_table, shown_progress
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.context import located
from diffadvocate.io.events.writing import require_writable_format, write_events

if TYPE_CHECKING:
    from diffadvocate.physics import AngularModel
    from diffadvocate.simulation import Events

# More events than this are simulated in batches, which share one compiled program.
SIMULATED_AT_ONCE = 2**20


def run_init(files: list[str], out: Path, tree: str | None) -> None:
    from diffadvocate.io.analysis.starting import starting_file

    if is_taken(out):
        raise InputError(f"{out} exists already. Name another file with --out.")
    write_text(out, starting_file(files, out.parent, tree=tree))
    say(f"Wrote {out}. Its range, slopes and tolerances are placeholders: state your own, then run")
    say(f"  diffadvocate check {out}")


def run_check(path: Path) -> None:
    from diffadvocate.advocate.assumptions import assumptions
    from diffadvocate.advocate.exact.far_ends import why_unprovable
    from diffadvocate.advocate.exact.multigrid import prepare
    from diffadvocate.events.overlap import overlap
    from diffadvocate.events.sample import Sample
    from diffadvocate.io.analysis import read_analysis

    with shown_progress() as progress:
        analysis = read_analysis(path, progress)
        problem = analysis.problem
        with located(path):
            sample, _ = prepare(problem)
            if problem.candidates:
                Sample(problem.replace(checks=[*problem.checks, *problem.candidates]))
    signal = problem.target.sums[0].channel
    rows = [
        ["channel", "rows read", "selected", "yield Σu", "effective size", f"overlap with {signal}"]
    ]
    for name, survey in sample.surveys.items():
        shared = overlap(sample, signal, name)
        counts = (analysis.rows_read.get(name, survey.rows), survey.size)
        sizes = [f"{survey.total_weight:,.6g}", f"{survey.effective_size:,.0f}"]
        rows.append(
            [
                name,
                *(f"{n:,}" for n in counts),
                *sizes,
                "no shared map" if shared is None else f"{shared:.0%}",
            ]
        )
    say_table(rows)
    for name, selected in analysis.data_selected.items():
        say(f"{name}: {selected:,} of {analysis.rows_read[name]:,} rows are selected.")
    say("\n- ".join(["\nAssumptions:", *assumptions(problem)]))
    obstacle = why_unprovable(sample)
    outlook = f" No limit can be proved, since {obstacle}." if obstacle else ""
    say(f"\n{path} is valid.{outlook}")


def run_apply(
    folder: Path, events: str, out: Path, channel: str | None, tree: str | None, overwrite: bool
) -> None:
    from diffadvocate.io.applying import worst_case_weights
    from diffadvocate.io.events.paths import find_files
    from diffadvocate.io.result_inputs import require_no_input_of_result

    require_no_input(out, find_files([events]))
    require_no_input_of_result(out, folder)
    _require_writable_events(out, overwrite)
    with shown_progress() as progress:
        weights = worst_case_weights(folder, events, channel, tree=tree, progress=progress)
    write_events(out, weights, overwrite=overwrite)
    first = next(iter(weights.values()))
    say(f"Wrote {' and '.join(weights)} for {len(first):,} rows, in their order, to {out}.")
    if missing := np.count_nonzero(np.isnan(first)):
        say(f"In {missing:,} of them a feature is missing or not finite, and w is NaN.")


def _require_writable_events(out: Path, overwrite: bool) -> None:
    require_writable_format(out)
    require_replaceable(out, overwrite)
    require_writable_folder(destination(out).parent)


def _angular_model(text: str) -> "AngularModel":
    from diffadvocate.physics import AngularModel

    try:
        given = tomllib.loads(f"model = {{ {text} }}")["model"]
        values = {name: float(value) for name, value in given.items()}
    except (TypeError, ValueError) as error:
        raise InputError(f'--angular must look like "FL=0.71, S5=-0.34", not {text!r}.') from error
    for name in values:
        if name not in AngularModel._fields:
            raise unknown_name("coefficient", name, AngularModel._fields, "--angular")
    if "FL" not in values:
        raise InputError("--angular needs FL.")
    return AngularModel(**values)


def _columns(events: "Events", with_angles: bool) -> dict[str, Any]:
    from diffadvocate.physics import invariant_mass
    from diffadvocate.simulation import angles_of

    if not with_angles:
        return events.columns
    q2 = invariant_mass(events["mup"], events["mum"]) ** 2
    return {**events.columns, **angles_of(events)._asdict(), "q2": q2}


def run_simulate(
    name: str,
    out: Path,
    count: int,
    mass: float | None,
    q2: tuple[float, float] | None,
    angular: str | None,
    energy: float,
    radiation: bool,
    seed: int,
    overwrite: bool,
) -> None:
    import jax

    from diffadvocate.cli.compilation import keep_compiled_programs
    from diffadvocate.simulation import b_production, decay_from_dict, named_decay, simulate
    from diffadvocate.simulation.production import INTERPOLATED_ENERGY

    is_chain_file = name.lower().endswith(".toml")
    require_no_input(out, [Path(name)] if is_chain_file else [])
    _require_writable_events(out, overwrite)
    keep_compiled_programs()
    if is_chain_file:
        if mass is not None:
            raise InputError(f"--mass is for Bu2KV. Give the masses in {name}.")
        if q2 or angular is not None:
            raise InputError("--q2 and --angular are for Bd2Kstmumu and Bd2JpsiKst.")
        try:
            chain = tomllib.loads(Path(name).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the decay chain {name}: {error}.") from error
        with located(name):
            decay = decay_from_dict(chain)
    else:
        decay = named_decay(name, mass, q2, None if angular is None else _angular_model(angular))
    production, size = b_production(energy), min(count, SIMULATED_AT_ONCE)
    batches = []
    with shown_progress() as progress:
        for number, done in enumerate(range(0, count, size)):
            progress("Simulating", done, count)
            key = jax.random.fold_in(jax.random.key(seed), number)
            batches.append(simulate(key, decay, size, production=production, radiation=radiation))
    parts = [_columns(batch, name in ("Bd2Kstmumu", "Bd2JpsiKst")) for batch in batches]
    columns = {c: np.concatenate([part[c] for part in parts])[:count] for c in parts[0]}
    write_events(out, columns, overwrite=overwrite)
    acceptance = np.mean([batch.acceptance for batch in batches])
    say(f"Wrote {count:,} events to {out}. The cuts kept {acceptance:.1%} of the decays.")
    if energy == INTERPOLATED_ENERGY:
        say(f"The spectra at {energy} TeV are interpolated between the fits at 13 and 14 TeV.")
