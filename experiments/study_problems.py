"""The paper's study (its section 3): B+ → K+ V(μ+ μ−) at nine masses, against J/ψ and ψ(2S).

Momenta are in GeV and angles in radians.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffadvocate import Check, Map, Problem, efficiency
from diffadvocate.physics import FourVector, opening_angle, p, pt
from diffadvocate.simulation import b_to_k_v, particle, simulate

MASS_RATIOS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
"""m_V/m_B. At 0.9 the kaon has only 34 MeV to spare."""

FEATURE_SETS = {
    "pt_pt": ("pt_plus", "pt_minus"),
    "max_p_angle": ("max_p", "opening_angle"),
    "max_pt_angle": ("max_pt", "opening_angle"),
}

JPSI_TOLERANCE = 0.03
"""On the J/ψ efficiency (Eq. 19)."""
RATIO_TOLERANCE = 0.01
"""On ψ(2S) over J/ψ (Eq. 20)."""

# The paper has neither a range nor slopes for w. These are for the advocates that do.
RANGE = (0.0, 2.0)
MAX_SLOPES = {
    "pt_plus": 0.25,
    "pt_minus": 0.25,
    "max_pt": 0.25,
    "max_p": 0.01,
    "opening_angle": 5.0,
}

Columns = dict[str, np.ndarray]


class Study(NamedTuple):
    """The three channels. The signal's columns are (masses, events), the controls' (events,)."""

    signal: Columns
    jpsi: Columns
    psi2s: Columns

    def channels(self, index: int) -> dict[str, Columns]:
        """The channels by name, with the signal at one of the masses."""
        signal = {name: column[index] for name, column in self.signal.items()}
        return self._asdict() | {"signal": signal}


def simulate_study(key: Array, n: int, mass_ratios: Sequence[float] = MASS_RATIOS) -> Study:
    """`n` independent selected events at each mass and for each control, in one `vmap`."""
    controls = [particle(name).mass for name in ("J/psi(1S)", "psi(2S)")]
    masses = jnp.array([*(ratio * particle("B+").mass for ratio in mass_ratios), *controls])
    keys = jax.random.split(key, len(masses))
    events = jax.vmap(lambda key, mass: simulate(key, b_to_k_v(mass), n))(keys, masses).check()
    columns = jax.device_get(dimuon_columns(events.tracks))
    parts = slice(-2), -2, -1
    return Study(*({name: column[part] for name, column in columns.items()} for part in parts))


def paper_problem(channels: Mapping[str, Columns], features: Sequence[str]) -> Problem:
    checks = [
        Check(efficiency("jpsi"), JPSI_TOLERANCE),
        Check(efficiency("psi2s", relative_to="jpsi"), RATIO_TOLERANCE),
    ]
    assumed = Map(features, RANGE, {feature: MAX_SLOPES[feature] for feature in features})
    return Problem(channels, efficiency("signal"), checks, assumed)


def study_problems(study: Study) -> dict[tuple[str, int], Problem]:
    """The problem for each feature set and each index of a mass."""
    return {
        (name, index): paper_problem(study.channels(index), features)
        for name, features in FEATURE_SETS.items()
        for index in range(len(study.signal["max_p"]))
    }


def stack_features(columns: Mapping[str, np.ndarray], features: Sequence[str]) -> np.ndarray:
    """The named columns along a new last axis."""
    return np.stack([columns[name] for name in features], axis=-1)


@jax.jit
def dimuon_columns(tracks: Mapping[str, FourVector]) -> dict[str, Array]:
    plus, minus = tracks["mup"], tracks["mum"]
    return {
        "pt_plus": pt(plus),
        "pt_minus": pt(minus),
        "max_p": jnp.maximum(p(plus), p(minus)),
        "max_pt": jnp.maximum(pt(plus), pt(minus)),
        "min_pt": jnp.minimum(pt(plus), pt(minus)),
        "sum_pt": pt(plus) + pt(minus),
        "opening_angle": opening_angle(plus, minus),
    }
