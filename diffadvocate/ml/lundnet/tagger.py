"""Jet taggers that read the Lund tree."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffadvocate._util.host import on_host
from diffadvocate._util.inputs import is_traced
from diffadvocate._util.progress import Progress
from diffadvocate._util.refused_gradients import refused_gradient
from diffadvocate._util.sizes import row_by_row
from diffadvocate.errors import InputError
from diffadvocate.jets.lund_tree import COORDINATES, LundTrees, lund_trees
from diffadvocate.ml.classifiers.classifier import batch_cross_entropy, require_logits_for
from diffadvocate.ml.lundnet.edge_conv import LundNet
from diffadvocate.ml.lundnet.lund_graph import LundGraph, deal, joined, pack
from diffadvocate.ml.training.features import class_labels, class_weights
from diffadvocate.ml.training.fitting import Context, Evaluation, FitSettings, job_settings
from diffadvocate.ml.training.model import Model, Step, run_network
from diffadvocate.ml.training.trained import trains_ensembles

LUNDNET_5 = COORDINATES
"""All five coordinates of a splitting, which are the inputs of the published LundNet-5."""
LUNDNET_3 = ("ln_z", "ln_delta", "ln_kt")
"""The three coordinates that LundNet-3 sees."""
_EPOCHS, _BATCH = 30, 64
# The jets of a pack share their batches in training. Fewer would leave more padding.
_JETS_IN_PACK = 16
# Scoring rounds its sizes up coarsely, so that few of them need compiling.
_JETS_AT_ONCE, _NODE_MULTIPLE = 32, 256
_NO_GRADIENT = "A LundTagger has no gradient by the constituents: clustering them is discrete."


@flax.struct.dataclass(eq=False, repr=False)
class LundTagger(Model):
    """A `Model` that takes jets' constituents, or their `LundTrees`, in place of features.

    Attributes:
        names: the Lund coordinates that it reads.
        kt_cut: the cut that it applies to the trees.
    """

    kt_cut: float = flax.struct.field(pytree_node=False, default=0.0)

    @property
    def probe_inputs(self) -> LundGraph:
        return _probe_graph(len(self.centre))

    def packs(self, trees: LundTrees, members: np.ndarray, multiple: int) -> LundGraph:
        """Return one standardised graph for each row of jet numbers in `members`, stacked."""
        columns = _columns(trees, self.names or ())
        return pack(trees, self.standardise(columns), members, multiple)

    def _as_batch(self, features: Any) -> Any:
        # One jet is an array of (particles, coordinates), or a dict of flat columns.
        columns = features.values() if isinstance(features, Mapping) else ()
        if {getattr(each, "ndim", 0) for each in columns} == {1}:
            return {name: column[None] for name, column in features.items()}
        is_one = isinstance(features, np.ndarray | Array) and features.ndim == 2
        return features[None] if is_one and not features.dtype.names else None

    def _outputs(self, features: Any, link: Step) -> Array:
        return row_by_row(link, self._logits(features))

    def _logits(self, features: Any) -> Array:
        if is_traced(features, self):
            graph = _whole_graph(features, self.names or (), self.kt_cut)
            columns = dict(zip(self.names or (), graph.features.T, strict=True))
            inputs = jnp.where(graph.real[:, None], self.standardise(columns), 0)
            zero = refused_gradient(features, _NO_GRADIENT)
            return self.apply(graph._replace(features=inputs)) + zero
        trees = lund_trees(features, self.kt_cut)
        logits = np.zeros((len(trees) + 1, *self.output_shape), np.float32)
        if len(trees):
            members = deal(trees.counts, _JETS_AT_ONCE, np.random.default_rng(0))
            packs = self.packs(trees, members, _NODE_MULTIPLE)
            on_device = jax.device_put(self.with_fit(self.parameters, self.state))
            parts = [on_device.apply(LundGraph(*each)) for each in zip(*packs, strict=True)]
            # The jets that only fill a pack up land in the spare last row.
            logits[members] = jax.device_get(parts)
        return jnp.asarray(logits[:-1])


def _columns(trees: LundTrees, names: Sequence[str]) -> dict[str, np.ndarray]:
    return {name: trees.coordinate(name) for name in names}


def _whole_graph(jets: Any, names: Sequence[str], kt_cut: float) -> LundGraph:
    """All jets in one pack, not standardised. Traced ones are clustered on the host too."""

    def packed(jets: Any, multiple: int) -> LundGraph:
        trees = lund_trees(jets, kt_cut)
        features = np.stack(list(_columns(trees, names).values()), axis=1)
        packs = pack(trees, features, np.arange(len(trees))[None], multiple)
        return LundGraph(*(each[0] for each in packs))

    if not is_traced(jets):
        return jax.device_put(packed(jets, _NODE_MULTIPLE))
    arrays, structure = jax.tree.flatten(jax.lax.stop_gradient(jets))
    if isinstance(jets, list) or np.ndim(arrays[0]) < 2:
        raise InputError("Traced jets must be one padded array, or a dict of padded arrays.")
    count, particles = arrays[0].shape[:2]
    # A jet has fewer splittings than particles, so this is room for all.
    nodes = count * particles

    def table(*given: np.ndarray) -> np.ndarray:
        graph = packed(jax.tree.unflatten(structure, given), nodes)
        return np.column_stack([graph.features.view(np.int32), *graph[1:4]])

    rows = on_host(table, jax.ShapeDtypeStruct((nodes, len(names) + 4), np.int32), *arrays)
    features = rows[:, :-4].view(np.float32)
    return LundGraph(features, rows[:, -4], rows[:, -3:-1], rows[:, -1], jnp.ones(count, bool))


def _probe_graph(coordinates: int) -> LundGraph:
    """Jets of one, two and four splittings."""
    branches = np.array([[-1, -1], [2, -1], [-1, -1], [4, 5], [6, -1], [-1, -1], [-1, -1]])
    features = 2 * np.sin(np.arange(7 * coordinates) ** 2).reshape(7, -1)
    trees = LundTrees(features, branches, np.array([1, 2, 4]))
    return LundGraph(*(each[0] for each in pack(trees, features, np.arange(3)[None], 8)))


@dataclass(frozen=True)
class _Tagging:
    network: nn.Module

    def __call__(self, parameters: Any, batch: Any, context: Context) -> Evaluation:
        graph = joined(batch["graph"])
        logits, state = run_network(self.network, parameters, context.state, graph, context)
        jets = {name: batch[name].ravel() for name in ("labels", "weights")}
        return Evaluation(batch_cross_entropy(logits, jets), state)


@trains_ensembles
def train_lundnet(
    constituents: Any,
    labels: Any,
    weights: Any = None,
    *,
    key: Array | int | None = None,
    coordinates: Sequence[str] = LUNDNET_5,
    kt_cut: float | None = None,
    network: nn.Module | None = None,
    balance: bool = True,
    settings: FitSettings | None = None,
    progress: Progress | None = None,
    checkpoint: Path | str | None = None,
) -> LundTagger:
    """Train a tagger to tell signal jets (label 1) from background (label 0), or more classes.

    The other arguments are those of `train_classifier`.

    Args:
        constituents: in any form that `lund_trees` takes, or the trees themselves.
        weights: one for each jet, of any scale. Some may be negative.
        coordinates: those that the network sees, such as `LUNDNET_5` or `LUNDNET_3`.
        kt_cut: see `LundTrees.cut`. By default none, or the one that the given trees have.
        network: a flax linen module from a `LundGraph` to each jet's logits. By default the
            published `LundNet`.
        settings: by default 30 epochs. Batch sizes count jets, and are 64 unless given.

    Returns:
        A `LundTagger`, which is called on jets.
    """
    if kt_cut is None:
        kt_cut = constituents.kt_cut if isinstance(constituents, LundTrees) else 0.0
    trees = lund_trees(constituents, kt_cut)
    labels = class_labels(labels, len(trees))
    weights = class_weights(weights, labels, balance)
    tagger = _untrained(trees, coordinates, int(labels.max()) + 1, network, key)

    settings = job_settings(settings or FitSettings(epochs=_EPOCHS), progress, checkpoint)
    batch = settings.batch_size or _BATCH
    # A small sample gets small packs, so that the split into training and validation is fine.
    most = int(np.clip(len(trees) // 64, 1, _JETS_IN_PACK))
    packs_in_batch = -(-batch // most)
    per_pack = batch // packs_in_batch
    members = deal(trees.counts, per_pack, np.random.default_rng(0))
    weights = np.where(members < 0, 0, weights[members]) * members.size / len(trees)
    events = {
        "graph": tagger.packs(trees, members, 8),
        "labels": labels[members],
        "weights": weights.astype(np.float32),
    }
    settings = dataclasses.replace(
        settings,
        batch_size=packs_in_batch,
        # By default pack by pack, which bounds the memory and leaves no remainder out.
        validation_batch=max((settings.validation_batch or 0) // per_pack, 1),
    )
    loss, strata = _Tagging(tagger.network), events["labels"].mean(axis=1)
    return tagger.trained_on(loss, events, key=key, settings=settings, strata=strata)


def _untrained(
    trees: LundTrees, names: Sequence[str], classes: int, network: nn.Module | None, key: Any
) -> LundTagger:
    if isinstance(names, str) or not len(names):
        raise InputError(f"coordinates must be a list of names from {COORDINATES}, not {names!r}.")
    if not trees.counts.any():
        raise InputError("No jet has a splitting. Lower kt_cut, or check the constituents.")
    columns = _columns(trees, names)
    network = LundNet(outputs=1 if classes == 2 else classes) if network is None else network
    probe = _probe_graph(len(columns))
    tagger = LundTagger.create(columns, network, key=key, inputs=probe)
    rows = jax.eval_shape(tagger.apply, probe).shape[:1]
    if rows != probe.real_jets.shape:
        raise InputError("The network must give one row for each jet. Pool with graph.mean(…).")
    require_logits_for(classes, tagger)
    return dataclasses.replace(tagger, kt_cut=trees.kt_cut)
