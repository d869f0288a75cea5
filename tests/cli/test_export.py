"""`export`, judged by pyhf itself and by the histograms that it writes for Combine."""

import copy
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyhf
import pytest
import scipy.optimize
import uproot
from command_line import run_command

import diffadvocate as da
from diffadvocate.io.export.histograms import Histogram, write_histograms

# pyhf 0.7 validates with a class that jsonschema has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:.*RefResolver:DeprecationWarning")

RNG = np.random.default_rng(0)
X, CONTROL = (RNG.exponential(scale, 8000).clip(0, 5) for scale in (1.2, 0.8))
EDGES, SLOPE, TOLERANCE = np.array([0, 0.6, 1.2, 2, 3, np.inf]), 0.04, 0.01
KNOTS, CELLS = np.linspace(0, 5, 51), np.digitize(X, EDGES) - 1
BACKGROUND = 50.0 * np.bincount(CELLS)
SIGNAL = BACKGROUND * [0, 0, 0, 0.1, 0.2]
TO_PYHF = "export out --pyhf in.json --sample sr/bkg --out new.json"
TO_COMBINE = "export out --combine in.root --sample sr/bkg --out new.root"


def bound(bins):
    checks = [da.Check(da.efficiency("c"), TOLERANCE)]
    assumed = da.Map(["x"], (0.7, 1.3), {"x": SLOPE})
    channels = {"s": {"x": X}, "c": {"x": CONTROL}}
    return da.bound(da.Problem(channels, da.efficiency("s", bins=bins), checks, assumed))


@pytest.fixture(scope="module")
def result():
    return bound(da.Bins("x", EDGES))


def workspace(background=BACKGROUND, signal=SIGNAL):
    strength = {"name": "mu", "type": "normfactor", "data": None}
    samples = [
        {"name": "sig", "data": list(map(float, signal)), "modifiers": [strength]},
        {"name": "bkg", "data": list(map(float, background)), "modifiers": []},
    ]
    config = {"poi": "mu", "parameters": [{"name": "mu", "bounds": [[-4, 4]], "inits": [0]}]}
    return {
        "channels": [{"name": "sr", "samples": samples}],
        "observations": [{"name": "sr", "data": list(map(float, background))}],
        "measurements": [{"name": name, "config": copy.deepcopy(config)} for name in "ab"],
        "version": "1.0.0",
    }


def varied(result, **changes):
    return replace(result, variations=replace(result.variations, **changes))


def widths(result):
    return np.linalg.norm(result.variations.shapes, axis=0)


def shifts_in(spec, sample=1):
    own = spec["channels"][0]["samples"][sample]
    ups = [each["data"]["hi_data"] for each in own["modifiers"] if each["type"] == "histosys"]
    return np.divide(ups, own["data"]) - 1


def allowed_shifts(count):
    """Maps at the full slope everywhere, with up to a few turns, at either end of the tolerance."""
    rng = np.random.default_rng(1)
    for _ in range(count):
        signs = np.sign(np.sin(rng.uniform(0, 3) * KNOTS + rng.uniform(0, 7)))
        values = np.cumsum(SLOPE * KNOTS[1] * signs)
        values += rng.choice([-1, 1]) * TOLERANCE - np.interp(CONTROL, KNOTS, values).mean()
        assert abs(values).max() < 0.3
        yield np.bincount(CELLS, np.interp(X, KNOTS, values)) / np.bincount(CELLS)


def pulls_of_mu(spec, shifts):
    """The fitted μ over its error from the profile likelihood, on background-only Asimov data."""
    model, pulls = pyhf.Workspace(spec).model(), []
    options = {"return_fitted_val": True}
    for each in shifts:
        data = [*BACKGROUND * (1 + each), *model.config.auxdata]
        free = pyhf.infer.mle.fit(data, model, **options)[1]
        at_zero = pyhf.infer.mle.fixed_poi_fit(0, data, model, **options)[1]
        pulls.append(np.sqrt(max(at_zero - free, 0)))
    return np.array(pulls)


