"""What the simulation asks of its arguments.

Each requirement is stated once. On plain numbers a broken one raises an error that names it; on
traced ones it can only become a status.
"""

import dataclasses
import math
import numbers
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from diffadvocate.errors import InputError
from diffadvocate.simulation.detector import Detector
from diffadvocate.simulation.lineshape import threshold
from diffadvocate.simulation.particles import Particle, Scalar
from diffadvocate.simulation.production import Production


class Bound(NamedTuple):
    """`value` must be finite and above `floor`, or at it unless `strict`."""

    name: str
    value: Scalar
    floor: Scalar = -math.inf
    floor_name: str = ""
    strict: bool = True


def check_size(n: Any) -> int:
    if isinstance(n, bool) or not isinstance(n, numbers.Integral) or not 0 < int(n) < 2**30:
        raise InputError(
            f"The number of events must be a plain integer from 1 to 2³⁰, not {n!r}. "
            "Under jit, make it a static argument."
        )
    return int(n)


def check_chain(decay: Particle) -> None:
    """The faults of a chain that do not depend on its masses."""
    if not isinstance(decay, Particle):
        raise InputError(f"{decay!r} is no decay. Make one with particle() or named_decay().")
    for member in decay.walk():
        count, charge = len(member.daughters), sum(d.charge for d in member.daughters)
        if count == 1 or (count == 0 and member is decay):
            raise InputError(f"{member.label} needs at least two daughters to decay.")
        if count == 0 and member.width is not None:
            raise InputError(f"{member.label} has a width but no daughters. Give it some.")
        if count and charge != member.charge:
            raise InputError(
                f"{member.label} has charge {member.charge}, but its daughters sum to {charge}."
            )
        if member.density is not None and member is not decay:
            raise InputError(f"{member.label} has a density. Give it to the first particle.")
        if not 0 <= member.orbital <= 6:
            raise InputError(f"The orbital of {member.label} must be from 0 to 6.")
    for label, count in Counter(member.label for member in decay.final_state).items():
        if count > 1:
            raise InputError(f"{count} final particles are called {label}. Give each a label.")


def decay_bounds(decay: Particle) -> Iterator[Bound]:
    # Daughters first: a NaN among them would otherwise be blamed on their parent.
    for member in reversed(list(decay.walk())):
        name = f"The mass of {member.label}"
        mass = member.mass
        if member.width is not None:
            yield Bound(f"The width of {member.label}", member.width, 0.0)
            if member.continuum:
                name, mass = "The highest mass of the continuum", mass + member.width
        if member.daughters:
            products = " ".join(daughter.label for daughter in member.daughters)
            yield Bound(name, mass, threshold(member), f"the threshold of {products}")
        else:
            # A massless charge would radiate without limit.
            yield Bound(name, mass, 0.0, strict=member.charge != 0)


def setup_bounds(production: Production, detector: Detector) -> Iterator[Bound]:
    if not isinstance(production, Production):
        raise InputError(f"{production!r} is no Production. Make one with b_production(energy).")
    if not isinstance(detector, Detector):
        raise InputError(f"{detector!r} is no Detector. Make one with Detector(min_pt=...).")
    for part in (production, detector):
        owner = f"{type(part).__name__}."
        for field in dataclasses.fields(part):
            name, value = field.name, getattr(part, field.name)
            if name in ("min_eta", "eta_mean"):
                yield Bound(owner + name, value)
            elif name == "max_eta":
                yield Bound(owner + name, value, part.min_eta, "min_eta")
            else:
                strict = part is production or name == "momentum_scale"
                yield Bound(owner + name, value, 0.0, strict=strict)


def require(*bounds: Bound) -> Any:
    """Raise for a bound that is known to be broken; return whether the traced ones hold."""
    valid: Any = True
    for name, value, floor, floor_name, strict in bounds:
        if isinstance(value, str) or value is None or getattr(value, "shape", ()) != ():
            raise InputError(f"{name} must be one number, not {value!r}. For several, use vmap.")
        finite = (value > -math.inf) & (value < math.inf)
        holds = finite & (value > floor if strict else value >= floor)
        if isinstance(holds, jax.core.Tracer):
            valid &= holds
        elif not holds:
            # Under grad the comparison is known, but the numbers are still wrapped.
            value, floor = (float(jax.lax.stop_gradient(x * 1.0)) for x in (value, floor))
            if not finite:
                raise InputError(f"{name} is {value}, but must be a finite number.")
            limit = f"{floor_name}, {floor:.6g}" if floor_name else f"{floor:.6g}"
            relation = "above" if strict else "at least"
            raise InputError(f"{name} is {value:.6g}, but must be {relation} {limit}.")
    return valid
