"""Both advocates recover a misaligned tracker, and find a mode that the J/ψ mass cannot see.

python experiments/tracker.py --out out/tracker
"""

import jax
import numpy as np
from options import experiment_parser, save

import diffadvocate as da
from diffadvocate.advocate.parametric.misalignment import misalignment, track_means
from diffadvocate.physics import invariant_mass, p, pt
from diffadvocate.report.canvas import COLOURS, INK, SHADE, new_figure, open_frame
from diffadvocate.simulation import NO_SMEARING, TrackCuts, Tracker, fit_events, track_noise

CHARGES = {"mup": +1, "mum": -1}
JPSI_MASS = 3.0969
# The three planes behind the magnet move freely: no parameter is the hidden mode itself.
BOUNDS = {"field": (-2e-3, 2e-3), "material": (-0.4, 0.4)} | {
    f"x{plane}": (-0.25, 0.25) for plane in (5, 6, 7)
}
PLANTED = np.array([8e-4, 0.15, 0.12, -0.06, 0.15])
SPLITTING, TARGET, TARGET_SHIFT, PT_CUT = "mass splitting", "momentum of μ+", 1e-3, 3.0
TRACKERS = {"gradients": Tracker(), "RL": Tracker(cuts=TrackCuts())}


def observe(muons):
    plus, minus = muons["mup"], muons["mum"]
    mass = invariant_mass(plus, minus) - JPSI_MASS
    residuals = (plus.residual_x + minus.residual_x) / 2
    return {
        "mass": mass,
        "width²": mass**2,
        "χ²/ndf": (plus.chi2 / plus.ndf + minus.chi2 / minus.ndf) / 2,
        **{f"residual {plane}": residuals[plane] for plane in (4, 5, 6)},
        SPLITTING: mass * (p(plus) - p(minus)) / (p(plus) + p(minus)),
        TARGET: p(plus) / p(plus.true) - 1,
    }


def charge_asymmetry(muons):
    plus, minus = (np.sum(pt(muons[label]) > PT_CUT) for label in CHARGES)
    return float((plus - minus) / (plus + minus))


class Study:
    """One advocate with its tracker. Each sample has its own events and noise; 0 is simulated."""

    def __init__(self, advocate, key, events, steps):
        self.advocate, self.key, self.events, self.steps = advocate, key, events, steps
        self.tracker = TRACKERS[advocate]
        data = self.means(1, 0 * PLANTED)
        self.names = data.names
        self.whole = misalignment(
            observe,
            self.jpsis(0),
            CHARGES,
            data.values,
            covariance=data.covariance,
            bounds=BOUNDS,
            tracker=self.tracker,
            key=jax.random.fold_in(key, 0),
        )
        self.covariance = np.linalg.inv(self.whole.whitener.T @ self.whole.whitener)

    def jpsis(self, sample):
        key = jax.random.fold_in(self.key, sample)
        return da.simulate(
            key, da.b_to_jpsi_k(), self.events, detector=NO_SMEARING, radiation=False
        )

    def muons(self, sample, parameters):
        noise = track_noise(jax.random.fold_in(self.key, sample), (2, self.events), self.tracker)
        deviation = dict(zip(BOUNDS, parameters, strict=True))
        return fit_events(noise, deviation, self.jpsis(sample), CHARGES, tracker=self.tracker)

    def means(self, sample, parameters):
        return track_means(observe, self.muons(sample, parameters))

    def search(self, measured, without=None):
        """The best fit. To give a quantity a huge error drops it, with nothing compiled anew."""
        covariance = self.covariance + np.diag(np.equal(self.names, without or ""))
        claim = da.Hypothesis(
            self.whole.predict, measured, covariance=covariance, bounds=list(BOUNDS.values())
        )
        if self.advocate == "RL":
            return claim, da.train_agent(claim, self.key, steps=self.steps).best
        return claim, da.minimise_chi2(claim, self.key, starts=2)

    def recover(self, sample):
        """Fit the checks alone, to pseudo-data from the planted detector."""
        claim, best = self.search(self.means(sample, PLANTED).values, without=TARGET)
        steps = np.diag(claim.high) / 4
        rises = [
            self.means(0, PLANTED + h).values - self.means(0, PLANTED - h).values for h in steps
        ]
        slopes = claim.whitener @ np.transpose(rises) / (2 * steps.diagonal())
        errors = np.sqrt(np.linalg.inv(slopes.T @ slopes).diagonal())
        found = {"parameters": best.parameters, "errors": errors, "chi2": best.chi2}
        return found | {"pulls": (np.asarray(best.parameters) - PLANTED) / errors}

    def hide(self, without, samples):
        """Ask for the checks of a perfect detector, and for a target that has moved."""
        measured = self.whole.measured + TARGET_SHIFT * np.equal(self.names, TARGET)
        _, best = self.search(measured, without)
        found = {"parameters": best.parameters, "chi2": best.chi2}
        return found | self.shifts(best.parameters, samples)

    def shifts(self, parameters, samples):
        """What the parameters change, on fresh events and noise."""
        shifts = []
        for sample in samples:
            pair = [self.muons(sample, size * np.asarray(parameters)) for size in (1, 0)]
            moved, nominal = ([*track_means(observe, m).values, charge_asymmetry(m)] for m in pair)
            shifts.append(np.subtract(moved, nominal))
        names = [*self.names, "charge asymmetry"]
        errors = np.sqrt(self.covariance.diagonal())
        return {
            "errors": dict(zip(self.names, errors, strict=True)),
            "fresh_shifts": dict(zip(names, np.mean(shifts, axis=0), strict=True)),
            "fresh_shift_errors": dict(
                zip(names, np.std(shifts, axis=0, ddof=1) / len(shifts) ** 0.5, strict=True)
            ),
        }