def test_no_allowed_map_fakes_a_signal_unless_variations_are_left_out(result):
    def largest_pull(own):
        return pulls_of_mu(da.export_pyhf(own, workspace(), "sr/bkg"), allowed_shifts(100)).max()

    assert 0.2 < largest_pull(result) < 1
    assert largest_pull(varied(result, shapes=result.variations.shapes[:1])) > 3
    worst = [
        np.bincount(CELLS, s.w({"x": X}) - 1) / np.bincount(CELLS) for s in result.sides.values()
    ]
    assert largest_pull(varied(result, shapes=np.diff(worst, axis=0) / 2)) > 3


def test_the_variations_hold_the_maps_that_strain_them_most_and_are_not_much_wider(result):
    hats = np.array([np.interp(X, KNOTS, each) for each in np.eye(len(KNOTS))])
    in_bins = np.array([np.bincount(CELLS, each) / np.bincount(CELLS) for each in hats])
    mean = [np.interp(CONTROL, KNOTS, each).mean() for each in np.eye(len(KNOTS))]
    rows = np.r_[
        np.diff(np.eye(len(KNOTS)), axis=0) / KNOTS[1] / SLOPE, [np.divide(mean, TOLERANCE)]
    ]
    rows, to_pulls = np.r_[rows, -rows], in_bins @ np.linalg.inv(result.variations.shapes)
    sizes = []
    for pulls in np.random.default_rng(2).normal(size=(20, 5)):
        for _ in range(3):
            best = scipy.optimize.linprog(
                -to_pulls @ pulls, rows, np.ones(len(rows)), bounds=(-0.3, 0.3)
            )
            pulls = best.x @ to_pulls
        sizes.append(np.linalg.norm(pulls))
    assert 0.8 < max(sizes) <= 1
    excess = widths(result) / [each.interval.half_width for each in result.bins]
    assert 1 <= excess.min() <= excess.max() < 1.7


def test_a_correction_is_a_fixed_parameter_that_the_fit_leaves_alone(result):
    centre, given = np.linspace(-0.08, 0.05, 5), workspace()
    new = da.export_pyhf(varied(result, centre=centre), pyhf.Workspace(given), "sr/bkg")
    for measurement in "ab":
        model = pyhf.Workspace(new).model(measurement_name=measurement)
        start = np.array(model.config.suggested_init())
        np.testing.assert_allclose(model.expected_actualdata(start), BACKGROUND * (1 + centre))
    for pull in (-1.5, -1, 0.4, 1):
        moved = start.copy()
        moved[model.config.par_slice("diffadvocate_2")] = pull
        expected = BACKGROUND * (1 + centre + pull * result.variations.shapes[1])
        np.testing.assert_allclose(model.expected_actualdata(moved), expected)
    data = [*BACKGROUND * (1 + centre) + SIGNAL, *model.config.auxdata]
    fitted = pyhf.infer.mle.fit(data, model)
    start[model.config.poi_index] = 1
    np.testing.assert_allclose(fitted, start, atol=0.02)
    np.testing.assert_allclose(model.expected_auxdata(fitted), model.config.auxdata, atol=0.02)


@pytest.mark.parametrize("kept", [1, 3, 5])
def test_a_small_centre_is_folded_into_variations_that_hold_the_whole_ellipsoid(result, kept):
    shapes, rng = result.variations.shapes[:kept], np.random.default_rng(kept)
    before = np.linalg.norm(shapes, axis=0)
    centre = 0.099 * before * [1, -1, 1, 0.3, -1]
    new = da.export_pyhf(varied(result, centre=centre, shapes=shapes), workspace(), "sr/bkg")
    folded, pulls = shifts_in(new), rng.normal(size=(2000, kept))
    assert len(folded) == min(kept + 1, 5)
    assert new["measurements"] == workspace()["measurements"]
    points = centre + pulls / np.linalg.norm(pulls, axis=1, keepdims=True) @ shapes
    needed = np.linalg.lstsq(folded.T, points.T)[0].T
    np.testing.assert_allclose(needed @ folded, points, atol=1e-12)
    assert np.linalg.norm(needed, axis=1).max() <= 1 + 1e-9
    assert np.all(np.linalg.norm(folded, axis=0) <= 1.1 * before)


