"""Messages between processes, through the coordination service of JAX's distributed runtime.

It is started here and not by `jax.distributed.initialize`, which would join all devices into one
backend, listen on every interface, and have to come before any other use of JAX. For that it uses
JAX's private names.
"""

import os
import socket
from contextlib import suppress

import jax
from jax._src.clusters import SlurmCluster
from jaxlib import _jax

from diffadvocate.errors import InputError

# A wait is cut into pieces this long, so that Ctrl-C is heard.
_WAIT_MILLISECONDS = 2000


def slurm_place(coordinator: str | None) -> tuple[str, int, int]:
    """The coordinator, the number of processes and this one's rank, from SLURM's variables."""
    if not SlurmCluster.is_env_present():
        inside = "SLURM_JOB_ID" in os.environ
        raise InputError(
            f"This process is no task of a SLURM {'step' if inside else 'job'}. Start it with srun."
        )
    return (
        coordinator or SlurmCluster.get_coordinator_address(None, None),
        SlurmCluster.get_process_count(),
        SlurmCluster.get_process_id(),
    )


class Mailbox:
    """Named messages that any process can leave or wait for. If one dies, JAX ends the others."""

    def __init__(self, coordinator: str, processes: int, rank: int, patience: int) -> None:
        self._processes, self._rank, self._service = processes, rank, None
        if rank == 0:
            _require_free(coordinator)
            self._service = _jax.get_distributed_runtime_service(
                coordinator, processes, heartbeat_timeout=patience
            )
        self._client = _jax.get_distributed_runtime_client(
            coordinator,
            rank,
            init_timeout=max(5 * patience, 60),
            heartbeat_timeout=patience,
            # Ctrl-C would otherwise hang in JAX's closing barrier. `close` takes its place.
            shutdown_on_destruction=False,
            use_compression=False,
        )
        self._client.connect()

    def leave(self, name: str, message: bytes) -> None:
        self._client.key_value_set_bytes(name, message)

    def wait_for(self, name: str) -> bytes:
        while True:
            try:
                return self._client.blocking_key_value_get_bytes(name, _WAIT_MILLISECONDS)
            except jax.errors.JaxRuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise

    def discard(self, name: str) -> None:
        self._client.key_value_delete(name)

    def close(self) -> None:
        """The service outlasts every client: one that still read or listened would fail."""
        if self._service is None:
            # This stops the heartbeat and the watch for errors, and leaves the connection open.
            self._client.shutdown()
            # The service may be gone before its reply to this last message arrives.
            with suppress(jax.errors.JaxRuntimeError):
                self.leave(f"gone/{self._rank}", b"gone")
            return
        for rank in range(1, self._processes):
            self.wait_for(f"gone/{rank}")
        self._client.shutdown()
        self._service.shutdown()


def _require_free(coordinator: str) -> None:
    """gRPC would share the port with another job's service, or crash."""
    host, _, port = coordinator.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
    except OSError as error:
        raise InputError(
            f"Process 0 cannot listen at {coordinator}: {error.strerror}. The coordinator must be "
            "an address of its own machine, with a free port."
        ) from error
