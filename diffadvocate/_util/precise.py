"""The matrix product at full precision, which on GPUs and TPUs is not the default."""

from functools import partial

import jax.numpy as jnp

dot = partial(jnp.matmul, precision="highest")
