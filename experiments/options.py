"""The options that every experiment takes."""

import argparse
from pathlib import Path


def experiment_parser(description: str, quick: str) -> argparse.ArgumentParser:
    """`quick` says what --quick cuts down."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help=quick)
    return parser
