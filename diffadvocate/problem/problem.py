"""A problem: channels, a target, checks and a mismodelling."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.problem.channel import Apply, Channel
from diffadvocate.problem.measurement import Check, Measurement
from diffadvocate.problem.mismodelling import Map

SINGLE_MAP = "w"


@dataclass(frozen=True, eq=False)
class Problem:
    """How far can `target` move, under `mismodelling`, while all `checks` pass?

    Args:
        channels: each name's `Channel`, or just its columns.
        mismodelling: one `Map`, or several by name, which the channels then `apply`.
        spectators: measurements that are only reported, under each worst case.
        candidates: checks not yet done, for `advise` to rank.
    """

    channels: Mapping[str, Any]
    target: Measurement
    checks: Sequence[Check]
    mismodelling: Map | Mapping[str, Map]
    spectators: Sequence[Measurement] = ()
    candidates: Sequence[Check] = ()

    def __post_init__(self) -> None:
        channels = {
            name: channel if isinstance(channel, Channel) else Channel(channel)
            for name, channel in self.channels.items()
        }
        object.__setattr__(self, "channels", channels)
        self._require("target", [self.target], Measurement, "efficiency('signal')")
        self._require("spectators", self.spectators, Measurement, "efficiency('other')")
        for role in ("checks", "candidates"):
            self._require(role, getattr(self, role), Check, "Check(efficiency('control'), 0.03)")
        for role in ("checks", "spectators", "candidates"):
            object.__setattr__(self, role, tuple(getattr(self, role)))
        for measurement in (*self.measurements, *(c.measurement for c in self.candidates)):
            for term in measurement.sums:
                if term.channel not in channels:
                    raise unknown_name("channel", term.channel, channels, repr(measurement.name))
        applied = {use.map for name in channels for use in self.applications(name)}
        if idle := [name for name in self.maps if name not in applied]:
            raise InputError(f"No channel applies the map {idle[0]!r}. Apply it, or remove it.")

    @property
    def maps(self) -> dict[str, Map]:
        if isinstance(self.mismodelling, Map):
            return {SINGLE_MAP: self.mismodelling}
        return dict(self.mismodelling)

    @property
    def measurements(self) -> tuple[Measurement, ...]:
        """The target, then the checks, then the spectators."""
        return (self.target, *(check.measurement for check in self.checks), *self.spectators)

    def applications(self, channel: str) -> tuple[Apply, ...]:
        """The uses of maps whose product is w in this channel."""
        maps, uses = self.maps, self.channels[channel].apply
        if uses is None:
            if len(maps) != 1:
                raise InputError(
                    f"Channel {channel!r} must say which of the maps {list(maps)} it applies. "
                    "An empty list means none."
                )
            return (Apply(*maps),)
        for use in uses:
            if use.map not in maps:
                raise unknown_name("map", use.map, maps, f"channel {channel!r}")
            for feature, _ in use.columns:
                if feature not in maps[use.map].features:
                    raise unknown_name("feature", feature, maps[use.map].features, repr(use.map))
        return tuple(uses)

    def replace(self, **changes: Any) -> "Problem":
        """A copy with some fields changed."""
        return replace(self, **changes)

    def with_maps(self, change: Callable[[Map], Map]) -> "Problem":
        """A copy with every map changed alike."""
        if isinstance(self.mismodelling, Map):
            return self.replace(mismodelling=change(self.mismodelling))
        return self.replace(mismodelling={name: change(each) for name, each in self.maps.items()})

    @staticmethod
    def _require(role: str, items: Any, kind: type, example: str) -> None:
        if not isinstance(items, Sequence) or not all(isinstance(each, kind) for each in items):
            form = f"a {kind.__name__}" if role == "target" else f"a list of {kind.__name__}s"
            raise InputError(f"The {role} must be {form}, such as {example}.")
