"""How far can any smooth efficiency raise P5′ in 4 < q² < 6 GeV², towards LHCb's value?

w lies between 0.5 and 1.5, with the same largest slope in each track's pT.
"""

import itertools

from matplotlib.figure import Figure
from options import experiment_parser, save
from p5p_samples import ALL_OBSERVABLES, GAP, JPSI_ERROR, TRACKS, samples

import diffadvocate as da

CHECKS = {
    "no check": (),
    "the J/ψ's P5′": ("P5p",),
    "all its observables": ALL_OBSERVABLES,
}
SLOPES = (0.1, 0.3, 1.0, 3.0)
SYMBOLS = dict(zip(TRACKS, ("μ⁺", "μ⁻", "K⁺", "π⁻"), strict=True))


def scan(channels, features, checked, slopes, settings, seed):
    problem = da.Problem(
        channels if checked else {"signal": channels["signal"]},
        da.observable("signal", "P5p"),
        [da.Check(da.observable("jpsi", name), JPSI_ERROR) for name in checked],
        da.Map(features, (0.5, 1.5), dict.fromkeys(features, 1.0)),
    )
    results = da.sweep_slopes(problem, slopes, key=seed, directions="up", settings=settings)
    figures = ("found", "found_error", "limit", "limit_error")
    return {figure: [getattr(each.up, figure) for each in results] for figure in figures}


def plot(record):
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    panels = figure.subplots(1, len(CHECKS), sharey=True)
    slopes = record["slopes"]
    for panel, (title, scans) in zip(panels, record["scans"].items(), strict=True):
        for name, each in scans.items():
            if each["limit"][0] is None:
                panel.errorbar(
                    slopes, each["found"], each["found_error"], fmt="ko--", label=f"{name}: found"
                )
            else:
                (line,) = panel.plot(slopes, each["limit"], label=f"{name}: limit")
                panel.fill_between(
                    slopes, each["found"], each["limit"], color=line.get_color(), alpha=0.12, lw=0
                )
        panel.axhline(GAP, color="grey", linestyle=":")
        panel.text(slopes[0], GAP, "LHCb − Standard Model", va="bottom", color="grey")
        panel.set(xscale="log", xlabel="largest slope of w [1/GeV]", title=title, ylim=(0, 0.36))
    panels[0].set_ylabel("shift of P5′")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def main() -> None:
    parser = experiment_parser(__doc__.splitlines()[0], "few events, slopes and pairs")
    parser.add_argument(
        "--widest",
        action="store_true",
        help="only the pairs at the steepest slope with no check, whose limits hold for the rest",
    )
    options = parser.parse_args()
    quick = options.quick
    sizes = (50_000, 100_000) if quick else (4_000_000, 10_000_000)
    channels, slopes = samples(options.seed, *sizes), SLOPES[1:3] if quick else SLOPES
    pairs = list(itertools.combinations(TRACKS, 2))[: 1 if quick else None]
    grids = da.ExactSettings(level=2, effort=1 / 64) if quick else da.ExactSettings(level=3)
    networks = (
        da.NeuralSettings(block_steps=10) if quick else da.NeuralSettings(batch=1024, blocks=24)
    )
    if options.widest:
        scans = {
            " ".join(p): scan(channels, p, (), slopes[-1:], grids, options.seed) for p in pairs
        }
        save(options.out, {"seed": options.seed, "slope": slopes[-1], "scans": scans})
        return
    record = {"seed": options.seed, "events": sizes, "gap": GAP, "slopes": slopes, "scans": {}}
    for title, checked in CHECKS.items():
        scans = record["scans"][title] = {}
        for features in (*pairs, tuple(TRACKS)):
            name = ", ".join(SYMBOLS[feature] for feature in features)
            settings = grids if features in pairs else networks
            scans[name] = scan(channels, features, checked, slopes, settings, options.seed)
            print(title, name, scans[name], flush=True)
    save(options.out, record, {"any_efficiency": plot(record)})


if __name__ == "__main__":
    main()
