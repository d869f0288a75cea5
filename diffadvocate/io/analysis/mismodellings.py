"""From the sections of an analysis file to its mismodellings, and to the channels' uses of them."""

from collections.abc import Mapping
from typing import Any

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.analysis.map_sections import (
    BackgroundSection,
    MapSection,
    MovingSection,
    SpectrumSection,
)
from diffadvocate.io.analysis.sample_sections import ApplySection, SampleSection
from diffadvocate.io.analysis.schema import AnalysisFile
from diffadvocate.io.context import located
from diffadvocate.io.expressions.syntax import Name, parse, quoted
from diffadvocate.problem.channel import Apply
from diffadvocate.problem.mismodellings.background import Background
from diffadvocate.problem.mismodellings.efficiency_map import Map
from diffadvocate.problem.mismodellings.physics_model import PhysicsModel
from diffadvocate.problem.mismodellings.shifts import Scale, Shift, Widening

_CLASSES: dict[str, Any] = {
    "efficiency": Map,
    "scale": Scale,
    "shift": Shift,
    "widening": Widening,
    "background": Background,
    "spectrum": PhysicsModel,
}


def named_sections(file: AnalysisFile) -> dict[str, MapSection]:
    """By the names that the problem knows them by."""
    if (file.mismodelling is None) == (not file.maps):
        raise InputError(
            "It needs either [mismodelling], with range = [low, high], or named maps, "
            "[maps.NAME], and not both."
        )
    if file.mismodelling is None:
        return dict(file.maps)
    return {_CLASSES[file.mismodelling.kind].kind: file.mismodelling}


def mismodelling(file: AnalysisFile, read: Mapping[str, Any]) -> Any:
    """One, or a dict of them. `read` has their tables and samples, by their places in the file."""
    built = {}
    for name, place in zip(named_sections(file), file.placed_maps(), strict=True):
        section = file.placed_maps()[place]
        keys = {key: value for key, value in section if key not in ("kind", "unmoved")}
        keys |= {k: read.get(f"{place}.{k}") for k in ("table", "like", "generated") if k in keys}
        keys |= {"features": _features(section, file), "range": tuple(section.range)}
        with located(place):
            if not keys["features"] and not isinstance(section, MovingSection):
                raise InputError('It has no features. List them under [features]: pt = "mu_PT".')
            built[name] = _CLASSES[section.kind](**keys)
    return built if file.maps else built[name]


def brought_samples(file: AnalysisFile) -> dict[str, tuple[SampleSection, list[Apply] | None]]:
    """The templates and the generated events, with their uses of maps, by their places."""
    samples: dict[str, tuple[SampleSection, list[Apply] | None]] = {}
    for place, section in file.placed_maps().items():
        if isinstance(section, BackgroundSection) and section.like:
            samples[f"{place}.like"] = section.like, None
        elif isinstance(section, SpectrumSection) and section.generated:
            samples[f"{place}.generated"] = section.generated, None
        elif isinstance(section, SpectrumSection) and section.channel in file.channels:
            own = file.channels[section.channel]
            if own.cut is None or own.weight is not None:
                raise InputError(
                    f"{place}: It needs the events of {section.channel!r} before their selection, "
                    'with the generator\'s weights alone, as in generated = { files = "gen.root" }.'
                    " Only a channel with a cut and no weight serves as that itself."
                )
            uncut = own.model_copy(update={"cut": None})
            samples[f"{place}.generated"] = uncut, applications(file, section.channel)
    return samples


def applications(file: AnalysisFile, channel: str) -> list[Apply] | None:
    entries, sections = file.channels[channel].apply, named_sections(file)
    if entries is None:
        return None
    first, uses = next(iter(sections)), []
    with located(f"channels.{channel}.apply"):
        for entry in entries:
            if len(sections) > 1 and entry.map is None:
                raise InputError(f'Each entry needs a map: map = "{first}".')
            name = entry.map or first
            if isinstance(section := sections.get(name), MovingSection):
                _require_sound_move(entry, section, file)
            uses.append(Apply(name, each=entry.each or None, **(entry.model_extra or {})))
    return uses


def read_by(section: MapSection, file: AnalysisFile) -> list[str]:
    """The columns that a mismodelling reads, before a channel renames them."""
    return [*_features(section, file), *getattr(section, "of", ()), *_levers(section)]


def _features(section: MapSection, file: AnalysisFile) -> list[str]:
    return list(file.features) if section.features is None else section.features


def _levers(section: MapSection) -> list[str]:
    levers = (getattr(section, key, None) for key in ("times", "about"))
    return [each for each in levers if isinstance(each, str)]


def _require_sound_move(entry: ApplySection, section: MovingSection, file: AnalysisFile) -> None:
    if entry.each:
        raise InputError(f"A {section.kind} takes no `each`, since lists cannot follow a move.")
    read, renamed = read_by(section, file), entry.model_extra or {}
    for name in renamed:
        if name not in read:
            raise unknown_name("column", name, read, f"the {section.kind}")
        for text in (*section.of, *_levers(section)):
            if text not in renamed and Name(name) in parse(text):
                raise InputError(
                    f"It renames {name!r}, which does not reach into {quoted(text)}. Put a name "
                    "in that expression's place, and give it its expression in each entry."
                )
