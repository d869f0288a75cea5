"""Trained models as one file of plain arrays and JSON. Nothing in the file is ever executed."""

import dataclasses
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from diffadvocate._util.atomic import atomic_path
from diffadvocate._util.overwriting import destination
from diffadvocate._util.stored_arrays import OUTLINE, pack, unpack
from diffadvocate._util.tags import class_of, tag_of
from diffadvocate.errors import InputError
from diffadvocate.io.events.opening import format_of
from diffadvocate.ml.training.model import Model, initial_variables
from diffadvocate.nn.networks import softplus

FORMAT = 2
_ACTIVATIONS = {
    "fast_softplus": softplus,
    **{
        name: getattr(jax.nn, name)
        for name in ("elu", "gelu", "leaky_relu", "relu", "selu", "sigmoid", "silu", "softplus")
    },
    "tanh": jax.nn.tanh,
}
# Loose enough for another device's rounding, TF32 included.
_AGREEMENT = 0.01


def save_model(model: Any, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Save a trained model or agent, or a tuple or dict of them, as one NPZ file.

    The package's own networks are stored whole. Of a network of yours only the variables are, since
    a file never holds code. An earlier model at `path` is replaced, but an event file only with
    `overwrite`.
    """
    if not overwrite and _holds_events(destination(path)):
        raise InputError(
            f"{path} is an event file, which would be lost. Name another, or pass overwrite=True."
        )
    content = pack({"format": FORMAT, "model": _plain(model, [])})
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def _holds_events(path: Path) -> bool:
    try:
        kind = format_of(path)
    except InputError:
        return False
    # Models and events can both be NPZ files, and only a model has an outline.
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return f"{OUTLINE}.npy" not in archive.namelist()
    return kind != "NPZ" and os.path.isfile(path) and path.stat().st_size > 0


def load_model(
    path: str | os.PathLike[str], network: nn.Module | Sequence[nn.Module] | None = None
) -> Any:
    """Load a file that `save_model` wrote. No code from the file is run.

    Args:
        path: the file.
        network: your own network, if the model has one, or a list if it has several different ones.
            It must have the stored shapes and reproduce a few stored outputs.

    Returns:
        The object that was saved.
    """
    networks = list(network) if isinstance(network, Sequence) else [network] if network else []
    try:
        content = unpack(Path(path).read_bytes())
        if content["format"] not in range(1, FORMAT + 1):
            raise InputError(
                f"it has format {content['format']} and this version reads up to {FORMAT}. "
                "Upgrade diffadvocate."
            )
        return _built(content["model"], networks)
    except InputError as error:
        raise InputError(f"Cannot load {path}: {error}") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (
        *(ValueError, LookupError, TypeError, AttributeError, ImportError, EOFError),
        *(zipfile.BadZipFile, zlib.error),
    ) as error:
        raise InputError(f"{path} is damaged, or was not written by save_model.") from error


def _field_names(kind: type[Any]) -> Sequence[str]:
    if not dataclasses.is_dataclass(kind):
        return kind._fields
    skipped = "parent" if issubclass(kind, nn.Module) else None
    stored = (each for each in dataclasses.fields(kind) if each.metadata.get("stored", True))
    return [each.name for each in stored if each.init and each.name != skipped]


def _plain(node: Any, own: list[nn.Module]) -> Any:
    """Arrays and numbers as they are, and all else as (tag, content…). `own` gathers networks."""
    if isinstance(node, np.ndarray | np.generic | jax.Array) and node.dtype.kind in "biuf":
        return np.asarray(node)
    if isinstance(node, float):
        return ("float", node)
    if node is None or isinstance(node, int | str):
        return node
    if isinstance(node, nn.Module):
        try:
            return _plain_instance(node, own)
        except InputError:
            if node not in own:
                own.append(node)
            return ("network", own.index(node), type(node).__name__)
    if isinstance(node, Mapping):
        return ("dict", [(_plain(key, own), _plain(item, own)) for key, item in node.items()])
    if type(node) in (tuple, list):
        return (type(node).__name__, [_plain(item, own) for item in node])
    for name, activation in _ACTIVATIONS.items():
        if node is activation:
            return ("activation", name)
    return _plain_instance(node, own)


def _plain_instance(node: Any, own: list[nn.Module]) -> Any:
    kind, tag = type(node), tag_of(node)
    if tag is None:
        raise InputError(
            f"Cannot save a {kind.__name__}. Give a trained object of diffadvocate.ml, "
            "or a tuple or dict of them."
        )
    fields = {name: _plain(getattr(node, name), own) for name in _field_names(kind)}
    probe = _probe(node) if _has_own_network(node, fields) else None
    return ("instance", tag, fields, probe)


def _has_own_network(node: Any, fields: dict[str, Any]) -> bool:
    return isinstance(node, Model) and _holds_own_network(fields["network"])


def _holds_own_network(plain: Any) -> bool:
    """An autoencoder of the package can have a user's encoder or decoder inside."""
    tag = plain[0] if isinstance(plain, tuple) else None
    return tag == "network" or (
        tag == "instance" and any(map(_holds_own_network, plain[2].values()))
    )


def _built(node: Any, own: list[nn.Module]) -> Any:
    match node:
        case np.ndarray():
            return node  # Newer NumPy arrays would match the sequence patterns below.
        case ("float", value):
            return float(value)
        case ("tuple", items):
            return tuple(_built(item, own) for item in items)
        case ("list", items):
            return [_built(item, own) for item in items]
        case ("dict", pairs):
            return {_built(key, own): _built(item, own) for key, item in pairs}
        case ("activation", name):
            return _ACTIVATIONS[name]
        case ("network", index, name):
            if index >= len(own) or not isinstance(own[index], nn.Module):
                how = f"as entry {index} of the list `network`" if index else f"network={name}(…)"
                raise InputError(f"it was trained with your own network. Pass that, {how}.")
            return own[index]
        # Format 1 has a module before each name, and those names became the tags.
        case ("instance", *_, tag, fields, probe):
            built = class_of(tag)(**{field: _built(item, own) for field, item in fields.items()})
            if probe is not None:
                _require_same_network(built, probe)
            return built
    return node


def _probe(model: Model) -> np.ndarray:
    """The logits of a few fixed events."""
    return np.asarray(model.apply(model.probe_inputs))


def _require_same_network(model: Model, probe: np.ndarray) -> None:
    fresh = initial_variables.eval_shape(model.network, jax.random.key(0), model.probe_inputs)
    stored, given = (
        {jax.tree_util.keystr(path): leaf.shape for path, leaf in jax.tree.leaves_with_path(tree)}
        for tree in (model.variables, dict(fresh))
    )
    for name in stored | given:
        if stored.get(name) != given.get(name):
            raise InputError(
                f"the network is not the one that was trained: {name} has shape "
                f"{stored.get(name)} in the file and {given.get(name)} in the network. If "
                "yours is part of one of the package's, as an encoder is, pass that part alone."
            )
    if not np.abs(_probe(model) - probe).max() <= _AGREEMENT * np.abs(probe).max():
        raise InputError(
            "the network has the stored shapes but gives other outputs than when it was saved. "
            "Has an activation or another setting changed?"
        )
