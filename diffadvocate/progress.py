"""How long jobs tell their caller where they are."""

from collections.abc import Callable

Progress = Callable[[str, int, int], object]
"""Called with a label, the work done and the work in all."""
