"""A toy W mass: how far can a template fit to the muon's pT move while Z → μμ checks pass?

    python experiments/w_mass.py --out DIR

The spectra, the detector, the bounds and the tolerances are all made up. The figures are no
statement on any experiment's result.
"""

import numpy as np
from matplotlib.figure import Figure
from options import experiment_parser, save

import diffadvocate as da

W_MASS, W_WIDTH, Z_MASS, Z_WIDTH = 80.36, 2.085, 91.188, 2.495
RESOLUTION = 0.015
FIT_EDGES = np.linspace(30, 50, 41)
MISMODELLINGS = {
    "efficiency": da.Map(["pt", "eta"], (0.97, 1.03), {"pt": 5e-4, "eta": 0.02}),
    "scale": da.Scale(["pt", "eta"], (-1e-3, 1e-3), {"pt": 2e-5, "eta": 5e-4}, of="pt"),
}


def decays(rng, count, mass, width):
    """The boson's mass, and both leptons' measured pT, η and φ."""
    reach = np.arctan(2 * 15 / width)
    masses = mass + width / 2 * np.tan(rng.uniform(-reach, reach, count))
    boson_pt, rapidity = rng.gamma(1.5, 7, count), rng.normal(0, 1.7, count)
    # Cardano's root of the distribution function of 1 + cos²θ.
    half = rng.uniform(-2, 2, count)
    cos = np.cbrt(half + np.hypot(half, 1)) + np.cbrt(half - np.hypot(half, 1))
    phi, sin = rng.uniform(0, 2 * np.pi, count), np.sqrt(1 - cos**2)
    leptons = []
    for side in (1, -1):
        x, y, z = side * masses / 2 * np.stack([sin * np.cos(phi), sin * np.sin(phi), cos])
        x = (np.hypot(masses, boson_pt) * x + boson_pt * masses / 2) / masses
        pt = np.hypot(x, y)
        measured = pt * rng.normal(1, RESOLUTION, count)
        leptons.append((measured, np.arcsinh(z / pt) + rapidity, np.arctan2(y, x)))
    return masses, leptons


def z_mass(events):
    return np.sqrt(events["pt_plus"] * events["pt_minus"] * events["opening"])


def is_z(events):
    softer = np.minimum(events["pt_plus"], events["pt_minus"])
    return (softer > 25) & (abs(z_mass(events) - Z_MASS) < 10)