def test_samples_share_the_nuisances_and_nothing_of_the_users_changes(result):
    given = workspace(signal=BACKGROUND / 7)
    given["channels"][0]["name"], given["channels"][0]["samples"][1]["name"] = "e/mu", "J/ψ"
    before = copy.deepcopy(given)
    new = da.export_pyhf(result, given, ["e/mu/J/ψ", "e/mu/sig", "e/mu/sig"], name="eff")
    np.testing.assert_allclose(shifts_in(new, 0), shifts_in(new, 1), atol=1e-15)
    for sample in new["channels"][0]["samples"]:
        added, sample["modifiers"] = sample["modifiers"][-5:], sample["modifiers"][:-5]
        assert [each["name"] for each in added] == [f"eff_{n}" for n in range(1, 6)]
    assert new == given == before


def test_a_result_without_bins_goes_only_onto_one_bin():
    total = bound(None)
    parts = {"hidden": 0.02, "tolerated": 0.01, "data_error": 0.003, "simulation_error": 0.004}
    total = replace(total, interval=replace(total.interval, centre=-0.05, **parts))
    new = da.export_pyhf(total, workspace([100], [10]), "sr/bkg")
    np.testing.assert_allclose(shifts_in(new), [[0.035], [-0.05]])
    with pytest.raises(da.InputError, match="do not span the shapes"):
        da.export_pyhf(total, workspace(), "sr/bkg")


def test_results_that_cannot_scale_a_yield_are_refused_with_the_reason(result):
    heavy = replace(result.bins[3], interval=None, notes=("The weights are heavy.",))
    refuted = da.Agreement(1e-9, 50.0, 3, 4.0, {}, ())
    lacking = replace(result, variations=None)
    cases = {
        "in its own units": replace(result, target=replace(result.target, relative=False)),
        "2 ≤ x < 3. The weights are heavy": replace(lacking, bins=(result.bins[0], heavy)),
        "refute the assumptions": replace(lacking, agreement=refuted),
        "one direction": replace(lacking, down=None),
        "bin 5 of 'sr/bkg'.*negative": varied(result, centre=np.array([0, 0, 0, 0, -0.99])),
        "Expected a Result": "out",
    }
    for message, each in cases.items():
        with pytest.raises(da.InputError, match=message):
            da.export_pyhf(each, workspace(), "sr/bkg")


def histogram(yields, edges=(0, 0.6, 1.2, 2, 3, 5)):
    return Histogram(np.array(edges, float), np.pad(yields, 1), np.pad(3.0 * yields, 1), 8000)


