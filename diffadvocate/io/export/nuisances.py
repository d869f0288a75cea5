"""The correction and the named variations that a result puts on a sample, in any format."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from diffadvocate.advocate.interval.figures import Variations
from diffadvocate.advocate.interval.variations import with_largest_up
from diffadvocate.advocate.result import Result
from diffadvocate.errors import InputError

DEFAULT_NAME = "diffadvocate"
# A centre under this share of every bin's width widens the variations, and corrects nothing.
FOLDED = 0.1


class Nuisances(NamedTuple):
    """The true yields are the nominal ones times 1 + correction + η @ shapes, with |η| ≤ 1."""

    name: str
    correction: np.ndarray
    shapes: np.ndarray
    edges: tuple[np.ndarray, ...]
    """Empty for a result without bins."""

    @classmethod
    def of(cls, result: Result, name: str) -> "Nuisances":
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            raise InputError(
                f"The name {name!r} must start with a letter, and hold only letters, digits and _."
            )
        given = _variations(result)
        centre, shapes = given.centre, given.shapes
        widths = np.linalg.norm(shapes, axis=0)
        if centre.any() and np.all(abs(centre) <= FOLDED * widths):
            centre, shapes = np.zeros_like(centre), _about_zero(centre, shapes)
        return cls(name, centre, shapes, given.edges)

    @property
    def names(self) -> list[str]:
        return [f"{self.name}_{number + 1}" for number in range(len(self.shapes))]

    @property
    def correction_name(self) -> str:
        return f"{self.name}_correction"

    @property
    def widths(self) -> np.ndarray:
        return np.linalg.norm(self.shapes, axis=0)

    def require_unused(self, taken: Iterable[str]) -> None:
        """An earlier export may have had more variations, so every number counts."""
        for each in taken:
            if re.fullmatch(rf"{self.name}_(\d+|correction)", each):
                raise InputError(
                    f"The nuisance {each!r} exists already, so this export might count twice. "
                    "Start from the original file, and repeat --sample for several samples. For "
                    "an independent source of bias, give another --name."
                )

    def require_fitting(self, sample: str, yields: np.ndarray) -> None:
        if len(yields) != (count := len(self.correction)):
            if not self.edges:
                raise InputError(
                    f"{sample!r} has {len(yields)} bins, but the result has none, and the worst "
                    "cases of a total do not span the shapes that can hide. Give the target the "
                    "sample's bins, and bound it again."
                )
            raise InputError(
                f"The result has {count} bins, but {sample!r} has {len(yields)}. Give the target "
                "the sample's bins, and bound it again."
            )
        # Clipping a variation at zero would bend it, and the shapes would no longer span the set.
        lowest = np.where(yields, self.correction - abs(self.shapes).max(axis=0, initial=0), 0)
        if lowest.min() < -1:
            raise InputError(
                f"A variation shifts bin {lowest.argmin() + 1} of {sample!r} by "
                f"{lowest.min():.0%}, which would make its yield negative, and to cut it short "
                "would understate the bias. Merge bins, add a check, or state a narrower range "
                "or gentler slopes."
            )


def require_no_repeat(sample: str, added: Sequence[np.ndarray], present: Mapping[str, Any]) -> None:
    """Refuse upward templates that the sample has already, under whatever name."""
    for name, old in present.items():
        for new in added:
            if new.any() and len(old) == len(new) and np.allclose(old, new, rtol=1e-13, atol=0):
                raise InputError(
                    f"{sample!r} has this result already, as {name!r}, so it would count twice. "
                    "Start from the original file."
                )


def sample_list(samples: str | Sequence[str]) -> list[str]:
    listed = list(dict.fromkeys([samples] if isinstance(samples, str) else samples))
    if not listed or not all(isinstance(each, str) and "/" in each for each in listed):
        raise InputError(f"Name each sample as CHANNEL/SAMPLE, not {samples!r}.")
    return listed


def _variations(result: Result) -> Variations:
    if not isinstance(result, Result):
        raise InputError(f"Expected a Result, not {type(result).__name__}. See load_result.")
    if not result.target.relative:
        raise InputError(
            f"The shifts of {result.target.name} are in its own units, so they cannot scale a "
            "yield. Bound an efficiency, or a ratio of efficiencies."
        )
    if result.variations is not None:
        return result.variations
    interval = result.interval
    if result.bins or interval is None or not interval.is_two_sided:
        raise InputError(_why_no_interval(result))
    noise = math.hypot(interval.data_error, interval.simulation_error)
    width = interval.hidden + interval.tolerated + noise
    return Variations((), np.array([interval.centre]), np.array([[width]]))


def _why_no_interval(result: Result) -> str:
    lacking = [each for each in result.bins if each.interval is None] or [result]
    if result.agreement and result.agreement.is_refuted:
        reason = result.headline
    elif len(result.sides) == 1:
        reason = "Only one direction was bounded. Bound both."
    else:
        reason = " ".join(lacking[0].notes) or "Bound it again with this version."
    return f"There is no interval to export for {lacking[0].target.name}. {reason}"


def _about_zero(centre: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Shapes whose ellipsoid about zero holds the given one about `centre`.

    For any t > 0, (1 + t)·Q + (1 + 1/t)·ccᵀ holds the sum of the ellipsoid Q and the segment ±c.
    With t the centre's largest share of a width, no bin widens by more than that share.
    """
    widths = np.linalg.norm(shapes, axis=0).clip(min=1e-300)
    share = max(np.max(abs(centre) / widths), 1e-30)
    stacked = math.sqrt(1 + share) * np.r_[shapes, [centre / math.sqrt(share)]]
    _, sizes, axes = np.linalg.svd(stacked / widths, full_matrices=False)
    folded = (sizes[:, None] * axes)[sizes > 1e-6 * sizes[0]] * widths
    return with_largest_up(folded)
