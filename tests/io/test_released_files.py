"""What an earlier version saved still opens, whole, and predicts what it did."""

import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import released

import diffadvocate as da
from diffadvocate._util import tags
from diffadvocate.io import results

FOLDER = Path(__file__).parents[1] / "data" / "0.1.0"
EXPECTED = released.expected_in(FOLDER)


def stored_arrays(path):
    with np.load(path) as arrays:
        return {arrays[name].tobytes() for name in arrays if name != "outline"}


@pytest.mark.parametrize("name", released.PREDICTIONS)
def test_a_saved_model(name, tmp_path):
    path, own = FOLDER / f"{name}.npz", name in released.OWN
    model = da.load_model(path, released.OWN.get(name))
    lacks_an_error = name == "prediction"
    with pytest.warns(UserWarning, match="too small") if lacks_an_error else nullcontext():
        np.testing.assert_allclose(released.PREDICTIONS[name](model), EXPECTED[name], rtol=1e-4)
    assert np.ptp(EXPECTED[name]) > 0.05

    da.save_model(model, tmp_path / "again.npz")
    lost = stored_arrays(path) - stored_arrays(tmp_path / "again.npz")
    # An own network's eight stored outputs are computed anew, and may round differently.
    assert len(lost) <= own


@pytest.mark.parametrize("name", ["two_maps", *released.RESULTS])
def test_a_saved_result(name, tmp_path):
    result = da.load_result(FOLDER / name)
    figures = released.weights_of if name == "two_maps" else released.figures_of
    np.testing.assert_allclose(figures(result), EXPECTED[name], rtol=1e-9)
    assert np.ptp(EXPECTED[name]) > (0.1 if name == "two_maps" else 0.05)

    old, new = map(results.read_record, (FOLDER / name, da.save_result(result, tmp_path)))
    assert stored_arrays(FOLDER / name / old["arrays"]) <= stored_arrays(tmp_path / new["arrays"])
    for part in ("target", "down", "up"):
        assert {key: new[part][key] for key in old[part]} == old[part]
    assert name != "advice" or old["advice"]


def test_a_saved_checkpoint_resumes(tmp_path):
    seen, file = [], shutil.copy(FOLDER / "checkpoint", tmp_path)
    run = released.halving(file, lambda _, done, __: seen.append(done))
    assert seen == [4]
    assert run.history.tolist() == [1, 0.5, 0.25, 0.125]


def test_every_tag_leads_to_a_class_that_is_saved_under_it():
    for tag, home in tags.HOMES.items():
        kind = tags.class_of(tag)
        assert f"{kind.__module__}.{kind.__name__}" == f"diffadvocate.{home}"


def test_a_saved_model_names_no_module(tmp_path):
    da.save_model(da.load_model(FOLDER / "lundnet.npz"), tmp_path / "again.npz")
    with np.load(FOLDER / "lundnet.npz") as old, np.load(tmp_path / "again.npz") as new:
        assert "diffadvocate." in str(old["outline"])
        assert "diffadvocate." not in str(new["outline"])
