"""How much non-closure can hide in the signal region, behind a validation region that passes?

    python experiments/abcd_hidden.py --out DIR

In the simulated background x and y are independent quantiles, so ABCD closes. The true background
is the simulated one times w(x, y), which keeps to a range and to slopes.
"""

import numpy as np
from options import experiment_parser, save

import diffadvocate as da
from diffadvocate.ml import abcd_closure
from diffadvocate.report.canvas import COLOURS, INK, new_figure, open_frame, shift_axis

X_CUT, Y_CUT = 0.8, 0.7
# The validation region is all below the cut in x, with a cut of its own.
VALIDATION_CUT = 0.5
MISMODELLING = da.Map(["x", "y"], range=(0.5, 1.5), max_slope={"x": 0.5, "y": 0.5})


def yields(name: str, x_edges: list[float], y_edges: list[float]) -> da.Check:
    bins = [da.Bins("x", x_edges), da.Bins("y", y_edges)]
    return da.Check(da.efficiency("background", bins=bins, name=name), tolerance=0.01)


def sets_of_checks() -> dict[str, list[da.Check]]:
    closure = abcd_closure(
        "background", "x", "y", (VALIDATION_CUT, Y_CUT), x_range=(0, X_CUT), name="validation"
    )
    return {
        "no check": [],
        "validation region\ncloses within 2%": [da.Check(closure, tolerance=0.02)],
        "its four yields and\nB agree within 1%": [
            yields("validation yields", [0, VALIDATION_CUT, X_CUT], [0, Y_CUT, 1]),
            yields("region B", [X_CUT, 1], [0, Y_CUT]),
        ],
    }


def recount(w, events: dict[str, np.ndarray]) -> dict[str, float]:
    """The non-closures that `abcd` itself sees in events weighted by w."""
    x, y, weights = events["x"], events["y"], w(events)
    signal = da.abcd(x, y, (X_CUT, Y_CUT), weights)
    validation = da.abcd(x, y, (VALIDATION_CUT, Y_CUT), weights * (x <= X_CUT))
    return {
        "signal_region": signal.non_closure,
        "signal_region_error": signal.non_closure_error,
        "validation_region": validation.non_closure,
        "validation_region_error": validation.non_closure_error,
    }


def draw_map(axes, side: da.Side) -> None:
    centres = np.linspace(0.005, 0.995, 100)
    x, y = np.meshgrid(centres, centres)
    w = side.w({"x": x.ravel(), "y": y.ravel()}).reshape(x.shape)
    reach = np.abs(w - 1).max()
    mesh = axes.pcolormesh(x, y, w, cmap="RdBu_r", vmin=1 - reach, vmax=1 + reach)
    axes.figure.colorbar(mesh, label="w: true over simulated background")
    axes.axvline(X_CUT, color=INK)
    axes.axhline(Y_CUT, color=INK)
    axes.axvline(VALIDATION_CUT, color=INK, linestyle=":")
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8}
    for label, place in {"A": (0.9, 0.85), "B": (0.9, 0.35), "validation": (0.5, 0.35)}.items():
        axes.text(*place, label, ha="center", va="center", bbox=box)
    axes.set(xlabel="x", ylabel="y", title=f"Passes the yields, and hides {side.found:+.0%}")


def draw_brackets(axes, results: dict[str, da.Result]) -> None:
    for row, result in enumerate(results.values()):
        for direction, colour in COLOURS.items():
            side, first = getattr(result, direction), row == 0 and direction == "up"
            axes.barh(row, side.found, 0.5, color=colour, label="found" if first else None)
            for field, style in {"linearised": "x", "limit": "|"}.items():
                label = field if first else None
                axes.plot(getattr(side, field), row, style, color=INK, markersize=10, label=label)
    axes.set_yticks(range(len(results)), results)
    axes.invert_yaxis()
    axes.legend(frameon=False, loc="lower right", fontsize="small")
    shift_axis(axes.xaxis, True, "non-closure in the signal region")
    axes.locator_params("x", nbins=5)
    open_frame(axes)


def main() -> None:
    parser = experiment_parser(__doc__.splitlines()[0], quick="a tenth of the events")
    options = parser.parse_args()
    rng, size = np.random.default_rng(options.seed), 40_000 if options.quick else 400_000
    events, fresh = ({"x": rng.random(n), "y": rng.random(n)} for n in (size, 10 * size))
    target = abcd_closure("background", "x", "y", (X_CUT, Y_CUT))
    results = {
        name: da.bound(da.Problem({"background": events}, target, checks, MISMODELLING))
        for name, checks in sets_of_checks().items()
    }

    record: dict[str, dict] = {}
    for name, result in results.items():
        for direction in COLOURS:
            side = getattr(result, direction)
            row = {field: getattr(side, field) for field in ("found", "linearised", "limit")}
            row |= recount(side.w, fresh)
            record.setdefault(name.replace("\n", " "), {})[direction] = row
            print(f"{name!r:42}{direction:5}", *(f"{value:+.3f}" for value in row.values()))
    save(options.out, record)

    figure = new_figure(3.4)
    brackets, plane = figure.subplots(1, 2, width_ratios=[1.3, 1])
    draw_brackets(brackets, results)
    draw_map(plane, list(results.values())[-1].up)
    figure.savefig(options.out / "abcd_hidden.png", dpi=100)


if __name__ == "__main__":
    main()
