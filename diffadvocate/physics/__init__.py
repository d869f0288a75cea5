"""Four-vectors and the quantities made from them."""

from diffadvocate.physics.vectors import (
    FourVector,
    boost,
    breakup_momentum,
    eta,
    invariant_mass,
    opening_angle,
    p,
    phi,
    pt,
)

__all__ = [
    "FourVector",
    "boost",
    "breakup_momentum",
    "eta",
    "invariant_mass",
    "opening_angle",
    "p",
    "phi",
    "pt",
]
