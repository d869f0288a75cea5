"""The command line keeps compiled programs between runs. The library sets nothing in JAX."""

import jax
import platformdirs


def keep_compiled_programs() -> None:
    """In the user's cache folder, unless JAX has been told of another."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("diffadvocate"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
