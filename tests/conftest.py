import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

# The command line keeps compiled programs; under test it must leave the user's cache alone.
_CACHE = tempfile.TemporaryDirectory()
os.environ["JAX_COMPILATION_CACHE_DIR"] = _CACHE.name


def pytest_unconfigure():
    _CACHE.cleanup()
