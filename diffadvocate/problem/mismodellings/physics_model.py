"""A mismodelled spectrum of one channel's generator-level variables."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.problem.channel import Channel, Events
from diffadvocate.problem.check import Condition
from diffadvocate.problem.mismodellings.efficiency_map import require_factor_range
from diffadvocate.problem.mismodellings.protocol import Change, Companion, Count
from diffadvocate.problem.mismodellings.smooth import Smooth
from diffadvocate.problem.observables.ratios import efficiency

# The total rate may change by this share of the range. That errs towards a larger bias.
SLACK = 1e-4


@dataclass(frozen=True, eq=False)
class PhysicsModel(Smooth):
    """A mismodelled spectrum: in nature it is the simulated one times m, at the same total rate.

    m is a function of `features`, which `range`, `max_slope` and `resolution` bound as in a `Map`.
    It averages to 1 over the generated events.

    Args:
        channel: the channel whose spectrum may be wrong.
        generated: the events before any selection, as a `Channel` or its columns. By default they
            are the channel's own before its `cut`, if it has no weights.
    """

    _: KW_ONLY
    channel: str
    generated: Any = None

    kind = "model"
    label = "true / simulated"
    unchanged = 1.0
    leaves = (*Smooth.leaves, "generated")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.generated is None or isinstance(self.generated, Channel)):
            vars(self)["generated"] = Channel(self.generated)

    def apply(self, values: Any, events: Events) -> Change:
        return Change(values)

    @property
    def channels(self) -> Sequence[str]:
        return (self.channel,)

    @property
    def subject(self) -> str:
        return f"the spectrum of {self.channel}"

    def meaning(self, name: str) -> str:
        return f"In nature, {self.channel} is reweighted by {name}, at the same total rate."

    def _generated_name(self, name: str) -> str:
        return f"{self.channel} as generated" + f" for {name}" * (name != self.kind)

    def _without_generated_events(self) -> InputError:
        return InputError(
            f"A PhysicsModel needs the events of {self.channel!r} before their selection, to keep "
            "the total rate. Pass them as `generated`, or give the channel all events and a `cut`."
        )

    def companion(self, name: str, channels: Mapping[str, Channel]) -> Companion:
        if self.channel not in channels:
            raise unknown_name("channel", self.channel, channels, "a PhysicsModel")
        selected, generated = channels[self.channel], self.generated
        if generated is None and selected.cut is None:
            raise self._without_generated_events()
        if generated is None and selected.weights is not None:
            raise InputError(
                f"The weights of {self.channel!r} may be the generator's, which set the total "
                "rate, or efficiencies, which do not. Pass `generated`: the events before the cut, "
                "with the generator's weights alone."
            )
        if generated is None:
            uses = [use for use in selected.apply or () if use.map == name]
            generated = replace(selected, cut=None, apply=uses or None)
        own = self._generated_name(name)
        rate = efficiency(own, name=f"total rate of {self.channel}")
        return Companion(own, generated, Condition(rate, SLACK * (self.range[1] - self.range[0])))

    def review(self, name: str, counts: Mapping[str, Count]) -> list[str]:
        """Generated events that are just the selected ones hold their efficiency fixed."""
        own, generated = counts[self.channel], counts[self._generated_name(name)]
        if self.generated is None and own.selected == own.rows:
            raise self._without_generated_events()
        if (own.selected, own.total_weight) != (generated.selected, generated.total_weight):
            return []
        return [
            f"The generated events of {name!r} are the selected ones, so it cannot change the "
            f"efficiency of {self.channel!r}. Pass those from before the selection."
        ]

    def _require_sound_range(self, low: float, high: float) -> None:
        require_factor_range(low, high)
