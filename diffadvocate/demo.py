"""The paper's example, simulated afresh: B⁺ → K⁺V(μμ) against J/ψ K⁺ and ψ(2S) K⁺."""

import jax
import numpy as np

from diffadvocate.physics import pt
from diffadvocate.problem.check import Check
from diffadvocate.problem.mismodellings.efficiency_map import Map
from diffadvocate.problem.observables.ratios import efficiency
from diffadvocate.problem.problem import Problem
from diffadvocate.simulation import b_to_jpsi_k, b_to_k_v, b_to_psi2s_k, simulate

SIGNAL_MASS = 1.584  # GeV, which is 0.3 m_B


def demo_problem(seed: int = 0, events: int = 100_000) -> Problem:
    """Simulate the paper's example, with this many selected `events` in each channel.

    Returns:
        A problem whose target is the signal's efficiency. The J/ψ's is checked to 3%, and the ratio
        of ψ(2S) to J/ψ to 1%. The map depends on the two muons' pT.
    """
    decays = {"signal": b_to_k_v(SIGNAL_MASS), "jpsi": b_to_jpsi_k(), "psi2s": b_to_psi2s_k()}
    channels = {}
    keys = jax.random.split(jax.random.key(seed), len(decays))
    for (name, decay), key in zip(decays.items(), keys, strict=True):
        simulated = simulate(key, decay, events)
        channels[name] = {
            "pt_plus": np.asarray(pt(simulated["mup"])),
            "pt_minus": np.asarray(pt(simulated["mum"])),
        }
    return Problem(
        channels,
        target=efficiency("signal"),
        checks=[Check(efficiency("jpsi"), 0.03), Check(efficiency("psi2s", "jpsi"), 0.01)],
        mismodelling=Map(["pt_plus", "pt_minus"], (0, 2), {"pt_plus": 0.25, "pt_minus": 0.25}),
    )
