"""The first pass over the events: their extents and quantiles, and whether they make sense."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from diffadvocate._util.parallel import threaded_map
from diffadvocate.errors import InputError
from diffadvocate.events.reducer import Reducer
from diffadvocate.events.split import below, hashed, untied
from diffadvocate.problem.channel import Channel, Events, Quantity, quantity_name
from diffadvocate.problem.measurement import Bins

KEPT_EVENTS = 2**18
MOST_CATEGORIES = 64
FEWEST_EFFECTIVE_EVENTS = 50
# MeV beside GeV is a factor of 1,000; real channels differ by far less than this.
SUSPECT_SCALE_RATIO = 200


@dataclass(frozen=True, eq=False)
class Distribution:
    """One quantity in one or more channels, each channel with a total weight of 1."""

    low: float
    high: float
    categories: np.ndarray | None
    """All distinct values, if they are few."""
    size: int
    """The number of events."""
    values: np.ndarray = field(repr=False)
    """The values, sorted; of a large channel, a random share."""
    weights: np.ndarray = field(repr=False)
    """|u|, which unlike u gives a rising distribution function."""

    def ranks(self, levels: ArrayLike) -> np.ndarray:
        filled = np.cumsum(self.weights)
        # The nudge keeps rounding in the sum from deciding between two neighbours.
        index = np.searchsorted(filled, (np.asarray(levels) - 1e-10) * filled[-1])
        return np.minimum(index, len(filled) - 1)

    def quantiles(self, levels: ArrayLike) -> np.ndarray:
        return self.values[self.ranks(levels)]

    @cached_property
    def width(self) -> float:
        """The standard deviation, were it Gaussian. An empty gap, as to a −999, hardly counts."""
        steps = np.diff(self.quantiles(np.linspace(0.16, 0.84, 35)))
        if np.count_nonzero(steps) < 3 and self.categories is None:
            steps = np.diff(np.quantile(np.unique(self.values), np.linspace(0.16, 0.84, 35)))
        if not steps.any():
            return (self.high - self.low) / 2
        return float(np.minimum(steps, 20 * np.median(steps[steps > 0])).sum() / 2)

    @cached_property
    def frame(self) -> tuple[float, float]:
        """An origin and a unit that change with the feature's own, and that no outlier sets."""
        if self.high - self.low < 1e4 * self.width:
            return self.low, self.high - self.low
        return float(self.quantiles(0.5)), self.width

    @property
    def magnitude(self) -> float:
        """Its size, from the distinct values, so that many events at a −999 do not set it."""
        return float(
            np.quantile(np.abs(self.values[np.diff(self.values, prepend=np.nan) != 0]), 0.8)
        )


def distribution_of(like: Distribution, values: np.ndarray, weights: np.ndarray) -> Distribution:
    """The quantity of `like`, with other weights on its events."""
    order = np.argsort(values)
    return replace(like, values=values[order], weights=weights[order] / weights.sum())


def pooled(parts: Sequence[Distribution]) -> Distribution:
    values = np.concatenate([part.values for part in parts])
    order = np.argsort(values, kind="stable")
    return Distribution(
        min(part.low for part in parts),
        max(part.high for part in parts),
        _categories([part.categories for part in parts]),
        sum(part.size for part in parts),
        values[order],
        np.concatenate([part.weights for part in parts])[order],
    )


def _categories(parts: Sequence[np.ndarray | None]) -> np.ndarray | None:
    few = [part for part in parts if part is not None]
    if len(few) < len(parts):
        return None
    # A glance at the first rows spares sorting a continuous column.
    if any(len(np.unique(part[:1024])) > MOST_CATEGORIES for part in few):
        return None
    distinct = np.unique(np.concatenate(few))
    return distinct if len(distinct) <= MOST_CATEGORIES else None


class Preview(NamedTuple):
    """A channel's selected events; of a large channel, a random share. Every process has them."""

    columns: dict[Quantity, np.ndarray]
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Survey:
    """What the first pass learns of one channel."""

    rows: int
    size: int
    """The rows that pass its cut."""
    total_weight: float
    absolute_weight: float
    """Σ|u|."""
    effective_size: float
    """(Σu)²/Σu²."""
    distributions: dict[Quantity, Distribution]
    preview: Preview | None = None


class Look(NamedTuple):
    """What some of a channel's events show."""

    totals: np.ndarray
    """Σu, Σ|u| and Σu²."""
    extents: np.ndarray
    categories: Sequence[np.ndarray | None]
    kept: np.ndarray
    """The quantities and then the weights of a random share."""

    def distributions(self, size: int) -> list[Distribution]:
        weights, found = np.abs(self.kept[-1]) / np.abs(self.kept[-1]).sum(), []
        for values, (low, high), distinct in zip(
            self.kept[: len(self.categories)], self.extents.T.tolist(), self.categories, strict=True
        ):
            order = np.argsort(values)
            found.append(Distribution(low, high, distinct, size, values[order], weights[order]))
        return found


def look_at(columns: list[np.ndarray], others: list[np.ndarray], size: int) -> Look | None:
    """At some of `size` rows. The `others`, of which the weights are the last, are only kept."""
    weights = others[-1]
    if not len(weights):
        return None
    totals = weights.sum(), np.abs(weights).sum(), np.square(weights).sum()
    extents = [[column.min() for column in columns], [column.max() for column in columns]]
    rows: Any = slice(None)
    if size > KEPT_EVENTS:
        rows = np.flatnonzero(below(untied(hashed(columns, weights), others), KEPT_EVENTS / size))
    kept = np.stack([column[rows] for column in (*columns, *others)])
    categories = [_categories([column]) for column in columns]
    return Look(np.array(totals), np.array(extents), categories, kept)