def samples(seed, count):
    """Without any cut on pT, so that events can migrate across the analysis's own."""
    rng = np.random.default_rng(seed)
    masses, ((pt, eta, _), _) = decays(rng, count, W_MASS, W_WIDTH)
    w = {"pt": pt, "eta": abs(eta), "true_mass": masses}
    _, (plus, minus) = decays(rng, count // 2, Z_MASS, Z_WIDTH)
    z = {
        "pt_plus": plus[0],
        "eta_plus": abs(plus[1]),
        "pt_minus": minus[0],
        "eta_minus": abs(minus[1]),
    }
    z["opening"] = 2 * (np.cosh(plus[1] - minus[1]) - np.cos(plus[2] - minus[2]))
    seen = np.maximum(z["eta_plus"], z["eta_minus"]) < 2.4
    return {k: v[w["eta"] < 2.4] for k, v in w.items()}, {k: v[seen] for k, v in z.items()}


def template_fit(w):
    def line(mass):
        return 1 / ((w["true_mass"] - mass) ** 2 + W_WIDTH**2 / 4)

    masses = W_MASS + np.linspace(-0.3, 0.3, 7)
    shapes = [np.histogram(w["pt"], FIT_EDGES, weights=line(m) / line(W_MASS))[0] for m in masses]
    templates = da.Templates("mass", masses, shapes)
    return da.Fit("W", da.Bins("pt", FIT_EDGES), {"W": templates}, {"mass": W_MASS})


def w_mass_problem(w, z, fit, kind):
    muons = [da.Apply(kind, pt=f"pt_{q}", eta=f"eta_{q}") for q in ("plus", "minus")]
    probes = da.Channel(z, apply=muons[:1], cut=is_z)
    by_pt = da.Bins("pt_plus", [25, 32, 36, 40, 44, 48, np.inf])
    by_eta = da.Bins("eta_plus", np.linspace(0, 2.4, 7))
    candidates = [da.Check(da.efficiency("Z", "Z", bins=by_pt, name="Z pT spectrum"), 0.005)]
    for label, bins in {"pT": by_pt, "|η|": by_eta, "pT and |η|": [by_pt, by_eta]}.items():
        if kind == "efficiency":
            probed = da.efficiency("probes", "probes", bins=bins, name=f"tag and probe in {label}")
            candidates.append(da.Check(probed, 5e-4))
        else:
            peak = da.mean("Z", z_mass, bins=bins, name=f"Z mass in {label}")
            candidates.append(da.Check(peak, 0.004))
    if kind == "scale":
        spectrum = da.mean("Z", "pt_plus", bins=by_eta, name="mean pT of Z muons in |η|")
        candidates.append(da.Check(spectrum, 0.002))
    return da.Problem(
        {"W": w, "Z": da.Channel(z, apply=muons, cut=is_z), "probes": probes},
        target=fit.parameter("mass", name="W mass in GeV"),
        checks=[
            da.Check(da.mean("Z", z_mass, name="Z mass in GeV"), 0.002),
            da.Check(da.efficiency("Z", name="Z rate"), 0.02),
        ],
        mismodelling={kind: MISMODELLINGS[kind]},
        candidates=candidates,
    )


def refitted(problem, fit, side):
    """The shift when all the events are mismodelled, histogrammed and fitted again."""
    data = da.mismodelled(problem, side.w, "W")
    before = np.histogram(problem.channels["W"].columns["pt"], FIT_EDGES)[0]
    after = np.histogram(data.columns["pt"], FIT_EDGES, weights=data.weights)[0]
    return float(fit(after).parameters["mass"] - fit(before).parameters["mass"])


def summary_figure(record):
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, (kind, part) in zip(figure.subplots(1, 2, sharex=True), record.items(), strict=True):
        rows = part["advice"]
        down, up = np.array(list(rows.values())).T
        axes.barh(list(rows), up - down, left=down, height=0.6, color="#7aa6c2")
        axes.axvline(0, color="k", linewidth=0.6)
        axes.invert_yaxis()
        axes.set(title=f"Toy: mismodelled {kind}", xlabel="linearised shift [MeV]", xlim=(-35, 35))
    return figure


def main():
    parser = experiment_parser(__doc__.splitlines()[0], "a tenth of the events, and one candidate")
    options = parser.parse_args()
    w, z = samples(options.seed, 130_000 if options.quick else 1_300_000)
    fit, record, figures = template_fit(w), {}, {}
    settings = da.ExactSettings(level=2) if options.quick else None
    for kind in MISMODELLINGS:
        problem = w_mass_problem(w, z, fit, kind)
        result = da.bound(problem, settings=settings)
        advice = da.advise(problem, problem.candidates[: 1 if options.quick else None])
        sides = result.sides.values()
        record[kind] = {
            "events": {"W": len(w["pt"]), "Z": int(is_z(z).sum())},
            "found": [1e3 * side.found for side in sides],
            "found_error": [1e3 * side.found_error for side in sides],
            "refitted": [1e3 * refitted(problem, fit, side) for side in sides],
            "linearised": [1e3 * side.linearised for side in sides],
            "advice": {
                each.name: [1e3 * each.down, 1e3 * each.up]
                for each in (advice.current, *advice.ranking)
            },
        }
        figures[f"w_mass_{kind}"] = da.report.plot_summary(result, problem)
        print(result, f"In MeV: {record[kind]}", sep="\n\n", flush=True)
    save(options.out, record, figures | {"w_mass": summary_figure(record)})


if __name__ == "__main__":
    main()
