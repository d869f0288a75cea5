"""Background estimates and decorrelated models, on users' arrays and flax networks."""

import lazy_loader

# The names in __init__.pyi load on first use, so that an ABCD estimate does not wait for flax.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
