"""The limit as a function that works under `jit`, `vmap` and `grad`."""
