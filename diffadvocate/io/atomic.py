"""Atomic writes. They are defined below this layer, since the cache of jets needs them too."""

from diffadvocate.atomic import atomic_path, require_writable_folder, write_text

__all__ = ["atomic_path", "require_writable_folder", "write_text"]
