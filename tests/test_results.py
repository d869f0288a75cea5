import json
from pathlib import Path

import numpy as np
import pytest
import toys

import diffadvocate as da
from diffadvocate.io import results

FORMAT_1 = Path(__file__).parent / "fixtures" / "format_1"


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
