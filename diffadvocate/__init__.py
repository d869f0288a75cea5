"""Find, and bound, the bias that can hide behind an analysis's cross-checks."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `--help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
