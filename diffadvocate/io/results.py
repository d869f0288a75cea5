"""Saved results: result.json for people and scripts, and an NPZ file of maps and proofs."""

import dataclasses
import hashlib
import importlib.metadata
import json
import math
import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from diffadvocate._util.atomic import atomic_path, sole_writer, write_text
from diffadvocate._util.stored_arrays import pack, unpack
from diffadvocate.advocate.proof.format_1 import GridProof
from diffadvocate.advocate.proof.proof import Proof
from diffadvocate.advocate.result import DIRECTIONS, ESTIMATED_LIMIT, Outcome, Result, Side, Target
from diffadvocate.errors import InputError
from diffadvocate.io.events.versions import FileVersions
from diffadvocate.io.intervals import (
    agreement_from,
    interval_from,
    interval_record,
    variations_from,
)

if TYPE_CHECKING:
    from diffadvocate.advocate.advice.advisor import Advice
    from diffadvocate.advocate.advice.scenarios import Scenario, Sensitivity

FORMAT = 2
RESULT_FILE = "result.json"
REPORT_FILE = "report.html"
PICTURE_FILE = "demo.png"
_FIGURES = ("found", "found_error", "limit", "limit_error", "linearised", "linearised_error")
_LIBRARIES = ("diffadvocate", "jax", "jaxlib", "numpy", "scipy", "optax", "flax")


def result_record(result: Result) -> dict[str, Any]:
    """The result as result.json holds it."""
    sides = {direction: result.sides.get(direction) for direction in DIRECTIONS}
    agreement, variations = result.agreement, result.variations
    record: dict[Any, Any] = {
        "format": FORMAT,
        "headline": result.headline,
        "target": dataclasses.asdict(result.target),
        "interval": interval_record(result.interval),
        **{direction: side and _side_record(side) for direction, side in sides.items()},
        "agreement": agreement and dataclasses.asdict(agreement),
        "method": result.method,
        "assumptions": list(result.assumptions),
        "notes": list(result.notes),
        "mismodelled": list(result.mismodelled),
    }
    if result.bins:
        record["bins"] = [{"name": b.target.name, **result_record(b)} for b in result.bins]
        record["variations"] = variations and vars(variations) | {
            "correlation": variations.correlation
        }
    return record


def _side_record(side: Side) -> dict[str, Any]:
    proof = side.proof
    return {
        **{figure: getattr(side, figure) for figure in _FIGURES},
        "slack": side.slack,
        "proof": proof
        and {
            k: v
            for k, v in vars(proof).items()
            if k not in (_stored_part(proof), "problem", "stand_ins")
        },
        "checks": list(map(_outcome_record, side.checks)),
        "spectators": list(map(_outcome_record, side.spectators)),
        "notes": side.notes,
    }


def _outcome_record(outcome: Outcome) -> dict[str, Any]:
    """Only a statistical check says which kind it is."""
    return {k: v for k, v in vars(outcome).items() if k != "is_statistical" or v}


def _stored_part(proof: Proof | GridProof) -> str:
    """The field that goes among the arrays."""
    return "certificate" if isinstance(proof, Proof) else "bounds"


def scenario_record(scenario: "Scenario") -> dict[str, Any]:
    """`down` and `up` are limits; any weaker figure goes under its own key."""
    ends = {"down": scenario.down, "up": scenario.up}
    if scenario.kind == "limit":
        return {"name": scenario.name, **ends, "interval": interval_record(scenario.interval)}
    return {"name": scenario.name, "down": None, "up": None, scenario.kind: ends}


def advice_record(advice: "Advice") -> dict[str, Any]:
    return {
        "advice": list(map(scenario_record, advice.ranking)),
        "advice_baseline": scenario_record(advice.current),
        "advice_together": list(map(scenario_record, advice.together)),
        "further_features": list(map(scenario_record, advice.features)),
        "advice_most_useful": advice.most_useful,
        "advice_notes": advice.notes,
    }


