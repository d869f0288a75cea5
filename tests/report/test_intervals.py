"""The interval, the data and a binned target, in the page and its figures."""

import math
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.collections import QuadMesh
from matplotlib.patches import StepPatch
from pages import Page, texts

import diffadvocate as da
from diffadvocate import report
from diffadvocate.advocate.interval.figures import ONE_SIGMA, Comparison, Interval
from diffadvocate.cli.bounding import _say_advice
from diffadvocate.events.stand_ins import NAME as COMBINED
from diffadvocate.report import interval_tables
from diffadvocate.report.outcomes import compared
from diffadvocate.report.population import population

# The hard check has the name of the statistical one, which must not hide it.
CHECKS = [
    da.Check(da.efficiency("s", name="<i>rate</i>"), observed=0.95, error=0.01),
    da.Check(da.mean("s", "x", name="<i>rate</i>"), 0.5),
]


@pytest.fixture(scope="module")
def problem():
    x = np.random.default_rng(0).uniform(0, 1, 2000)
    table = da.Table({"x": [0, 0.5, 1, 3]}, [0.94, 0.96, 0.97], 0.01)
    target = da.efficiency("s", bins=da.Bins("x", [0, 0.5, 1]))
    assumed = da.Map(["x"], (0.5, 1.5), {"x": 0.05}, table=table)
    return da.Problem({"s": {"x": x}}, target, CHECKS, assumed)


@pytest.fixture(scope="module")
def result(problem):
    return da.bound(problem)


@pytest.fixture(scope="module")
def whole(result):
    return replace(result, bins=(), variations=None)


@pytest.fixture(scope="module")
def page(result, problem):
    return Page(report.report_html(result, problem, advice=ADVICE))


def scenario(name, limit, data_error):
    half = limit + 2 * data_error
    interval = Interval(0.95, 0.01 - half, 0.01 + half, 0.01, limit, 0.0, data_error, 0.0, {})
    return da.Scenario(name, -limit, limit, "limit", interval)


# The limits alone would leave 50%.
ADVICE = da.Advice(
    scenario("now", 0.02, 0.04),
    (scenario("best", 0.01, 0.035), da.Scenario("floor", -0.01, 0.01, "found")),
)


def comparison(bins, name="shape"):
    ramp, ones = np.linspace(0.01, 0.05, bins), np.ones(bins)
    labels = tuple(f"label {index}" for index in range(bins))
    return Comparison(name, labels, True, ones, ramp, ones / 100, ones / 200, ramp / 2)


def with_checks(result, *checks):
    return replace(result, agreement=replace(result.agreement, checks=checks))


def test_the_page_leads_with_what_to_quote(page, result):
    target, interval = result.target, result.interval
    in_order = [
        "Correct by {}, assign {} at 95%".format(*target.quote(interval)),
        "Correct by {}, assign {} at 68%".format(*target.quote(interval.at(ONE_SIGMA))),
        "By cause",
        "would help most",
        f"p = {result.agreement.p_value:.2g}",
        "The data need",
        " ".join(report.latex_row(result).split()),
        "Assumptions",
    ]
    places = [page.text.index(each) for each in in_order]
    assert places == sorted(places)
    share = interval.parts["data"] / interval.half_width
    assert page.row("the data's noise")[1] == f"{share:.0%}"
    assert "i" not in {tag for tag, _ in page.tags}


def test_the_width_is_split_by_map_only_if_there_are_several(result):
    assert len(interval_tables.width_tables(result.target, result.interval)) == 1
    width = result.interval.half_width
    split = replace(result.interval, by_map={"small": width / 4, "large": 3 * width / 4})
    lines = interval_tables.width_tables(result.target, split)[1].lines
    assert [line.cells[::2] for line in lines] == [["large", "75%"], ["small", "25%"]]


def test_only_a_hard_check_shows_an_allowed_interval(page, result, problem):
    allowed = [cells[0] for name, *cells in page.rows if name == "<i>rate</i>" and len(cells) == 3]
    assert allowed[-2:] == ["as the data allow", "−0.500 to +0.500"]
    assert page.row("table of w (3 bins)")[0] == "as the data allow"
    assert COMBINED not in page.text
    roles = [each.role for each in compared(result)]
    assert roles == ["statistical", "hard", "statistical"]
    assert not any("table of w" in text for text in texts(report.plot_checks(result)))


def test_a_tables_points_are_not_drawn_as_events(problem):
    events = population(problem, "w")
    assert list(events.channels) == ["s"]
    assert events.rulers[0].high <= 1


def test_the_bracket_shows_the_interval_and_no_bar_hides_another(result):
    figure, interval = report.plot_bracket(result), result.interval
    assert {"95% interval", " ".join(result.target.quote(interval))} <= set(texts(figure))
    (axes,) = figure.axes
    assert [interval.low, interval.high] in [list(line.get_xdata()) for line in axes.lines]
    assert result.down.found < axes.patches[0].get_x() < result.up.found < 0