@pytest.fixture
def run(result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    da.save_result(result, "out")
    Path("in.json").write_text(json.dumps(workspace()))
    names = ["sr/bkg", "sr/bkg_jesUp", "sr/bkg_jesDown", "sr/bkg_b", "sr/bkg_b_jesUp", "cr_bkg"]
    histograms = {name: histogram(BACKGROUND + n) for n, name in enumerate(names)}
    histograms["sr/mev"] = histogram(BACKGROUND, (0, 600, 1200, 2000, 3000, 5000))
    histograms["sr/few"] = histogram(BACKGROUND[:2], (0, 1, 2))
    write_histograms(Path("in.root"), histograms)

    def in_one_line(line):
        status, *texts = run_command(line)
        return status, " ".join("".join(texts).split())

    return in_one_line


def test_the_command_writes_what_python_gives_and_says_what_it_did(run, result):
    status, said = run(TO_PYHF)
    assert (status, "folded into the variations" in said) == (0, True)
    assert json.loads(Path("new.json").read_text()) == da.export_pyhf(result, workspace(), "sr/bkg")
    da.save_result(varied(result, centre=np.full(5, -0.05)), "out")
    assert "add --overwrite" in run(TO_PYHF)[1]
    status, said = run(f"{TO_PYHF} --overwrite --name eff")
    assert (status, "eff_correction, which must stay fixed" in said) == (0, True)


@pytest.mark.parametrize("line", [TO_PYHF, TO_COMBINE])
@pytest.mark.parametrize("centre", [0, -0.05])
def test_a_second_export_needs_another_result_and_another_name(run, result, line, centre):
    da.save_result(varied(result, centre=np.full(5, centre)), "out")
    assert run(line)[0] == 0
    again = line.replace("new.", "newer.").replace("in.", "new.")
    for options in ("", "--name other"):
        status, said = run(f"{again} {options}")
        assert (status, "count twice" in said) == (2, True)
    da.save_result(varied(result, shapes=result.variations.shapes / 2), "out")
    assert run(again)[0] == 2
    assert run(f"{again} --name other")[0] == 0


def test_combine_gets_corrected_histograms_and_its_lines(run, result):
    centre, shapes = np.linspace(-0.08, 0.05, 5), result.variations.shapes
    da.save_result(varied(result, centre=centre), "out")
    status, said = run(f"{TO_COMBINE} --sample cr/bkg")
    assert status == 0
    assert "shapes bkg sr new.root sr/bkg sr/bkg_$SYSTEMATIC" in said
    assert "diffadvocate_5 shape 1" in said
    expected = {"sr/bkg": (0, centre), "sr/bkg_jesUp": (1, centre), "sr/bkg_jesDown": (2, centre)}
    expected["cr/bkg"] = 5, centre
    for label, offset in {"sr/bkg": 0, "cr/bkg": 5}.items():
        for n, shape in enumerate(shapes, 1):
            expected[f"{label}_diffadvocate_{n}Up"] = offset, centre + shape
            expected[f"{label}_diffadvocate_{n}Down"] = offset, centre - shape
    with uproot.open("new.root") as file:
        assert set(file.keys(cycle=False, filter_classname="TH1D")) == set(expected)
        for name, (offset, shifts) in expected.items():
            np.testing.assert_allclose(file[name].values(), (BACKGROUND + offset) * (1 + shifts))
            variances = 3 * (BACKGROUND + offset) * (1 + shifts) ** 2
            np.testing.assert_allclose(file[name].variances(), variances)
            np.testing.assert_array_equal(file[name].axis().edges(), [*EDGES[:-1], 5])


@pytest.mark.parametrize(
    ("line", "content", "message"),
    [
        (TO_PYHF, json.dumps(workspace([1, 2], [1, 1])), "has 5 bins, but 'sr/bkg' has 2"),
        (TO_PYHF, json.dumps(workspace([np.nan] * 5)), "finite number"),
        (TO_PYHF, '{"channels": [', "is not JSON"),
        (TO_PYHF, "[1]", "no pyhf workspace"),
        (TO_PYHF, '{"channels": []}', "at measurements"),
        (TO_PYHF.replace("in.json", "none.json"), None, "Cannot read none.json"),
        (TO_PYHF.replace("sr/bkg", "sr/bgk"), None, "Did you mean 'sr/bkg'"),
        (TO_PYHF.replace("sr/bkg", "cr/bkg"), None, "Unknown channel or sample"),
        (TO_PYHF.replace("sr/bkg", "bkg"), None, "CHANNEL/SAMPLE"),
        (TO_PYHF.replace("new.json", "in.json --overwrite"), None, "would be lost"),
        (TO_PYHF.replace("new.json", "out/result.json --overwrite"), None, "would be lost"),
        (f"{TO_PYHF} --name a(b", None, "must start with a letter"),
        (f"{TO_PYHF} --combine in.root", None, "either --pyhf"),
        (TO_COMBINE.replace("sr/bkg", "sr/mev"), None, "has the edges"),
        (TO_COMBINE.replace("sr/bkg", "sr/few"), None, "has 5 bins"),
        (TO_COMBINE.replace("sr/bkg", "sr/bgk"), None, "Did you mean 'sr/bkg'"),
        (TO_COMBINE.replace("in.root", "in.json"), None, "Cannot read in.json as ROOT"),
        (TO_COMBINE.replace("new.root", "new.txt"), None, "only from a .root file"),
        (TO_COMBINE.replace("new.root", "in.root --overwrite"), None, "would be lost"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_bad_input_is_named_and_nothing_is_written(run, line, content, message):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    if content is not None:
        Path("in.json").write_text(content)
    before = files()
    status, said = run(line)
    assert (status, files()) == (2, before)
    assert message in said
