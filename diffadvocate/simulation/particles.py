"""Decay chains as data: a tree of particles whose masses and widths are its leaves."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
from jax import Array

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.physics import FourVector
from diffadvocate.simulation.names import named_by_rapidsim, tabulated

Scalar = float | Array
Density = Callable[[Mapping[str, FourVector]], Array]

NARROW_WIDTH = 1e-3
"""A tabulated width below this, in GeV, is lost in any resolution and is taken as none."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Particle:
    """A particle and everything it decays to. `particle` builds one from its name.

    Chains that differ only in masses and widths share one compiled program.

    Attributes:
        label: The prefix of its columns, if it is a final particle.
        mass: In GeV; the pole mass if there is a width.
        daughters: Empty for a final particle.
        width: In GeV, of a Breit–Wigner line. None fixes the mass.
        charge: In units of e. It decides how much the particle radiates.
        orbital: The orbital angular momentum of its decay, for the running width.
        visible: Whether a final particle is smeared and must pass the cuts.
        continuum: No resonance, but its daughters' phase space from `mass` to `mass + width`.
        density: Of the first particle only: a weight for each event, from the true final
            particles by label. Its arguments, bound by `jax.tree_util.Partial`, are leaves too.
    """

    label: str = field(metadata={"static": True})
    mass: Scalar
    daughters: tuple["Particle", ...] = ()
    width: Scalar | None = None
    charge: int = field(default=0, metadata={"static": True})
    orbital: int = field(default=0, metadata={"static": True})
    visible: bool = field(default=True, metadata={"static": True})
    continuum: bool = field(default=False, metadata={"static": True})
    density: Density | None = None

    def walk(self) -> Iterator["Particle"]:
        """Yield this particle and all its descendants."""
        yield self
        for daughter in self.daughters:
            yield from daughter.walk()

    @property
    def final_state(self) -> list["Particle"]:
        """The particles of the chain that do not decay."""
        return [member for member in self.walk() if not member.daughters]


def particle(
    name: str,
    *daughters: Particle | str,
    mass: Scalar | None = None,
    width: Scalar | None = None,
    label: str | None = None,
    charge: int | None = None,
    orbital: int | None = None,
    visible: bool | None = None,
    density: Density | None = None,
) -> Particle:
    """Describe a particle by its PDG, EvtGen or RapidSim name, and its decay to `daughters`.

    Whatever is not given comes from the `particle` library. A name that it does not know needs
    a `mass`, and takes its daughters' charge. A resonance wider than 1 MeV gets a Breit–Wigner
    line, unless `width=0`, with its spin for `orbital`. Labels are spelt as in RapidSim, `mup`
    for mu+. Neutrinos are invisible. `density(tracks)` multiplies the phase space of a whole
    chain, as a squared matrix element does.

    Returns:
        A `Particle`, whose attributes the keywords set, to simulate or to use as a daughter.

    >>> decay = particle("B0", particle("K*0", "K+", "pi-"), particle("J/psi", "mu+", "mu-"))
    """
    members = tuple(particle(d) if isinstance(d, str) else d for d in daughters)
    entry = tabulated().get(name)
    # With a mass, a short name such as Wp is the user's own particle.
    if entry is None and mass is None:
        entry = named_by_rapidsim(name)
    if entry is None:
        assert mass is not None
        usual_charge, neutrino = sum(member.charge for member in members), False
    else:
        usual_charge, neutrino = round(entry.charge), abs(entry.pdgid) in (12, 14, 16)
        if mass is None:
            if entry.mass is None and not neutrino:
                raise InputError(f"The mass of {name} is not tabulated: give one.")
            mass = (entry.mass or 0.0) / 1000
        if width is None and members and (entry.width or 0.0) / 1000 > NARROW_WIDTH:
            width = entry.width / 1000
    if isinstance(width, int | float) and width == 0:
        width = None
    if orbital is None:
        orbital = 0 if width is None or entry is None else int(entry.J or 0)
    if density is not None and not isinstance(density, jax.tree_util.Partial):
        density = jax.tree_util.Partial(density)
    return Particle(
        label=label or _label(name),
        mass=mass,
        daughters=members,
        width=width,
        charge=usual_charge if charge is None else charge,
        orbital=orbital,
        visible=not neutrino if visible is None else visible,
        density=density,
    )


def continuum(*daughters: Particle | str, masses: tuple[Scalar, Scalar]) -> Particle:
    """Describe particles that come from no resonance, with an invariant mass in a range in GeV.

    Returns:
        A `Particle` that stands for them together, to use as a daughter.

    >>> decay = particle("B+", "K+", continuum("mu+", "mu-", masses=(1.0, 2.5)))
    """
    low, high = masses
    system = particle("continuum", *daughters, mass=low)
    return replace(system, width=high - low, continuum=True)


_KEYS: dict[str, tuple[tuple[type, ...], str]] = {
    "name": ((str,), "a string"),
    "daughters": ((list, tuple), "a list"),
    "mass": ((float, int), "a number in GeV"),
    "width": ((float, int), "a number in GeV"),
    "label": ((str,), "a string"),
    "charge": ((int,), "an integer"),
    "orbital": ((int,), "an integer"),
    "visible": ((bool,), "true or false"),
}


def decay_from_dict(description: Mapping[str, Any] | str) -> Particle:
    """Return the `Particle` for a name, or for a nested table of the arguments of `particle`.

    >>> decay = decay_from_dict({"name": "D0", "daughters": ["K-", {"name": "pi+", "label": "h"}]})
    """
    if isinstance(description, str):
        return particle(description)
    if not isinstance(description, Mapping):
        raise InputError(f"A particle is a name or a table with a name, not {description!r}.")
    for key, value in description.items():
        if key not in _KEYS:
            raise unknown_name("key", str(key), _KEYS, "a decay")
        types, expected = _KEYS[key]
        if not isinstance(value, types) or (isinstance(value, bool) and bool not in types):
            raise InputError(f"In a decay, {key} must be {expected}, not {value!r}.")
    options = dict(description)
    if "name" not in options:
        raise InputError(f"A particle needs a name, and {options!r} has none.")
    daughters = map(decay_from_dict, options.pop("daughters", ()))
    return particle(options.pop("name"), *daughters, **options)


def _label(name: str) -> str:
    spelt = name.translate(str.maketrans({"+": "p", "-": "m", "*": "st", "~": "bar", "/": ""}))
    return re.sub(r"\W+", "_", spelt).strip("_")
