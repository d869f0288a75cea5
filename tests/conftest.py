import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

# Tests run side by side, and BLAS's threads would fight over the cores.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

# Several processes share a GPU, where the first would otherwise reserve most of it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# The command line keeps compiled programs; under test it must leave the user's cache alone.
_CACHE = tempfile.TemporaryDirectory()
os.environ["JAX_COMPILATION_CACHE_DIR"] = _CACHE.name


def pytest_unconfigure():
    _CACHE.cleanup()
