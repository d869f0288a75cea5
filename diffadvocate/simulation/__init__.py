"""A fast, differentiable simulation of heavy-hadron decays in a forward detector."""

from diffadvocate.simulation.catalogue import (
    DECAYS,
    angles_of,
    b_to_jpsi_k,
    b_to_jpsi_kstar,
    b_to_k_v,
    b_to_kstar_mumu,
    b_to_psi2s_k,
    named_decay,
)
from diffadvocate.simulation.detector import Detector
from diffadvocate.simulation.events import Events, Status
from diffadvocate.simulation.generate import decay_at_rest, simulate, simulate_weighted
from diffadvocate.simulation.particles import Particle, continuum, decay_from_dict, particle
from diffadvocate.simulation.production import Production, b_production
from diffadvocate.simulation.tracker.geometry import TrackCuts, Tracker
from diffadvocate.simulation.tracker.tracking import (
    NO_SMEARING,
    FittedTrack,
    fit_events,
    fit_tracks,
    track_noise,
)

__all__ = [
    "DECAYS",
    "NO_SMEARING",
    "Detector",
    "Events",
    "FittedTrack",
    "Particle",
    "Production",
    "Status",
    "TrackCuts",
    "Tracker",
    "angles_of",
    "b_production",
    "b_to_jpsi_k",
    "b_to_jpsi_kstar",
    "b_to_k_v",
    "b_to_kstar_mumu",
    "b_to_psi2s_k",
    "continuum",
    "decay_at_rest",
    "decay_from_dict",
    "fit_events",
    "fit_tracks",
    "named_decay",
    "particle",
    "simulate",
    "simulate_weighted",
    "track_noise",
]
