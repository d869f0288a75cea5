"""The options that every experiment takes, and the files that it writes."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def experiment_parser(description: str, quick: str) -> argparse.ArgumentParser:
    """`quick` says what --quick cuts down."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help=quick)
    return parser


def save(folder: Path, record: Any, figures: Mapping[str, Any] | None = None) -> None:
    """Write result.json, where arrays become lists, and each figure under its name."""
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps(record, indent=1, ensure_ascii=False, default=lambda array: array.tolist())
    (folder / "result.json").write_text(text + "\n", encoding="utf-8")
    for name, figure in (figures or {}).items():
        figure.savefig(folder / f"{name}.png", dpi=100)
