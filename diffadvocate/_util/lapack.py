"""Matrix factorisations that are safe under `vmap` on a CPU."""

from collections.abc import Callable
from typing import Any

import jax


def unbatched_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which under `vmap` takes one matrix after another on a CPU.

    jaxlib deals a batch out to XLA's threads and waits in one of them. With as many batches under
    way as there are cores, none can end.
    """
    in_turn = jax.custom_batching.sequential_vmap(lambda *arrays: function(*arrays))
    return lambda *arrays: jax.lax.platform_dependent(*arrays, cpu=in_turn, default=function)
