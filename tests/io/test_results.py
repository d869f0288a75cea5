import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import toys

import diffadvocate as da
from diffadvocate.io import results

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1"


@pytest.fixture(scope="module")
def result():
    one_sided = da.Check(da.efficiency("second"), interval=(-np.inf, 0.02))
    problem = toys.problem(toys.gaussians(events=4000), checks=[toys.CHECKS[0], one_sided])
    problem = problem.replace(spectators=[da.mean("signal", "x0")])
    return da.bound(problem, directions="up", settings=da.ExactSettings(level=2))


def test_a_result_loads_back_whole(result, tmp_path):
    loaded = da.load_result(da.save_result(result, tmp_path))
    assert str(loaded) == str(result)
    assert loaded.down is None
    assert loaded.up.proof.verify(result.up.proof.problem) == result.up.proof.verify()
    events = toys.gaussians(1, events=100)["signal"]
    np.testing.assert_array_equal(loaded.up.w(events), result.up.w(events))
    np.testing.assert_equal(results.result_record(loaded), results.result_record(result))
    json.loads((tmp_path / "result.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize("name", ["exact", "slope_limited", "two_class", "paper"])
def test_format_1_still_opens_with_the_same_maps(name):
    loaded = da.load_result(FORMAT_1 / name)
    expected = results.read_record(FORMAT_1 / name)["expected"]
    np.testing.assert_allclose(loaded.up.w(expected["events"]), expected["w"], atol=2e-5)
    assert np.ptp(expected["w"]) > 0.1
    if name == "exact":
        assert loaded.up.proof.verify() == pytest.approx(loaded.up.proof.proved, abs=1e-12)
        assert loaded.up.limit == loaded.up.proof.proved + loaded.up.proof.margin
        assert "Bound the problem again" in loaded.notes[0]
        assert "estimate" in loaded.headline
        assert "not beyond" not in loaded.headline
    else:
        assert not any("again" in note for note in loaded.notes)


def test_an_estimated_limit_stays_one_when_saved_again(tmp_path):
    earlier = da.load_result(FORMAT_1 / "exact")
    again = da.load_result(da.save_result(earlier, tmp_path))
    assert str(again) == str(earlier)
    assert again.up.proof.verify() == earlier.up.proof.verify()


def test_a_save_that_dies_leaves_the_earlier_result(result, tmp_path, monkeypatch):
    earlier = da.load_result(FORMAT_1 / "exact")
    da.save_result(earlier, tmp_path)

    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(results, "write_text", die)
        with pytest.raises(KeyboardInterrupt):
            da.save_result(result, tmp_path)
    assert da.load_result(tmp_path).up.found == earlier.up.found
    da.save_result(result, tmp_path)
    assert da.load_result(tmp_path).up.found == result.up.found
    assert len(list(tmp_path.iterdir())) == 2


def test_damage_and_newer_formats_are_named(result, tmp_path):
    path = da.save_result(result, tmp_path)
    text, (arrays,) = path.read_text(), tmp_path.glob("*.npz")
    arrays.write_bytes(arrays.read_bytes()[:-1])
    with pytest.raises(da.InputError, match="npz is damaged"):
        da.load_result(path)
    arrays.unlink()
    with pytest.raises(da.InputError, match="beside it"):
        da.load_result(path)
    path.write_text(text.replace('"format": 2', '"format": 3'))
    with pytest.raises(da.InputError, match="Upgrade"):
        da.load_result(path)
    path.write_text(text[:100])
    with pytest.raises(da.InputError, match="damaged"):
        da.load_result(path)


def test_names_stay_text_in_a_notebook():
    channels = toys.gaussians(dimensions=1, events=500)
    problem = toys.problem(channels, target=da.efficiency("signal", name="<b>ε</b>"))
    assert "&lt;b&gt;ε" in da.bound(problem)._repr_html_()


@pytest.fixture(scope="module")
def runs():
    return {name: da.load_result(FORMAT_1 / name) for name in ("exact", "two_class", "paper")}


def save_run(runs, name, folder):
    da.save_result(runs[name], folder, {"run": name}, report=name, picture=name.encode())


def assert_of_one_run(runs, folder):
    loaded, record = results.load_with_record(folder)
    assert loaded.up.found == runs[record["run"]].up.found
    for view in (folder / "report.html", folder / "demo.png"):
        assert not view.exists() or view.read_text() == record["run"]


def test_saves_at_once_leave_one_whole_run_after_every_step(runs, tmp_path, monkeypatch):
    """What holds after every step holds after a kill at any moment."""
    save_run(runs, "exact", tmp_path)
    one_step_at_a_time, steps = threading.Lock(), []

    def checked(step):
        def run(path, *arguments, **options):
            with one_step_at_a_time:
                step(path, *arguments, **options)
                steps.append(path)
                assert_of_one_run(runs, tmp_path)

        return run

    for step in ("replace", "unlink"):
        monkeypatch.setattr(Path, step, checked(getattr(Path, step)))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: save_run(runs, name, tmp_path), [*runs] * 3))
    assert len(steps) > 9 * 4
    assert len(list(tmp_path.iterdir())) == 4


def test_a_reader_that_a_save_overtakes_gets_the_new_result(runs, tmp_path, monkeypatch):
    save_run(runs, "exact", tmp_path)

    def overtaken(path):
        monkeypatch.undo()
        record = results.read_record(path)
        save_run(runs, "paper", tmp_path)
        return record

    monkeypatch.setattr(results, "read_record", overtaken)
    assert da.load_result(tmp_path).up.found == runs["paper"].up.found


def test_a_save_without_a_report_removes_that_of_the_earlier_run(runs, tmp_path):
    save_run(runs, "exact", tmp_path)
    da.save_result(runs["paper"], tmp_path)
    assert sorted(each.suffix for each in tmp_path.iterdir()) == [".json", ".npz"]
