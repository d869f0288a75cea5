"""From statistical checks to the hard ones that stand in for them.

They are as wide as an interval at the confidence `cl` needs, given the noise of the comparison with
data. Nearly all of the risk goes to the one weighted sum of bins that estimates the target. The
rest buys wide bounds on each bin and on each check's mean. They keep the maps near the data, where
a ratio or a product is nearly linear.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from diffadvocate._util.progress import announce
from diffadvocate.advocate.exact.multigrid import Multigrid, unbounded_features
from diffadvocate.advocate.interval.estimate import Estimate, estimate
from diffadvocate.advocate.interval.figures import REFUTING, Agreement
from diffadvocate.advocate.interval.fit import Fit, agreement_of, best_fit, gentlest_factor
from diffadvocate.advocate.interval.tangent import Maps
from diffadvocate.advocate.proof.search.prover import Prover
from diffadvocate.advocate.proof.statement import is_bounded_by_lines
from diffadvocate.events.sample import Sample
from diffadvocate.events.stand_ins import StandIns

# The share of the risk that the wide bounds take.
RESERVED = 0.02
# A smaller p-value may be the grid's fault, so it is worked out again as a proved upper bound.
TENSION = 0.05
# Every stand-in holds the best fit with this many errors to spare, so that some map passes all.
ROOM = 0.5
# A check's mean that has less than this share of its bins' noise is fixed by its normalisation.
DEGENERATE = 0.1


class Held(NamedTuple):
    """A problem with only hard checks, and what was learnt on the way."""

    sample: Sample
    multigrid: Multigrid | None
    estimate: Estimate | None = None
    agreement: Agreement | None = None


def held(
    sample: Sample, multigrid: Multigrid | None, cl: float, in_full: bool = True, fits: bool = True
) -> Held:
    """Only `in_full` finds the gentlest slopes. Without `fits`, each bin is bounded by itself."""
    observed = sample.observed
    if not observed.rows.size:
        return Held(sample, multigrid)
    if not fits or (multigrid is None and unbounded_features(sample)):
        reach = -ndtri((1 - cl) / 2 / len(observed.rows)) * observed.errors + observed.tolerances
        none = np.empty((0, len(reach)))
        boxes = StandIns(cl, none, np.ones(len(reach)), none, np.outer([-1, 1], reach))
        return Held(*_holding(sample, multigrid, boxes))
    announce("Fitting the data", 0, 1)
    fit = coarse = best_fit(Maps.of(sample, multigrid))
    if fit.p_value() < TENSION and multigrid and multigrid.grids.top > 2:
        fit = best_fit(Maps.of(sample, multigrid, finest=True))
    chi2 = fit.chi2() if fit.p_value() >= TENSION else _least_chi2(fit, multigrid)
    gentlest = gentlest_factor(fit, cl) if in_full else math.nan
    if fit.p_value(chi2) >= 1 - cl:
        gentlest = min(gentlest, 1.0)
    found = estimate(coarse, (1 - RESERVED) * (1 - cl))
    stand_ins = _stand_ins(fit, found, cl, fit.p_value(chi2) < REFUTING)
    stand_ins = sample.reducer.agreed("choosing the stand-ins", stand_ins)
    sample, multigrid = _holding(sample, multigrid, stand_ins)
    sample.fitted_sums, sample.fitted = fit.noise.sums, [fit.noise.shapes] * bool(multigrid)
    return Held(sample, multigrid, found, agreement_of(fit, chi2, gentlest))


def _holding(
    sample: Sample, multigrid: Multigrid | None, stand_ins: StandIns
) -> tuple[Sample, Multigrid | None]:
    sample = sample.holding(stand_ins)
    return sample, multigrid and Multigrid(sample, multigrid.grids)


def _is_combinable(sample: Sample) -> np.ndarray:
    """For each observed bin. One that no proof can hold would keep the whole sum out of it."""
    return np.array(
        [
            sample.readout.is_fractional(index)
            and (is_bounded_by_lines(sample, index) or not is_bounded_by_lines(sample, 0))
            for index in range(1 + len(sample.problem.checks))
        ]
    )[sample.observed.owners]


def _stand_ins(fit: Fit, found: Estimate, cl: float, is_refuted: bool) -> StandIns:
    observed, is_combinable = fit.sample.observed, _is_combinable(fit.sample)
    errors = np.sqrt(np.diag(fit.covariance))
    means = [
        mean
        for index in np.unique(observed.owners[is_combinable])
        if np.count_nonzero(own := observed.owners == index) > 1
        for mean in [own / (errors + observed.tolerances) ** 2]
        if mean @ fit.covariance @ mean > (DEGENERATE * np.linalg.norm(mean * errors)) ** 2
    ]
    weights = np.reshape([each / each.sum() for each in means], (-1, len(errors)))
    spreads = np.r_[np.maximum(errors, observed.errors), [fit.spread(each) for each in weights]]
    risks = np.full(len(spreads), RESERVED * (1 - cl) / len(spreads))
    # Bins that cannot enter the sum take their part of its risk, as they bear on the estimate.
    bearing = (found.weights * errors) ** 2
    apart = np.where(is_combinable, 0, bearing / (bearing.sum() or 1))
    risks[: len(errors)] += found.risk * apart
    reach = -ndtri(risks / 2) * spreads
    if (main := found.weights * is_combinable).any():
        spread = fit.spread(main)
        left = max(found.risk * (1 - apart.sum()), 1e-12)
        z = -ndtri(left / 2) if apart.any() else found.z
        weights, reach, spreads = (
            np.r_[weights, [main]],
            np.r_[reach, z * spread],
            np.r_[spreads, spread],
        )
    noise = reach[len(errors) :].copy()
    reach += np.r_[observed.tolerances, abs(weights) @ observed.tolerances]
    missed = np.r_[fit.residuals, weights @ fit.residuals]
    room = np.outer([-1, 1], ROOM * spreads) + missed
    ends = np.stack([np.minimum(-reach, room[0]), np.maximum(reach, room[1])])
    denominators = fit.point.reading.denominator[observed.rows]
    return StandIns(cl, weights, denominators, _shares(fit, weights, noise), ends, is_refuted)


def _shares(fit: Fit, weights: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Each bin's part in the reach of each sum, which grows with that bin's denominator."""
    variances = (weights @ fit.covariance * weights).clip(min=0) + 1e-300 * (weights != 0)
    by_noise = noise[:, None] * variances / variances.sum(axis=1, keepdims=True)
    return by_noise + abs(weights) * fit.sample.observed.tolerances + 1e-300 * (weights != 0)


