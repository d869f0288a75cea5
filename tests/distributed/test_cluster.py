"""Two real processes on loopback, and several CPU devices, against one process."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import cluster_jobs
import numpy as np
import pytest
import toys

import diffadvocate as da
from diffadvocate.io.events.paths import dealt_files
from diffadvocate.io.events.writing import write_events

ANALYSIS = """
[channels.signal]
files = "signal_*.parquet"
cut = "x1 > 0"
[channels.control]
files = "control.parquet"
[define]
spare = "x1"
[features]
x = "x0"
[mismodelling]
range = [0, 2]
max_slope = { x = 0.1 }
[target]
channel = "signal"
[[checks]]
channel = "control"
tolerance = 0.03
"""


class Ending(NamedTuple):
    status: int
    output: str
    errors: str


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launch(*commands, cwd=None, variables=({}, {})):
    # The peers are on loopback, where no proxy may come between them.
    plain = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    options = {"cwd": cwd, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with ExitStack() as stack:
        processes = []
        for command, own in zip(commands, variables, strict=False):
            process = subprocess.Popen([sys.executable, *command], env=plain | own, **options)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        streams = [process.communicate(timeout=600) for process in processes]
        return [Ending(p.returncode, *own) for p, own in zip(processes, streams, strict=True)]


def run_jobs(*jobs):
    port = str(free_port())
    return launch(*([cluster_jobs.__file__, port, rank, *jobs] for rank in "01"))


def answers_of(*jobs):
    endings = run_jobs(*jobs)
    assert [each.status for each in endings] == [0, 0], "\n".join(e.errors for e in endings)
    first, second = (json.loads(each.output) for each in endings)
    assert first == second
    return first


@pytest.mark.slow
def test_two_processes_give_the_figures_of_one_and_refuse_bad_input_together():
    answers = answers_of("refusals", "exact", "sweep")
    for job in ("exact", "sweep"):
        alone = getattr(cluster_jobs, job)(da.Cluster())
        np.testing.assert_allclose(answers[job], alone, rtol=1e-5, err_msg=job)
    causes = ("NaN", "same events", "one process", "no checkpoint")
    causes += ("by point or by event", "by point or by event", "dicts by name")
    for message, cause in zip(answers["refusals"], causes, strict=True):
        assert cause in message
    assert "process 1" in answers["refusals"][0]


@pytest.mark.slow
def test_processes_agree_on_multiplicities_that_only_one_of_them_holds():
    limit, notes = answers_of("objects")["objects"]
    assert [pytest.approx(limit, rel=1e-3), notes] == cluster_jobs.objects(da.Cluster())
    assert "outside the table" in notes[0]


@pytest.mark.slow
def test_processes_refine_a_proof_as_one_does(monkeypatch):
    limit = answers_of("refined")["refined"]
    assert limit == pytest.approx(cluster_jobs.refined(da.Cluster()), rel=0.005)
    monkeypatch.setattr("diffadvocate.advocate.proof.search.on_events.MOST_NODES", 0)
    assert limit < 0.98 * cluster_jobs.refined(da.Cluster())


@pytest.mark.slow
def test_processes_agree_on_an_interval_from_data_and_shared_events():
    np.testing.assert_allclose(answers_of("data")["data"], cluster_jobs.data(da.Cluster()), 0.02)


@pytest.mark.slow
def test_so_do_large_channels_shifts_advice_and_networks():
    # Training in float32 magnifies the rounding of the sums. So does found's choice among maps that
    # are equally good, by as much as when one process is given the rows in another order. The
    # share of a large channel that places a proof's knots depends a little on the split.
    tolerances = {
        "large": [1e-3, 1e-3, 1e-7, 1e-3, 0],
        "advice": 1e-5,
        "product": 1e-3,
        "shift_and_background": 1e-4,
        "neural": 5e-3,
    }
    answers = answers_of(*tolerances)
    for job, tolerance in tolerances.items():
        alone = getattr(cluster_jobs, job)(da.Cluster())
        assert np.isclose(answers[job], alone, rtol=tolerance, atol=0).all(), (answers[job], alone)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("crash", "Process 1 stopped with ZeroDivisionError"),
        ("early_exit", "Process 1 stopped with KeyError"),
        ("other_way", "must make the same calls"),
        ("other_tolerance", "must make the same calls"),
        ("killed", "another task died"),
    ],
)
def test_when_one_process_fails_all_do_and_none_has_a_result(job, cause):
    leader, other = run_jobs(job)
    assert cause in leader.errors
    assert leader.status != 0 != other.status
    assert leader.output == other.output == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    "delay", ["slow_to_read", pytest.param("slow_to_leave", marks=pytest.mark.slow)]
)
def test_the_leader_outlasts_a_slow_process(delay):
    assert answers_of(delay) == {delay: None}


@pytest.mark.slow
def test_a_slow_process_still_hears_why_the_job_failed():
    for ending in run_jobs("slow_to_read", "crash"):
        assert "Process 1 stopped with ZeroDivisionError" in ending.errors


@pytest.fixture
def analysis(tmp_path):
    """The cut leaves nothing of the largest file, which one process has to itself."""
    channels = toys.gaussians(events=12_000)
    signal = channels["signal"]
    write_events(tmp_path / "signal_0.parquet", signal | {"x1": -abs(signal["x1"])})
    for number in (1, 2):
        part = {name: values[number::3] for name, values in signal.items()}
        write_events(tmp_path / f"signal_{number}.parquet", part)
    control = {name: values[:3000] for name, values in channels["control"].items()}
    write_events(tmp_path / "control.parquet", control)
    (tmp_path / "analysis.toml").write_text(ANALYSIS)
    return tmp_path


def command(name, out, *options):
    return ["-m", "diffadvocate", name, "analysis.toml", "--out", out, *options]


@pytest.mark.slow
def test_the_command_line_under_slurm_matches_one_process(analysis):
    step = {
        "SLURM_JOB_ID": "1",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_NTASKS": "2",
        "SLURM_LOCALID": "0",
    }
    split = command("advise", "split", "--slurm", "--coordinator", f"127.0.0.1:{free_port()}")
    tasks = [step | {"SLURM_PROCID": rank} for rank in "01"]
    leader, other = launch(split, split, cwd=analysis, variables=tasks)
    (alone,) = launch(command("advise", "alone"), cwd=analysis)
    assert (leader.status, other.status, alone.status, other.output) == (0, 0, 0, ""), other
    one, two = (json.loads((analysis / f / "result.json").read_text()) for f in ("alone", "split"))
    assert two["provenance"] == one["provenance"]
    for key in ("found", "found_error", "limit", "limit_error"):
        assert two["up"][key] == pytest.approx(one["up"][key], rel=1e-5)
    for key in ("advice", "further_features"):
        ends = [[(each["down"], each["up"]) for each in record[key]] for record in (one, two)]
        assert ends[0]
        np.testing.assert_allclose(*ends, rtol=1e-4)
    assert "<img" in (analysis / "split" / "report.html").read_text()


@pytest.mark.slow
def test_a_damaged_file_in_one_share_is_bad_input_for_all(analysis):
    damaged = analysis / "signal_2.parquet"
    damaged.write_bytes(damaged.read_bytes()[:-50])
    place = ["--coordinator", f"127.0.0.1:{free_port()}", "--processes", "2", "--rank"]
    for ending in launch(*(command("bound", "out", *place, rank) for rank in "01"), cwd=analysis):
        assert ending.status == 2
        assert "signal_2.parquet" in ending.errors
        assert "Traceback" not in ending.errors
    assert not (analysis / "out" / "result.json").exists()


@pytest.mark.slow
def test_lanes_spread_over_devices_find_what_one_device_does():
    script = (
        "import jax, cluster_jobs as jobs; from diffadvocate.nn import training; "
        "print([len(jax.devices()), *jobs.devices(None), training._scan_shards._cache_size()])"
    )
    variables = [{"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}]
    (ending,) = launch(["-c", script], cwd=Path(__file__).parents[1], variables=variables)
    count, *found, compiled = json.loads(ending.output or ending.errors)
    assert (count, compiled) == (2, 1)
    np.testing.assert_allclose(found, cluster_jobs.devices(None), rtol=5e-3)


def test_files_are_dealt_once_each_and_evenly(tmp_path):
    sizes = np.random.default_rng(0).integers(1, 1000, (3, 20))
    files = {name: [tmp_path / f"{name}{n}" for n in range(20)] for name in "abc"}
    for path, size in zip(np.ravel(list(files.values())), sizes.ravel(), strict=True):
        path.write_bytes(bytes(int(size)))
    shares = dealt_files(files, 7)
    for name, paths in files.items():
        assert sorted(path for share in shares for path in share[name]) == sorted(paths)
    loads = [sum(p.stat().st_size for paths in share.values() for p in paths) for share in shares]
    assert max(loads) < 1.03 * min(loads)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((), {}, "needs a coordinator"),
        (("127.0.0.1", 2, 0), {}, "HOST:PORT"),
        (("127.0.0.1:70000", 2, 0), {}, "HOST:PORT"),
        (("127.0.0.1:4711", 2, 2), {}, "no rank"),
        (("127.0.0.1:4711", 2, 0), {"patience": 0}, "patience"),
        ((), {"slurm": True}, "srun"),
        ((None, 2, 0), {"slurm": True}, "Leave them out"),
    ],
)
def test_a_bad_place_is_refused(arguments, options, message, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises(da.InputError, match=message), da.join_cluster(*arguments, **options):
        pass


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(da.InputError, match="free port"), da.join_cluster(address, 2, 0):
            pass
