import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet
import pytest
import toys
import uproot
from command_line import run_command

import diffadvocate as da
from diffadvocate.cli import bounding
from diffadvocate.io.events.writing import write_events

ANALYSIS = """
[channels.signal]
files = "signal.parquet"
[channels.control]
files = "control.parquet"

[define]
spare = "x1"

[features]
x = "2 * x0"

[mismodelling]
range = [0, 2]
max_slope = { x = 0.05 }

[target]
channel = "signal"

[[checks]]
channel = "control"
tolerance = 0.03
"""


@pytest.fixture
def run(monkeypatch, tmp_path):
    """The command line in this process, in a folder with an analysis: status, output, errors."""
    monkeypatch.chdir(tmp_path)
    for name, columns in toys.gaussians(events=8000).items():
        write_events(f"{name}.parquet", columns)
    Path("analysis.toml").write_text(ANALYSIS)
    return run_command


def record(folder):
    return json.loads(Path(folder, "result.json").read_text())


@pytest.mark.slow
def test_demo_prints_the_answer_and_draws_it(tmp_path):
    command = [sys.executable, "-m", "diffadvocate", "demo", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False)
    assert "but not beyond" in " ".join(done.stdout.split())
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
    # On RapidSim's samples of the same decays the worst case is −0.148.
    down = record(tmp_path)["down"]
    assert down["limit"] == pytest.approx(-0.153, abs=4 * down["limit_error"])
    assert 0.85 < down["found"] / down["limit"] < 1