def _least_chi2(fit: Fit, multigrid: Multigrid | None) -> float:
    """That of any allowed map at all, where a certificate can show it; and else the fit's.

    No residuals are shorter than their part along any direction, whose least value is a limit.
    That is tight only along the residuals of the very optimum, which a fit may stop short of.
    """
    sample, tangent = fit.sample, fit.tangent()
    if not (is_bounded_by_lines(sample, 0) and _is_combinable(sample).all()):
        return fit.chi2()
    if not (pulls := fit.pulls(tangent.shifts_at(tangent.closest(fit.tolerances())))).any():
        return fit.chi2()
    observed = sample.observed
    weights = (pulls / np.linalg.norm(pulls)) @ fit.whitening
    shares = _shares(fit, weights[None], np.array([math.sqrt(fit.chi2())]))
    denominators = fit.point.reading.denominator[observed.rows]
    unbounded = np.outer([-1, 1], np.full(len(weights) + 1, np.inf))
    probe = StandIns(0.5, weights[None], denominators, shares, unbounded)
    sample, multigrid = _holding(sample, multigrid, probe)
    lowest = -Prover(sample, multigrid, 1.0, joint=False).highest(len(sample.problem.checks), -1)
    if not math.isfinite(lowest):
        return fit.chi2()
    distance = lowest - probe.centres(observed)[0] - abs(weights) @ observed.tolerances
    return min(max(float(distance), 0) ** 2, fit.chi2())
