"""The samples of the P5′ studies, and the paper's two cases on them."""

import jax
import numpy as np

import diffadvocate as da
from diffadvocate.physics import JPSI_KSTAR, SM_4_TO_6, fit_acceptance, model_weights, pt
from diffadvocate.simulation import angles_of

# P5′ in 4 < q² < 6 GeV²: flavio 2.7.1's Standard Model, and LHCb's value (arXiv:2003.04831).
STANDARD_MODEL, MEASURED, ERROR = -0.758, -0.439, 0.117
GAP = MEASURED - STANDARD_MODEL
JPSI_ERROR = 0.0015
ALL_OBSERVABLES = ("FL", "S3", "S4", "P5p", "AFB", "S7", "S8", "S9")
PT_SCALE = 5.0
BOUNDS = (-3.0, 3.0)
# Every decay is a B0's, so the μ+ has the kaon's charge.
TRACKS = {"pt_same": "mup", "pt_opposite": "mum", "pt_kaon": "K", "pt_pion": "pi"}
BATCH = 1_000_000


def angular_channel(key, decay, model, events, further=lambda tracks: {}):
    """Selected isotropic decays, with weights that hold the model and 1/acceptance."""
    parts, acceptance = [], None
    for key_of_batch in jax.random.split(key, -(-events // BATCH)):
        tracks = da.simulate(key_of_batch, decay, min(events, BATCH))
        angles = angles_of(tracks)
        acceptance = acceptance or fit_acceptance(angles)
        momenta = {column: pt(tracks[label]) for column, label in TRACKS.items()}
        weights = model_weights(model, angles) * acceptance.weights(angles)
        parts.append({**angles._asdict(), **momenta, **further(tracks), "u": weights})
    columns = {name: np.concatenate([part[name] for part in parts])[:events] for name in parts[0]}
    return da.Channel(columns, weights="u")


def samples(seed=0, signal=1_000_000, jpsi=10_000_000, **options):
    """B0 → K*0 μμ in 4 < q² < 6 GeV² and, unless `jpsi` is 0, B0 → J/ψ K*0."""
    first, second = jax.random.split(jax.random.key(seed))
    rare = da.b_to_kstar_mumu(q2=(4, 6))
    channels = {"signal": angular_channel(first, rare, SM_4_TO_6, signal, **options)}
    if jpsi:
        resonant = da.b_to_jpsi_kstar()
        channels["jpsi"] = angular_channel(second, resonant, JPSI_KSTAR, jpsi, **options)
    return channels


def paper_case(channels, with_jpsi, pt_scale=PT_SCALE):
    """Eq. 29 or, with the J/ψ, Eq. 30. Each term takes the shift from w = 1."""
    count = 1 + with_jpsi
    return da.linear_muons(
        channels,
        [da.observable(name, "P5p") for name in ("signal", "jpsi")[:count]],
        measured=[MEASURED, 0.0][:count],
        error=[ERROR, JPSI_ERROR][:count],
        expected=[STANDARD_MODEL, 0.0][:count],
        pt_scale=pt_scale,
        bounds=[BOUNDS, BOUNDS],
    )
