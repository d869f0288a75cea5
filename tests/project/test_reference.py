"""Every public name has a docstring, and a place in the manual's reference."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = ["diffadvocate"] + [
    f"diffadvocate.{name}" for name in ("ml", "physics", "simulation", "jets", "report")
]


def public(package):
    module = importlib.import_module(package)
    named = {name: getattr(module, name) for name in module.__all__}
    return {name: each for name, each in named.items() if not inspect.ismodule(each)}


def has_docstring(package, name, value):
    if callable(value):
        # Dataclasses and named tuples make up a docstring from their fields.
        return bool(value.__doc__) and not value.__doc__.startswith(f"{name}(")
    # A constant's docstring is the string under its assignment, which only the source holds.
    assignment = re.compile(rf'^{name}\b.*\n(?:[ )\]}}].*\n)*"""', re.MULTILINE)
    files = ROOT.joinpath(*package.split(".")).rglob("*.py")
    return any(assignment.search(file.read_text()) for file in files)


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_has_a_docstring(package):
    names = public(package)
    assert names
    assert [name for name, each in names.items() if not has_docstring(package, name, each)] == []


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_is_in_the_reference(package):
    pages = "".join(page.read_text() for page in ROOT.glob("docs/reference/api/*.md"))
    shown = list(map(pkgutil.resolve_name, re.findall(r"^::: (\S+)", pages, re.MULTILINE)))
    names = public(package).items()
    assert [name for name, each in names if not any(each is other for other in shown)] == []
