"""The `particle` library's entries, by their PDG, EvtGen and RapidSim names."""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from diffadvocate.errors import InputError, unknown_name

# Names in use with RapidSim that follow from neither the PDG's nor EvtGen's.
_IRREGULAR = {
    "KS": "K(S)0",
    "KL": "K(L)0",
    "Bd": "B0",
    "Bu": "B+",
    "Lb": "Lambda(b)0",
    "Lc": "Lambda(c)+",
    "etap": "eta'(958)",
    "f'_2(1525)": "f(2)'(1525)",
    "D0*(2400)+": "D(0)*(2300)+",
    "D0*(2400)-": "D(0)*(2300)-",
    "D0*(2400)0": "D(0)*(2300)0",
    "D0*(2400)0b": "D(0)*(2300)~0",
}
_UNTABULATED = ("D1(2430)+", "D1(2430)-")
_AS_LETTERS = str.maketrans({"+": "p", "-": "m", "*": "st", "'": "prime"} | dict.fromkeys("_/()"))


@functools.cache
def tabulated() -> dict[str, Any]:
    """By PDG and EvtGen name. The library's own look-up builds every name anew on each call."""
    from particle import Particle as Entry
    from particle.exceptions import MatchingIDNotFound

    by_name, by_alias = {}, {}
    # Nuclei are nine tenths of the table, and quarks have no place in a final state.
    for entry in sorted(e for e in Entry.all() if 10 < abs(e.pdgid) < 10**9):
        by_name[entry.name] = entry
        with contextlib.suppress(MatchingIDNotFound):
            by_alias[entry.evtgen_name] = entry
    return by_alias | by_name


def named_by_rapidsim(name: str) -> Any:
    """The entry for a name of RapidSim's decay files, as `K*0b`, or of its branches, as `Kst0b`."""
    known, letters = _rapidsim_meanings(), name.translate(_AS_LETTERS)
    if letters in (each.translate(_AS_LETTERS) for each in _UNTABULATED):
        raise InputError(f"The particle {name!r} is not tabulated: give its mass and charge.")
    # RapidSim's Sigmab+ is the baryon, and not the antiparticle of Sigmab-.
    meanings = known.get(letters, [])
    meanings = [entry for entry in meanings if entry.pdgid > 0] or meanings
    if len(meanings) == 1:
        return meanings[0]
    charges = ("0", "+", "-", "++", "--")
    choices = [entry.name for entry in meanings] or [
        name + charge for charge in charges if (name + charge).translate(_AS_LETTERS) in known
    ]
    if choices:
        raise InputError(
            f"Unknown particle {name!r}. Did you mean {' or '.join(map(repr, choices))}?"
        )
    spellings = (s for each in _rapidsim_names() for s in (each, each.translate(_AS_LETTERS)))
    raise unknown_name("particle", name, [*spellings, *tabulated()])


@functools.cache
def _rapidsim_meanings() -> dict[str, list[Any]]:
    meanings: dict[str, dict[int, Any]] = defaultdict(dict)
    for name, entries in _rapidsim_names().items():
        meanings[name.translate(_AS_LETTERS)] |= {int(entry.pdgid): entry for entry in entries}
    return {name: list(entries.values()) for name, entries in meanings.items()}


@functools.cache
def _rapidsim_names() -> dict[str, list[Any]]:
    names = defaultdict(list)
    for name, entry in tabulated().items():
        # A diquark's name, such as bs0, would pass for a meson's.
        for spelling in () if entry.pdgid.is_diquark else _rapidsim_spellings(name, entry.charge):
            names[spelling].append(entry)
    for name, usual in _IRREGULAR.items():
        names[name] = [tabulated()[usual]]
    return dict(names)


def _rapidsim_spellings(name: str, charge: float) -> Iterator[str]:
    """Subscripts stand bare, and only a mass keeps its brackets."""
    bare = re.sub(r"[_/]|\((?!\d{3})(\w+)\)", r"\1", name)
    yield bare
    unmarked = bare.removeprefix("anti-").replace("~", "")
    if unmarked == bare:
        return
    # An antiparticle shows in its charge or, if it has none, in its ending.
    yield unmarked if charge else f"{unmarked}bar"
    # Straight after a letter, as in Lambdab, a b would read as the quark.
    if not charge and unmarked.endswith(("0", ")")):
        yield f"{unmarked}b"
