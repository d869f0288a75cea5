"""What a proof saves. Any numbers in these fields give a true bound; good ones give a tight one."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from diffadvocate.advocate.proof.flows import Flow
from diffadvocate.advocate.proof.remainder import Anchors, Ellipsoid


@dataclass(frozen=True, eq=False)
class Support:
    """Bounds a linear combination of the sums, over all maps."""

    flows: Mapping[str, Flow]
    """For each map."""
    levels: np.ndarray
    """For each map in a product, the level at which its first order is taken."""
    drains: np.ndarray
    """For each such map, the weight that its flow leaves to the level, at the anchors."""
    ellipsoids: tuple[Ellipsoid, ...]
    """For each pool of products."""


@dataclass(frozen=True, eq=False)
class Lemma:
    """Bounds N/D wherever the checks pass, by bounding N − pivot·D − multipliers·rows."""

    pivot: float
    multipliers: np.ndarray
    support: Support
    floor: "Lemma | None" = None
    """Bounds −D, where the ranges alone do not keep it far enough from zero."""


@dataclass(frozen=True, eq=False)
class Step:
    """Narrows one end of a ratio's range, which tightens the lines of what comes after."""

    ratio: int
    sign: int
    lemma: Lemma


@dataclass(frozen=True, eq=False)
class Case:
    """Bounds the target by one of its lines, on one piece of a ratio's range."""

    line: int
    lemma: Lemma | None
    """Without one, only the maps' ranges are used."""


@dataclass(frozen=True, eq=False)
class Certificate:
    """For the limit in the direction `sign`."""

    sign: int
    joint: bool
    """Whether each product of maps is taken as one map of all its features."""
    anchors: Mapping[str, Anchors]
    steps: tuple[Step, ...]
    ratio: int | None
    """The ratio whose range is cut into pieces."""
    cuts: np.ndarray
    cases: tuple[Case, ...]
    """One for each piece, so one more than there are cuts."""
