"""Pythia and FastJet are under the GPL, so they are optional and load on first use."""

import importlib
from types import ModuleType


def from_extra(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"Jets need {name}. In a clone of diffadvocate, install the extra: "
            "pip install --only-binary pythia8mc '.[jets]'"
        ) from error
