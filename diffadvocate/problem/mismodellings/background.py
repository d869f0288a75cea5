"""A background that the simulation lacks."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from diffadvocate._util.inputs import column_names
from diffadvocate._util.wording import listed
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.problem.channel import Channel, Events
from diffadvocate.problem.check import Condition
from diffadvocate.problem.mismodellings.protocol import Change, Companion
from diffadvocate.problem.mismodellings.smooth import Smooth
from diffadvocate.problem.observables.ratios import share

FLAT_EVENTS_LOG2 = 18


@dataclass(frozen=True, eq=False)
class Background(Smooth):
    """A background that the simulation lacks: the events of a template, times a function b.

    b is a function of `features`, which `range`, `max_slope` and `resolution` bound as in a `Map`.
    A constant b = 0.02 is a background of the template's shape with 2% of the channel's events. The
    background alone is a channel too, called "hidden background", or "hidden" and its name.

    Args:
        hides_in: the channel to all of whose measurements it adds.
        like: the template, as a `Channel` or its columns, such as same-sign events.
        flat_over: in place of that, a span for each column, as in `{"mass": (5.0, 5.6)}`.
        max_fraction: the most that it may total, as a fraction of the channel's events.
    """

    _: KW_ONLY
    hides_in: str
    like: Any = None
    flat_over: Mapping[str, tuple[float, float]] | None = None
    max_fraction: float | None = None

    kind = "background"
    label = "factor on the template"
    unchanged = 0.0
    channels = ()
    leaves = (*Smooth.leaves, "like", "max_fraction")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.like is None) == (self.flat_over is None):
            raise InputError("A Background needs one template: either `like` or `flat_over`.")
        if self.flat_over is not None and not isinstance(self.flat_over, Mapping):
            raise InputError("flat_over needs each column's span, as in {'mass': (5.0, 5.6)}.")
        if not (self.like is None or isinstance(self.like, Channel) or column_names(self.like)):
            raise InputError("like needs named columns, as in {'mass': masses}.")
        if not (self.like is None or isinstance(self.like, Channel)):
            vars(self)["like"] = Channel(self.like)
        for column, ends in (self.flat_over or {}).items():
            if np.shape(ends) != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
                raise InputError(
                    f"flat_over needs a finite (low, high) for {column!r}, not {ends}."
                )
        if self.max_fraction is not None and not self.max_fraction > 0:
            raise InputError(f"max_fraction must be above 0, not {self.max_fraction}.")

    def apply(self, values: Any, events: Events) -> Change:
        return Change(values)

    @property
    def subject(self) -> str:
        return f"the background in {self.hides_in}"

    def meaning(self, name: str) -> str:
        spans = [
            f"{c} from {low:g} to {high:g}" for c, (low, high) in (self.flat_over or {}).items()
        ]
        template = f"flat in {listed(spans)}" if spans else "given as events"
        total = f", and at most {100 * self.max_fraction:g}% of them" if self.max_fraction else ""
        return (
            f"In data, {self.hides_in} also holds {name} times a template that is {template}, and "
            f"that has as many events as the channel{total}."
        )

    def companion(self, name: str, channels: Mapping[str, Channel]) -> Companion:
        if self.hides_in not in channels:
            raise unknown_name("channel", self.hides_in, channels, "hides_in")
        own = f"hidden {name}"
        size = share(own, name=f"size of the {own}")
        condition = Condition(size, self.max_fraction) if self.max_fraction else None
        return Companion(own, self._template, condition, self.hides_in, is_whole=self.like is None)

    @cached_property
    def _template(self) -> Channel:
        if self.flat_over is None:
            return self.like
        from scipy.stats import qmc  # Slow to load, and seldom needed.

        points = qmc.Sobol(len(self.flat_over), seed=0).random_base2(FLAT_EVENTS_LOG2)
        spans = zip(self.flat_over.items(), points.T, strict=True)
        return Channel({column: low + (high - low) * unit for (column, (low, high)), unit in spans})

    def _require_sound_range(self, low: float, high: float) -> None:
        if not (-np.inf < low <= 0 <= high < np.inf):
            raise InputError(
                f"The range {[low, high]} of a Background must be finite and hold 0, which means "
                "none: up to 5% of the channel's events is [0, 0.05]."
            )