def test_each_bin_is_listed_and_drawn(page, result):
    last = result.bins[1]
    correction, at_95, at_68, limits, _ = page.row("2. 0.5 ≤ x")
    assert (correction, at_95) == last.target.quote(last.interval)
    assert at_68 == last.target.quote(last.interval.at(ONE_SIGMA))[1]
    assert limits.endswith(last.target.format(last.up.limit))
    box = report.plot_bins(result).axes[0].patches[1].get_bbox()
    assert (box.y0, box.y1) == pytest.approx((last.interval.low, last.interval.high))
    shapes, matrix, _ = report.plot_variations(result).axes
    np.testing.assert_allclose(shapes.patches[0].get_data().values, result.variations.shapes[0])
    (mesh,) = matrix.findobj(QuadMesh)
    np.testing.assert_allclose(mesh.get_array(), result.variations.correlation)


@pytest.mark.parametrize("bins", [1, 20, 500])
def test_data_are_drawn_before_and_after_the_fit(result, bins):
    check = comparison(bins)
    figure = report.plot_agreement(with_checks(result, check, comparison(2, "other")), "shape")
    before, after = figure.axes
    np.testing.assert_allclose(before.lines[0].get_ydata(), check.observed)
    np.testing.assert_allclose(after.lines[0].get_ydata(), check.observed - check.fitted)
    *bands, fit = (each.get_data().values for each in before.findobj(StepPatch))
    np.testing.assert_allclose(fit, check.fitted)
    assert [band[0] for band in bands] == pytest.approx([0.015, 0.005] if bins > 50 else [0.005])
    assert len(after.get_xticks()) <= 5


def test_single_checks_share_a_panel_and_pulls_lie_beyond_the_tolerance(result):
    several = with_checks(result, comparison(1, "$a$"), comparison(1, "b"), comparison(2))
    figure = report.plot_agreement(several)
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == [r"\$a\$", "b"]
    line = interval_tables.agreement_table(several.agreement).lines[2]
    assert line.cells == ["shape", "2", "3.2", "1.4", "2.0", "label 1"]


def test_refuted_data_are_compared_but_give_no_shifts_and_no_long_table(whole, problem):
    fit = replace(whole.agreement, p_value=1e-9, checks=(comparison(500),))
    page = Page(report.report_html(replace(whole, agreement=fit, interval=None), problem))
    assert "The data refute" in page.text
    assert [row[:2] for row in page.rows[1:]] == [["shape", "500"]]
    assert "LaTeX" not in page.text


def test_infinite_errors_are_written_and_not_drawn(whole, problem):
    up = replace(whole.up, found_error=math.inf, limit_error=math.inf)
    heavy = replace(whole, up=up, interval=None, agreement=None)
    figure = report.plot_bracket(heavy)
    assert heavy.target.format(up.limit, math.inf) in texts(figure)
    assert all(np.isfinite(label.xy).all() for label in figure.axes[0].texts)
    assert "There is no interval to quote." in Page(report.report_html(heavy, problem)).text


def test_one_direction_gives_one_end(result):
    def upwards(each):
        interval = replace(each.interval, low=-math.inf, centre=math.nan, hidden=math.inf)
        return replace(each, down=None, interval=interval, variations=None)

    one = replace(upwards(result), bins=tuple(map(upwards, result.bins)))
    end = one.target.format(one.interval.high)
    assert interval_tables.quotations(one)["95%"] == f"The shift is at most {end}"
    assert end in texts(report.plot_bracket(one))
    assert interval_tables.target_bin_table(one).lines[0].cells[1].startswith("at most")
    assert "end of the 95% interval" in texts(report.plot_bins(one))


def test_advice_shows_the_interval_and_what_would_help_most(page, result, capsys):
    assert page.row("best") == ["+1.00%", "±8.00%", "−1.00%", "+1.00%", "limit", "80%"]
    assert page.row("floor")[:2] == ["–", "–"]
    assert "the uncertainty would be ±8.00%, against ±10.0% now. More data would" in page.text
    assert {"−7.00%", "+9.00%"} <= set(texts(report.plot_advice(ADVICE, result.target)))
    _say_advice(result.target, ADVICE)
    printed = " ".join(capsys.readouterr().out.split())
    for words in ("assign at 95%", "best +1.00% ±8.00%", "More data would help most"):
        assert words in printed


def test_plots_say_what_a_result_lacks(whole, problem):
    refusals = {
        "no bins": lambda: report.plot_bins(whole),
        "has variations": lambda: report.plot_variations(whole),
        "no fit": lambda: report.plot_agreement(replace(whole, agreement=None)),
        "statistical check 'other'": lambda: report.plot_agreement(whole, "other"),
        "map 'other'": lambda: report.plot_maps(whole, problem, "other"),
    }
    for message, call in refusals.items():
        with pytest.raises(da.InputError, match=message):
            call()