def survey(
    name: str,
    channel: Channel,
    quantities: Sequence[Quantity],
    reducer: Reducer,
    previewed: Sequence[Quantity] = (),
) -> Survey:
    """With any `previewed` quantities it keeps a `Preview`, of those and of the surveyed ones."""
    further = [each for each in dict.fromkeys(previewed) if each not in quantities]

    def count(events: Events) -> tuple[int, Any]:
        return events.size, events.size if channel.cut is None else np.count_nonzero(events.passed)

    def look(events: Events) -> Look | None:
        columns = [*map(events.values_of, (*quantities, *further)), events.weights]
        if channel.cut is not None:
            passed = events.passed
            columns = [column[passed] for column in columns]
        return look_at(columns[: len(quantities)], columns[len(quantities) :], size)

    counts = threaded_map(count, channel.slices(name))
    rows, size = map(
        int,
        reducer.merged(f"counting {name!r}", counts, lambda all: np.sum([(0, 0), *all], axis=0)),
    )
    if not rows:
        raise InputError(f"Channel {name!r} is empty.")
    if not size:
        raise InputError(f"No event of channel {name!r} passes its cut.")
    *totals, distributions, kept = reducer.merged(
        f"surveying {list(map(quantity_name, quantities))} in {name!r}",
        (joined_looks(list(each)) for each in [threaded_map(look, channel.slices(name))]),
        lambda looks: _summary(
            name, size, [each and Look(*each) for each in looks], bool(previewed)
        ),
    )
    total, absolute, effective_size = map(float, totals)
    by_quantity = dict(zip(quantities, distributions, strict=True))
    preview = None
    if previewed:
        preview = Preview(dict(zip((*quantities, *further), kept[:-1], strict=True)), kept[-1])
    return Survey(rows, size, total, absolute, effective_size, by_quantity, preview)


def joined_looks(looks: Sequence[Look | None]) -> Look | None:
    if not any(looks):
        return None
    totals, extents, categories, kept = zip(*filter(None, looks), strict=True)
    return Look(
        np.sum(totals, axis=0),
        np.stack([np.min(extents, axis=(0, 1)), np.max(extents, axis=(0, 1))]),
        [_categories(parts) for parts in zip(*categories, strict=True)],
        np.concatenate(kept, axis=1),
    )


def _summary(name: str, size: int, looks: Sequence[Look | None], keep: bool) -> tuple[Any, ...]:
    """Σu, Σ|u|, the effective size, the distributions and the kept events, from each process."""
    _require_distinct(name, looks)
    whole = joined_looks(looks)
    assert whole is not None
    total, absolute, squares = whole.totals
    if not total > 0:
        raise InputError(
            f"The weights of channel {name!r} sum to {total:g}; that must be above 0. "
            "Check the sign of its weight, and its cut."
        )
    effective_size = total**2 / squares
    if effective_size < FEWEST_EFFECTIVE_EVENTS:
        raise InputError(
            f"Channel {name!r} has too few events for a meaningful answer: {size} rows, with an "
            f"effective size (Σu)²/Σu² of {effective_size:.3g}. It needs {FEWEST_EFFECTIVE_EVENTS}."
        )
    return total, absolute, effective_size, whole.distributions(size), whole.kept if keep else None


def _require_distinct(name: str, looks: Sequence[Look | None]) -> None:
    """Events that count twice would make every error too small."""
    if len(looks) == 1:
        return
    holders: dict[bytes, int] = {}
    for rank, look in enumerate(looks):
        if not (look and look.kept.shape[1] >= FEWEST_EFFECTIVE_EVENTS):
            continue
        other = holders.setdefault(np.sort(look.kept).tobytes(), rank)
        if other != rank and np.ptp(look.kept, axis=1).any():
            raise InputError(
                f"Processes {other} and {rank} hold the same events of channel {name!r}. Give "
                "each only its own, as cluster.share does, or leave the problem's cluster out."
            )


def pooled_feature(
    feature: str, by_channel: Sequence[tuple[str, Distribution]], exact: Container[str] = ()
) -> Distribution:
    """A feature over all channels that feed it, unless it is constant or in mixed units.

    The `exact` channels hold chosen points, which may lie far beyond all events.
    """
    together = pooled([part for _, part in by_channel])
    if together.low == together.high:
        raise InputError(
            f"The feature {feature!r} is {together.low:g} in every event. Remove it, or mend it."
        )
    compared = [(name, part) for name, part in by_channel if name not in exact]
    sizes = sorted((part.magnitude, name) for name, part in compared if part.categories is None)
    if sizes and 0 < SUSPECT_SCALE_RATIO * sizes[0][0] < sizes[-1][0]:
        (small, in_small), (large, in_large) = sizes[0], sizes[-1]
        raise InputError(
            f"The feature {feature!r} reaches about {large:.3g} in channel {in_large!r} but "
            f"{small:.3g} in {in_small!r}. Is one in MeV and the other in GeV? Use one unit."
        )
    return together


def equally_filled(bins: Bins, distribution: Distribution) -> Bins:
    """`bins` with edges in place of a count."""
    lower = distribution.quantiles(np.arange(1, bins.size) / bins.size)
    if len(np.unique(lower)) < len(lower) or np.any(lower >= distribution.values[-1]):
        raise InputError(
            f"{quantity_name(bins.of)!r} has too few distinct values for {bins.size} equally "
            "filled bins. Give edges, or a smaller count."
        )
    upper = distribution.values[np.searchsorted(distribution.values, lower, side="right")]
    return Bins(bins.of, [-np.inf, *(lower + upper) / 2, np.inf])
