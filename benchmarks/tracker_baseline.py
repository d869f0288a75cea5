"""The same tracker and the same fit, for `xp` = NumPy or PyTorch, in float32."""

import numpy as np
import scipy.special

from diffadvocate.simulation.tracker.track_fit import modes_of

MUON = 0.10566


class Baseline:
    """The parameters are the field, the material, and the x of the last three planes."""

    def __init__(self, tracker, xp):
        self.xp, self.cuts = xp, tracker.cuts
        modes, count = modes_of(tracker), len(tracker.planes)
        resolution = np.array(tracker.resolution)[:, None]
        tables = {
            "projection": modes.projection,
            "to_planes": resolution**2 * modes.projection[:-1].T,
            "spread": modes.scattering[:-1],
            "slope_covariance": modes.slope_covariance[:-1, 0],
            "bending": (modes.projection @ tracker.displacement)[:, None],
            "displacement": tracker.displacement[:, None],
            "z": np.array(tracker.planes)[:, None],
            "resolution": resolution,
            "levers": tracker.levers,
            "thickness": tracker.thickness,
            "moved": np.eye(count)[:, -3:],
            "running_sum": np.tri(count),
        }
        vars(self).update({name: xp.asarray(np.float32(table)) for name, table in tables.items()})
        self.loss = float(tracker.loss_before_bend.sum())

    def __call__(self, parameters, px, py, pz, charge, noise):
        """The measured px, py and pz, χ²/ndf, and the residuals in x."""
        xp, field, material = self.xp, 1 + parameters[0], 1 + parameters[1]
        noise = noise.reshape(-1, len(self.z), len(px))
        squared = px * px + py * py + pz * pz
        secant, slopes = xp.sqrt(squared) / pz, (px / pz, py / pz)
        loss = secant * (self.loss * material)
        bent = squared - loss * (2 * xp.sqrt(squared + MUON**2) - loss)
        curvature = field * charge * secant / xp.sqrt(bent)
        thickness = self.thickness * material
        kinks = self.levers * (0.0136 * xp.sqrt(thickness) * (1 + 0.038 * xp.log(thickness)))
        x, y = (kinks @ noise[:2]) * (xp.sqrt(secant * (squared + MUON**2)) / squared)
        x = x - (self.moved @ parameters[2:])[:, None]

        hits, gaps = len(self.z), []
        if self.cuts:
            at_x = x + slopes[0] * self.z + self.displacement * curvature
            lost = self.lost(at_x, y + slopes[1] * self.z, noise[4])
            rank = lost * (self.running_sum @ lost)
            spare, hits = hits - self.cuts.fewest_hits, hits - lost.sum(0)
            gaps = [self.projection @ np.float32(rank == n + 1) for n in range(spare)]
        x = self.projection @ (x + self.resolution * noise[2])
        y = self.projection @ (y + self.resolution * noise[3])

        first_x, bending = self.without(gaps, [x, self.bending], 1.0)
        seed = curvature + self.dot(bending, first_x) / self.dot(bending, bending)
        squared = (secant / seed) ** 2
        u = secant * (squared + MUON**2) / squared**2
        weights = 1 / (1 + u * self.spread)
        x, y, bending = self.without(gaps, [x, y, self.bending], weights)
        weighted = weights * bending[:-1]
        correction = self.dot(weighted, x) / self.dot(weighted, bending)
        x = x - correction * bending
        weighted_x, weighted_y = weights * x[:-1], weights * y[:-1]
        slope_x = slopes[0] + x[-1] - u * (self.slope_covariance @ weighted_x)
        slope_y = slopes[1] + y[-1] - u * (self.slope_covariance @ weighted_y)
        chi2 = (self.dot(weighted_x, x) + self.dot(weighted_y, y)) / (2 * hits - 5)

        secant = xp.sqrt(1 + slope_x * slope_x + slope_y * slope_y)
        squared, loss = (secant / (curvature + correction)) ** 2, secant * self.loss
        pz = xp.sqrt(squared + loss * (2 * xp.sqrt(squared + MUON**2) + loss)) / secant
        if self.cuts:
            # Of the default planes, the last three are behind the magnet.
            passed = (hits >= self.cuts.fewest_hits) & (chi2 <= self.cuts.max_chi2)
            pz = xp.where(passed & (lost[-3:].sum(0) < 3), pz, np.float32("nan"))
        return slope_x * pz, slope_y * pz, pz, chi2, self.to_planes @ weighted_x

    def lost(self, x, y, noise):
        missed = noise >= float(scipy.special.ndtri(self.cuts.hit_efficiency))
        missed |= x * x + y * y < (self.cuts.hole * self.z) ** 2
        return np.float32(missed | (np.maximum(abs(x), abs(y)) > self.cuts.aperture * self.z))

    def dot(self, a, b):
        """Over the modes, without the row of the slope."""
        a, b = a[: len(self.spread)], b[: len(self.spread)]
        return np.einsum("i...,i...->...", a, b) if self.xp is np else (a * b).sum(0)

    def without(self, gaps, vectors, weights):
        vectors = gaps + vectors
        for _ in gaps:
            gap, *vectors = vectors
            weighted = weights * gap[:-1]
            norm = np.maximum(self.dot(weighted, gap), np.float32(1e-30))
            vectors = [each - gap * (self.dot(weighted, each) / norm) for each in vectors]
        return vectors
