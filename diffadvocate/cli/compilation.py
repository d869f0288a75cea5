"""The command line keeps compiled programs between runs. The library keeps none by itself."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax._src import compilation_cache

_read_entry = compilation_cache.get_executable_and_time


def keep_compiled_programs() -> None:
    """In the user's cache folder, unless JAX has been told of another."""
    if _folder() is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("diffadvocate"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # JAX never replaces an entry, and has no public hook for one that it cannot read.
    compilation_cache.get_executable_and_time = _read_or_discard_entry


def _folder() -> str:
    return jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]


def _read_or_discard_entry(cache_key: str, *arguments: Any, **options: Any) -> Any:
    """An entry that a kill or a full disk has cut short counts as missing, and is written anew."""
    try:
        return _read_entry(cache_key, *arguments, **options)
    except Exception:
        with suppress(OSError):
            Path(_folder(), f"{cache_key}-cache").unlink()
        return None, None
