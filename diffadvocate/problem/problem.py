"""A problem: channels, a target, checks and a mismodelling."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from diffadvocate._util.pytrees import Pytree
from diffadvocate.distributed.cluster import ALONE, Cluster, require_cluster
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.problem.channel import Apply, Channel
from diffadvocate.problem.check import Check, Condition
from diffadvocate.problem.measurement import Measurement
from diffadvocate.problem.mismodellings.efficiency_map import Map, require_factor
from diffadvocate.problem.mismodellings.protocol import Allowed, Mismodelling
from diffadvocate.problem.mismodellings.table import Table
from diffadvocate.problem.weighting import Weighting

SINGLE_MAP = Map.kind


@dataclass(frozen=True, eq=False)
class _Brought(Channel):
    """A mismodelling's companion. Every copy of the problem makes its own anew."""

    adds_to: str | None = None
    is_exact: bool = False


@dataclass(frozen=True, eq=False)
class Problem(Pytree):
    """The question that every advocate answers: how far can the target move while all checks pass?

    It is a pytree, whose leaves are the events, the checks' numbers, and the ranges and slopes.

    Args:
        channels: for each name a `Channel`, or just its columns.
        target: the measurement whose bias is wanted. It is one number, or has bins.
        checks: the cross-checks that were done and passed.
        mismodelling: a `Map` of the efficiency, a `Shift`, `Scale`, `Widening`, `Background`,
            `PhysicsModel`, `Parameters` or a `Mismodelling` of your own; or a dict of several.
        spectators: measurements that are only reported, under each worst case.
        candidates: checks not yet done, for `advise` to rank.
        cluster: the processes over which the events are split, if they are. Each channel then holds
            this process's share, which may be empty.
    """

    channels: Mapping[str, Any]
    target: Measurement
    checks: Sequence[Check]
    mismodelling: Mismodelling | Mapping[str, Mismodelling]
    spectators: Sequence[Measurement] = ()
    candidates: Sequence[Check] = ()
    cluster: Cluster = ALONE

    leaves = ("channels", "checks", "mismodelling", "candidates")

    def __post_init__(self) -> None:
        given = {
            name: channel if isinstance(channel, Channel) else Channel(channel)
            for name, channel in self.channels.items()
            if not isinstance(channel, _Brought)
        }
        if not all(isinstance(each, Mismodelling) for each in self.maps.values()) or not self.maps:
            raise InputError("The mismodelling must be a Map or another kind, or a dict of them.")
        for name, each in self.maps.items():
            if not isinstance(getattr(each, "allowed", None), Allowed):
                raise InputError(f"The mismodelling {name!r} must set `allowed` to an Allowed.")
            if isinstance(each.channels, str) or isinstance(each.moved_columns, str):
                raise InputError(f"The `channels` and `moved_columns` of {name!r} must be lists.")
        require_cluster(self.cluster)
        self._require("target", [self.target], Measurement, "efficiency('signal')")
        self._require("spectators", self.spectators, Measurement, "efficiency('other')")
        for role in ("checks", "candidates"):
            self._require(role, getattr(self, role), Check, "Check(efficiency('control'), 0.03)")
        channels, conditions = self._with_companions(given)
        checks = [check for check in self.checks if not isinstance(check, Condition)]
        object.__setattr__(self, "channels", channels)
        object.__setattr__(self, "checks", (*checks, *conditions))
        for role in ("spectators", "candidates"):
            object.__setattr__(self, role, tuple(getattr(self, role)))
        for measurement in (*self.measurements, *(c.measurement for c in self.candidates)):
            for term in measurement.sums:
                if term.channel not in channels:
                    raise unknown_name("channel", term.channel, channels, repr(measurement.name))
        applied = {use.map for name in channels for use in self.applications(name)}
        if idle := [name for name in self.maps if name not in applied]:
            raise InputError(f"No channel applies the map {idle[0]!r}. Apply it, or remove it.")

    @property
    def maps(self) -> dict[str, Mismodelling]:
        if isinstance(self.mismodelling, Mapping):
            return dict(self.mismodelling)
        return {getattr(self.mismodelling, "kind", SINGLE_MAP): self.mismodelling}

    @cached_property
    def allowed(self) -> dict[str, Allowed]:
        """The set in which each map may lie."""
        return {name: each.allowed for name, each in self.maps.items()}

    @cached_property
    def nonlinear(self) -> tuple[str, ...]:
        """The maps that do more than multiply the weights by their values."""
        return tuple(name for name, each in self.maps.items() if not each.is_factor)

    @property
    def backgrounds(self) -> dict[str, str]:
        """The channels whose sums are added to another's, and that other."""
        return {
            name: channel.adds_to
            for name, channel in self.channels.items()
            if isinstance(channel, _Brought) and channel.adds_to
        }

    def is_companion(self, channel: str) -> bool:
        return isinstance(self.channels[channel], _Brought)

    def is_exact(self, channel: str) -> bool:
        """Whether the channel's events are chosen points, which have no statistical noise."""
        return getattr(self.channels[channel], "is_exact", False)

    @property
    def tables(self) -> dict[str, Table]:
        """For each map that has one."""
        maps = self.maps.items()
        return {name: each.table for name, each in maps if isinstance(each, Map) and each.table}

    def is_linear(self, channel: str) -> bool:
        """Whether the channel's sums are linear in the maps."""
        uses = self.applications(channel)
        return len(uses) <= 1 and not any(use.map in self.nonlinear for use in uses)

    @property
    def measurements(self) -> tuple[Measurement, ...]:
        """The target, then the checks, then the spectators."""
        return (self.target, *(check.measurement for check in self.checks), *self.spectators)

    def applications(self, channel: str) -> tuple[Apply, ...]:
        """The uses of maps in this channel. The product of those that move no event is its w."""
        maps, uses = self.maps, self.channels[channel].apply
        if uses is None:
            efficiencies = [name for name, each in maps.items() if each.kind == Map.kind]
            if len(efficiencies) > 1:
                raise InputError(
                    f"Channel {channel!r} must say which of the maps {list(maps)} it applies. "
                    "An empty list means none."
                )
            uses = [Apply(name) for name, each in maps.items() if each.channels is None]
        for use in uses:
            if use.map not in maps:
                raise unknown_name("map", use.map, maps, f"channel {channel!r}")
            assumed = maps[use.map]
            allowed = assumed.channels
            if allowed is not None and channel not in allowed and not self.is_companion(channel):
                raise InputError(f"Channel {channel!r} applies {use.map!r}, which is not for it.")
            # What moves events may read any column, and so rename any.
            for feature, _ in () if use.map in self.nonlinear else use.columns:
                if feature not in (features := assumed.allowed.features):
                    raise unknown_name("feature", feature, features, repr(use.map))
        for name, each in () if self.is_companion(channel) else maps.items():
            is_for_all = name in self.nonlinear and each.channels is None
            if is_for_all and all(use.map != name for use in uses):
                raise InputError(
                    f"The `apply` list of channel {channel!r} leaves {name!r} out. Add "
                    f"Apply({name!r}) to it, or give {name!r} the `channels` that it is for."
                )
        own = (name for name, each in maps.items() if channel in (each.channels or ()))
        return (*uses, *(Apply(name) for name in own if all(use.map != name for use in uses)))

    def require_own(self, w: Weighting) -> None:
        stated = {name: tuple(each.features) for name, each in self.allowed.items()}
        if (found := {name: tuple(each) for name, each in w.features.items()}) != stated:
            raise InputError(
                f"The result has the maps and features {found}, but the problem has {stated}. "
                "Pass the problem that gave this result."
            )

    def replace(self, **changes: Any) -> "Problem":
        """Return a copy with some fields changed, as in `problem.replace(checks=[])`."""
        return replace(self, **changes)

    def with_checks(self, checks: Sequence[Check], target: Measurement | None = None) -> "Problem":
        """A copy with exactly these checks. Unlike `replace`, it makes no companion anew."""
        other = object.__new__(Problem)
        vars(other).update(self.attributes(), checks=tuple(checks), target=target or self.target)
        return other

    def with_maps(self, change: Callable[[Any], Mismodelling]) -> "Problem":
        """A copy with every map changed alike."""
        if isinstance(self.mismodelling, Mismodelling):
            return self.replace(mismodelling=change(self.mismodelling))
        return self.replace(mismodelling={name: change(each) for name, each in self.maps.items()})

    def _with_companions(self, given: dict[str, Channel]) -> tuple[dict[str, Channel], list[Check]]:
        channels: dict[str, Channel] = dict(given)
        conditions: list[Check] = []
        for name, assumed in self.maps.items():
            companion = assumed.companion(name, given)
            conditions += [companion.condition] if companion and companion.condition else []
            if companion and companion.channel:
                if companion.name in channels:
                    raise InputError(f"{name!r} needs the channel name {companion.name!r} itself.")
                own = companion.channel
                uses = [use for use in own.apply or () if use.map == name] or [Apply(name)]
                columns = own.columns
                if companion.is_whole:
                    columns = {key: self.cluster.share(each) for key, each in columns.items()}
                channels[companion.name] = _Brought(
                    columns, own.weights, uses, own.cut, companion.adds_to, companion.is_exact
                )
            if assumed.is_factor and not (companion and companion.adds_to):
                require_factor(name, assumed.allowed)
            for channel in assumed.channels or ():
                if channel not in given:
                    raise unknown_name("channel", channel, given, repr(name))
        return channels, conditions

    @staticmethod
    def _require(role: str, items: Any, kind: type, example: str) -> None:
        if not isinstance(items, Sequence) or not all(isinstance(each, kind) for each in items):
            form = f"a {kind.__name__}" if role == "target" else f"a list of {kind.__name__}s"
            raise InputError(f"The {role} must be {form}, such as {example}.")