def test_help_loads_no_jax_and_importing_changes_no_setting():
    script = """
import sys
import diffadvocate.cli
assert "jax" not in sys.modules
import jax, diffadvocate
before = dict(jax.config.values)
for name in diffadvocate.__all__:
    getattr(diffadvocate, name)
assert {name: jax.config.values[name] for name in before} == before
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)


@pytest.mark.parametrize("command", ["bound", "advise", "verify", "apply", "export", "simulate"])
def test_every_command_has_help_and_asks_for_what_it_needs(command):
    status, output, _ = run_command(f"{command} --help")
    assert (status, f"diffadvocate {command}" in output) == (0, True)
    status, _, errors = run_command(f"{command} something")
    assert (status, "Missing" in errors) == (2, True)


def test_bound_writes_what_python_gives_and_apply_uses_it(run):
    status, output, _ = run("bound analysis.toml --out out --seed 5")
    expected, saved = da.bound(da.load_analysis("analysis.toml")), record("out")
    assert (status, saved["format"], saved["target"]["nominal"]) == (0, 2, 1.0)
    for figure in ("found", "found_error", "limit", "limit_error"):
        assert saved["up"][figure] == getattr(expected.up, figure)
    assert saved["provenance"]["analysis"] == ANALYSIS
    assert saved["provenance"]["seed"] == 5
    assert set(saved["provenance"]["inputs"]) == {"signal.parquet", "control.parquet"}
    assert expected.target.format(expected.up.limit) in output
    assert expected.target.format(expected.up.limit) in Path("out/report.html").read_text()

    x0 = np.array([-1.0, np.nan, 0.5])
    write_events("new.npz", {"x0": x0})
    assert run("apply out new.npz --out w.parquet")[0] == 0
    w = pyarrow.parquet.read_table("w.parquet")["w_down"].to_numpy()
    np.testing.assert_array_equal(w[[0, 2]], expected.down.w({"x": 2 * x0[[0, 2]]}))
    assert np.isnan(w[1])
    status, _, errors = run("apply out new.npz --out new.npz")
    assert (status, "would be lost" in errors) == (2, True)


def test_advise_adds_the_ranking(run):
    status, output, _ = run("advise analysis.toml --out out --anomaly 0.2 --tolerance 0.01")
    saved = record("out")
    assert status == 0
    assert [each["name"] for each in saved["advice"]] == ["control shape in x"]
    assert (
        0.03 < saved["advice"][0]["up"] < saved["up"]["limit"] < saved["further_features"][0]["up"]
    )
    assert saved["required_slope"]["factor"] == pytest.approx(0.17 / 0.0707, rel=0.1)
    assert "within 1% in each" in " ".join(output.split())


def test_a_further_feature_may_be_an_expression(run):
    assert run("advise analysis.toml --out out --feature 10*x1=0.01")[0] == 0
    saved = record("out")
    (further,) = saved["further_features"]
    assert further["up"] - saved["up"]["limit"] == pytest.approx(0.1 / np.sqrt(2), rel=0.15)


def test_init_and_check_lead_to_a_valid_analysis(run):
    assert run("init signal.parquet control.parquet --out new/start.toml")[0] == 0
    status, output, _ = run("check new/start.toml")
    assert (status, "8,000" in output, "is valid" in output) == (0, True, True)
    status, _, errors = run("init signal.parquet")
    assert (status, Path("analysis.toml").read_text()) == (2, ANALYSIS)
    assert "exists already" in errors


def test_simulate_writes_the_events_asked_for(run):
    Path("chain.toml").write_text('name = "B0"\ndaughters = ["K+", "pi-"]')
    assert run("simulate chain.toml --events 1234 --energy 8 --out b.root")[0] == 0
    with uproot.open("b.root") as file:
        columns = file["DecayTree"].arrays(library="np")
    assert len(columns["Kp_PX"]) == 1234
    assert np.hypot(columns["pim_PX"], columns["pim_PY"]).min() > 0.3
    status, output, _ = run(
        "simulate chain.toml --events 1200 --energy 13.6 --out b.root --overwrite"
    )
    assert (status, "interpolated" in output) == (0, True)
    with uproot.open("b.root") as file:
        assert file["DecayTree"].num_entries == 1200


@pytest.mark.parametrize(
    ("line", "old", "new", "message"),
    [
        ("bound absent.toml --out out", "", "", "absent.toml"),
        ("bound analysis.toml --out out", "2 * x0", "2 * X9", "X9"),
        ("bound analysis.toml --out out", "2 * x0", "0 * x0", "analysis.toml: The feature"),
        ("bound analysis.toml --out out", "tolerance = 0.03", "interval = [2, 3]", "No w"),
        ("bound analysis.toml --out analysis.toml/out", "", "", "Cannot write"),
        ("bound analysis.toml --out out --method best", "", "", "best"),
        ("advise analysis.toml --out out --feature spare=steep", "", "", "NAME=SLOPE"),
        ("simulate Bu2KV --mass 0.1 --out b.root", "", "", "0.1"),
        ("simulate Bu2KJPsi --out b.root", "", "", "Did you mean 'Bu2KJpsi'"),
        ("simulate Bd2JpsiKst --q2 4 6 --out b.root", "", "", "take Bd2Kstmumu"),
        ("simulate Bd2Kstmumu --angular FL=0.7,S6=0.1 --out b.root", "", "", "coefficient 'S6'"),
        ("simulate Bd2Kstmumu --angular 0.7 --out b.root", "", "", "must look like"),
        ("apply out signal.parquet --out w.csv", "", "", "Cannot read"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(run, line, old, new, message):
    Path("analysis.toml").write_text(ANALYSIS.replace(old, new))
    before = sorted(Path().iterdir())
    status, _, errors = run(line)
    assert (status, sorted(Path().iterdir())) == (2, before)
    assert message in errors
    assert len(errors) < 500


def test_verify_accepts_a_result_and_nothing_that_has_changed(run):
    assert run("bound analysis.toml --out out --no-scan")[0] == 0
    status, output, _ = run("verify out analysis.toml")
    assert (status, output.count("is proved")) == (0, 2)

    def refusal(line="verify out analysis.toml"):
        status, output, errors = run(line)
        assert (status, output) == (2, "")
        return errors

    Path("steeper.toml").write_text(ANALYSIS.replace("x = 0.05", "x = 0.0501"))
    assert "its proof gives" in refusal("verify out steeper.toml")
    Path("unchecked.toml").write_text(ANALYSIS.partition("[[checks]]")[0].replace("[0,", "[0.5,"))
    assert "does not fit" in refusal("verify out unchecked.toml")
    assert "estimate" in refusal(
        f"verify {Path(__file__).parents[1]}/fixtures/format_1/exact analysis.toml"
    )
    saved = record("out")
    edited = saved | {"up": saved["up"] | {"limit": 0.9999 * saved["up"]["limit"]}}
    Path("out/result.json").write_text(json.dumps(edited))
    assert "upwards" in refusal()
    Path("out/result.json").write_text(json.dumps(saved))
    events = toys.gaussians(events=8000)["signal"]
    write_events("signal.parquet", {name: column[::-1] for name, column in events.items()})
    assert run("verify out analysis.toml")[0] == 0
    write_events("signal.parquet", {name: column[1:] for name, column in events.items()})
    assert "its proof gives" in refusal()


@pytest.mark.slow
def test_effort_and_a_time_budget_reach_the_proof(run):
    text = ANALYSIS.replace('"2 * x0"', '"2 * x0"\ny = "x1"').replace("0.05", "0.05, y = 0.1")
    Path("analysis.toml").write_text(text)
    limits = []
    for option in ("--effort 0.004", "--seconds 0.001", ""):
        assert run(f"bound analysis.toml --out out --no-scan {option}")[0] == 0
        assert run("verify out analysis.toml")[0] == 0
        limits.append(record("out")["up"]["limit"])
    assert min(limits[:2]) > limits[2]
    assert run("bound analysis.toml --out out --effort 100")[0] == 2
    assert "has none" in run("bound analysis.toml --out out --effort 2 --method neural")[2]


def test_the_confidence_level_reaches_the_result_the_scans_and_the_advice(run):
    names = "bound", "advise", "sensitivity", "required_slope"
    with ExitStack() as stack:
        spies = [
            stack.enter_context(mock.patch.object(bounding, name, wraps=getattr(bounding, name)))
            for name in names
        ]
        assert run("advise analysis.toml --out out --cl 0.9 --anomaly 0.05 --feature x0")[0] == 0
    assert [spy.call_args.kwargs["cl"] for spy in spies] == [0.9] * 4
    assert record("out")["interval"]["cl"] == record("out")["provenance"]["cl"] == 0.9


@pytest.mark.parametrize("line", ["bound --cl 95", "bound --cl nan", "advise --cl 0.5"])
def test_a_bad_confidence_level_is_refused_before_any_file_is_read(line):
    status, _, errors = run_command(f"{line} missing.toml --out out")
    assert (status, "cl must lie above 0.5" in errors) == (2, True)