def picture(result):
    figure = new_figure(3.4)
    recovery, planes, checks = figure.subplots(1, 3, width_ratios=(1, 1, 1.1))
    nominal, curvature = Tracker(), 0.0
    for side, advocate, colour in zip((-1, 1), TRACKERS, COLOURS.values(), strict=True):
        hidden = result[advocate]["hidden"]
        for run in result[advocate]["recovery"]:
            recovery.plot(run["pulls"], np.arange(len(BOUNDS)) + side / 8, "o", c=colour, ms=3.5)
        offsets = np.asarray(hidden["parameters"][2:])
        planes.plot(
            np.divide(nominal.planes[5:], 1000), 1000 * offsets, "o", c=colour, label=advocate
        )
        curvature = curvature or offsets.sum() / nominal.displacement[5:].sum()
        sizes = [hidden["fresh_shifts"][name] / error for name, error in hidden["errors"].items()]
        checks.barh(np.arange(len(sizes)) + side / 5, sizes, 0.4, color=colour)
    z = np.linspace(0.1, 9.6, 50)
    path = 1000 * curvature * Tracker(planes=1000 * z, resolution=1).displacement
    planes.plot(z, path, c=INK, lw=0.8, label="a bent track")
    planes.set(xlabel="z of the plane, m", ylabel="offset, µm", title="The hidden mode")
    planes.legend(frameon=False)
    recovery.set(xlabel="(found − planted) / error", title="A planted detector", xlim=(-4, 4))
    checks.set(xlabel="shift / error", title="What the mode moves")
    for axes, labels in ((recovery, BOUNDS), (checks, hidden["errors"])):
        axes.axvspan(-2, 2, color=SHADE, zorder=0)
        axes.set_yticks(range(len(labels)), list(labels))
        axes.invert_yaxis()
    for axes in figure.axes:
        open_frame(axes)
    return figure


def main():
    options = experiment_parser(
        __doc__.splitlines()[0], "too few steps for RL to settle"
    ).parse_args()
    # Events, pseudo-experiments, and fresh samples on which to measure the hidden mode.
    sizes = {"gradients": (20_000, 5, 25), "RL": (4000, 2, 50)}
    steps = 20_000
    if options.quick:
        sizes, steps = dict.fromkeys(sizes, (1000, 1, 2)), 1000
    result = {"planted": dict(zip(BOUNDS, PLANTED, strict=True)), "rl_steps": steps}
    for advocate, (events, runs, fresh) in sizes.items():
        study = Study(advocate, jax.random.key(options.seed), events, steps)
        found = result[advocate] = {
            "events": events,
            "recovery": [study.recover(2 + run) for run in range(runs)],
            "hidden": study.hide(SPLITTING, range(100, 100 + fresh)),
            "with_splitting": study.hide(None, range(100, 100 + fresh)),
        }
        for run in found["recovery"]:
            print(f"{advocate}: χ² {run['chi2']:.1f}, pulls {run['pulls'].round(1)}")
        for case in ("hidden", "with_splitting"):
            shift = found[case]["fresh_shifts"][TARGET]
            print(f"{advocate}, {case}: χ² {found[case]['chi2']:.1f}, target moved by {shift:.3%}")
    save(options.out, result, {"tracker": picture(result)})


if __name__ == "__main__":
    main()