def sensitivity_record(scans: "Sensitivity") -> dict[str, Any]:
    record = {
        name: [{"factor": factor, **scenario_record(each)} for factor, each in scan.items()]
        for name, scan in (("slope", scans.slope), ("tolerance", scans.tolerance))
    }
    return {"sensitivity": {**record, "coarse": scans.coarse}}


def _plain(node: Any) -> Any:
    """As strict JSON, which has no infinity: null stands for it."""
    if isinstance(node, np.ndarray | np.generic | jax.Array):
        node = node.tolist()
    if isinstance(node, Mapping):
        return {str(key): _plain(item) for key, item in node.items()}
    if isinstance(node, list | tuple):
        return list(map(_plain, node))
    return None if isinstance(node, float) and not math.isfinite(node) else node


def save_result(
    result: Result,
    folder: str | os.PathLike[str],
    extras: Mapping[str, Any] | None = None,
    report: str | None = None,
    *,
    picture: bytes | None = None,
) -> Path:
    """Save a result, with its worst cases and its proofs, into a folder.

    Saves into one folder take turns. Wherever one is interrupted, the folder holds a whole result.
    An earlier report or picture is removed, even if no new one is given.

    Args:
        result: what `bound` returned.
        folder: where result.json and its file of arrays are written.
        extras: further keys for result.json, such as the provenance.
        report: the text of report.html.
        picture: the content of demo.png.

    Returns:
        The path of result.json.
    """
    folder = Path(folder)
    arrays = pack(_arrays(result))
    name = _arrays_name(arrays)
    versions = {library: importlib.metadata.version(library) for library in _LIBRARIES}
    record = {**result_record(result), **(extras or {}), "versions": versions, "arrays": name}
    text = json.dumps(_plain(record), indent=1, ensure_ascii=False)
    views = {REPORT_FILE: None if report is None else report.encode(), PICTURE_FILE: picture}
    with sole_writer(folder):
        outdated = None
        with suppress(InputError):
            outdated = read_record(folder).get("arrays")
        # Named after its content, so it does not disturb the earlier result.
        with atomic_path(folder / name) as temporary:
            temporary.write_bytes(arrays)
        _replace_record(folder, text + "\n", views)
        for old in folder.glob("arrays-*.npz"):
            if old.name == outdated != name:
                old.unlink()
    return folder / RESULT_FILE


def _arrays(result: Result, prefix: str = "") -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for direction, side in result.sides.items():
        parts = {"w": side.w, "history": side.history}
        if side.proof:
            parts[_stored_part(side.proof)] = getattr(side.proof, _stored_part(side.proof))
        if stand_ins := getattr(side.proof, "stand_ins", None):
            parts["stand_ins"] = stand_ins
        tree |= {f"{prefix}{direction}/{name}": part for name, part in parts.items()}
    for number, each in enumerate(result.bins):
        tree |= _arrays(each, f"bins/{number}/")
    return tree


def _replace_record(folder: Path, text: str, views: Mapping[str, bytes | None]) -> None:
    """The earlier report and picture go before result.json changes, and the new ones come after."""
    with ExitStack() as staged:
        for name, content in views.items():
            if content is not None:
                staged.enter_context(atomic_path(folder / name)).write_bytes(content)
        for name in views:
            (folder / name).unlink(missing_ok=True)
        write_text(folder / RESULT_FILE, text)


def _arrays_name(content: bytes) -> str:
    return f"arrays-{hashlib.sha256(content).hexdigest()[:16]}.npz"


def json_path(path: str | os.PathLike[str]) -> Path:
    return Path(path) / RESULT_FILE if os.path.isdir(path) else Path(path)


def read_record(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The content of a result.json, given it or its folder."""
    path = json_path(path)
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is damaged, or is no result: {error}.") from error
    if not isinstance(record, dict) or "format" not in record:
        raise InputError(f"{path} is no result of diffadvocate: it has no format number.")
    if record["format"] not in range(1, FORMAT + 1):
        raise InputError(f"{path} has format {record['format']}. Upgrade diffadvocate to read it.")
    return record


def load_result(path: str | os.PathLike[str]) -> Result:
    """Return a saved result with its worst cases and proofs, given result.json or its folder."""
    return load_with_record(path)[0]


def load_with_record(path: str | os.PathLike[str]) -> tuple[Result, dict[str, Any]]:
    """A result and its result.json, from one run even while another is being saved."""
    path = json_path(path)
    while True:
        # Readers take no lock, since they may have no right to write in the folder.
        version = FileVersions([path])
        record = read_record(path)
        try:
            return _result(record, path), record
        except InputError:
            # Time stamps can be coarse, and a later save can restore the same record.
            if not version.changed() and read_record(path) == record:
                raise


def _result(record: dict[str, Any], path: Path) -> Result:
    try:
        file = path.with_name(record["arrays"])
        content = file.read_bytes()
        if _arrays_name(content) != file.name:
            raise InputError(f"{file.name} is damaged")
        result = _assembled(record, unpack(content))
    except OSError as error:
        raise InputError(f"{path} needs {record['arrays']} beside it: {error.strerror}.") from error
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"Cannot load {path}: {cause}.") from error
    if result.has_estimated_limit and ESTIMATED_LIMIT not in result.notes:
        return dataclasses.replace(result, notes=(ESTIMATED_LIMIT, *result.notes))
    return result


def _assembled(record: dict[str, Any], stored: dict[str, Any], prefix: str = "") -> Result:
    down, up = (record[d] and _side(record[d], prefix + d, stored) for d in DIRECTIONS)
    bins = enumerate(record.get("bins", ()))
    return Result(
        Target(**record["target"]),
        down,
        up,
        record["method"],
        tuple(record["assumptions"]),
        tuple(record["notes"]),
        tuple(record.get("mismodelled", ())),
        interval_from(record.get("interval")),
        agreement_from(record.get("agreement")),
        tuple(_assembled(each, stored, f"bins/{number}/") for number, each in bins),
        variations_from(record.get("variations")),
    )


def _side(record: dict[str, Any], direction: str, stored: dict[str, Any]) -> Side:
    proof = record["proof"]
    if proof is not None:
        ladder = tuple(proof["knots"]), tuple(proof["optima"])
        if "margin" in proof:
            bounds = stored[f"{direction}/bounds"], proof["joined_as"]
            proof = GridProof(proof["proved"], proof["margin"], *ladder, *bounds)
        else:
            certificate, held = stored[f"{direction}/certificate"], f"{direction}/stand_ins"
            proof = Proof(
                proof["proved"], proof["attained"], certificate, *ladder, None, stored.get(held)
            )
    figures = {figure: record[figure] for figure in _FIGURES}
    for figure in _FIGURES[::2]:
        if figures[figure] is not None and figures[f"{figure}_error"] is None:
            figures[f"{figure}_error"] = math.inf
    return Side(
        **figures,
        w=stored[f"{direction}/w"],
        checks=tuple(map(_outcome, record["checks"])),
        spectators=tuple(map(_outcome, record["spectators"])),
        proof=proof,
        history=stored[f"{direction}/history"],
        notes=tuple(record["notes"]),
    )


def _outcome(record: dict[str, Any]) -> Outcome:
    def numbers(key: str, null: float = np.nan) -> np.ndarray:
        return np.array([null if value is None else value for value in record[key]], float)

    return Outcome(
        record["name"],
        tuple(record["labels"]),
        record["relative"],
        nominal=numbers("nominal"),
        shift=numbers("shift"),
        error=numbers("error"),
        low=numbers("low", -np.inf),
        high=numbers("high", np.inf),
        price=None if record["price"] is None else numbers("price"),
        is_statistical=record.get("is_statistical", False),
    )
