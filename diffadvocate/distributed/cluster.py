"""Processes that share one job. Each runs the same script, and they meet to join their parts."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeVar

from diffadvocate._util.stored_arrays import pack, unpack
from diffadvocate.errors import ClusterError, InfeasibleError, InputError

if TYPE_CHECKING:
    from diffadvocate.distributed.coordination import Mailbox

Item = TypeVar("Item")
_END = "the end of its `with` block"
# All processes raise these at the same place, so they can be caught and the job can go on.
_SHARED_ERRORS = {kind.__name__: kind for kind in (InfeasibleError, InputError)}


class Cluster:
    """The processes of a job, as `join_cluster` gives them. `Cluster()` is this process alone.

    Attributes:
        processes (int): how many there are.
        rank (int): this one's number, from 0.
    """

    def __init__(self, processes: int = 1, rank: int = 0, mailbox: "Mailbox | None" = None) -> None:
        self.processes, self.rank = processes, rank
        self._mailbox, self._meetings, self._is_over = mailbox, 0, False
        self._is_at_own_work = False

    def __repr__(self) -> str:
        return f"Cluster(processes={self.processes}, rank={self.rank})"

    @property
    def is_leader(self) -> bool:
        """True in one process, which should be the one to write results."""
        return self.rank == 0

    @property
    def is_alone(self) -> bool:
        return self.processes == 1

    def share(self, items: Any) -> Any:
        """Return this process's part of a list, such as one of files, or of an array's rows."""
        return items[self.rank :: self.processes]

    def map(self, function: Callable[[Item], Any], points: Iterable[Item]) -> list[Any]:
        """Work out `function` of every point, dealing the points among the processes.

        Returns:
            All the answers in order, in every process. An answer may be a `Result` or a `Scenario`,
            or numbers, texts and arrays, in tuples and in dicts by name. Lists become tuples, in a
            lone process too.
        """

        def answer(point: Item) -> Any:
            # Through the wire's format even when alone, so that a script that runs here runs there.
            return unpack(pack({"answer": function(point)}, compressed=False))["answer"]

        return self.by_shares(lambda own: list(map(answer, own)), list(points))

    def by_shares(
        self, work: Callable[[Sequence[Item]], list[Any]], points: Sequence[Item]
    ) -> list[Any]:
        """As `map`, where `work` takes a whole share at once."""

        def interleaved(shares: Sequence[Any]) -> list[Any]:
            return [shares[n % self.processes][n // self.processes] for n in range(len(points))]

        what = f"a sweep of {len(points)} points"
        return list(self.combined(what, lambda: work(self.share(points)), interleaved))

    def meet(self, what: str) -> None:
        """End the job unless all processes say the same."""
        self.combined(what, lambda: None, lambda _: None)

    def combined(self, what: str, own: Callable[[], Any], merge: Callable[[Any], Any]) -> Any:
        """`merge` of the list of every process's `own()`, or the first error in any of them.

        Args:
            what: names the step. Processes that are at different steps end the job.
        """
        if self._mailbox is None:
            return merge([own()])
        if self._is_over:
            raise ClusterError("The cluster has ended. Use it only inside its `with` block.")
        if self._is_at_own_work:
            raise InputError("Split by point or by event: a point's work cannot use the cluster.")
        causes: list[Exception] = []

        def attempted(compute: Callable[[], Any]) -> bytes:
            self._is_at_own_work = True
            try:
                return pack({"what": what, "value": compute()}, compressed=False)
            except Exception as error:
                causes.append(error)
                return _failure(what, error, self.rank)
            finally:
                self._is_at_own_work = False

        def answered(parts: list[dict[str, Any]]) -> bytes:
            return _objection(parts) or attempted(lambda: merge([p["value"] for p in parts]))

        answer = unpack(self._meet(attempted(own), answered))
        if "error" not in answer:
            return answer["value"]
        self._is_over = answer["error"] not in _SHARED_ERRORS
        kind = _SHARED_ERRORS.get(answer["error"], ClusterError)
        raise kind(answer["message"]) from (causes[0] if causes else None)

    def _meet(self, message: bytes, answered: Callable[[Any], Any]) -> bytes:
        """The leader collects every message, and leaves one answer for all."""
        assert self._mailbox is not None
        self._meetings += 1
        mailbox, meeting = self._mailbox, f"meeting-{self._meetings}"
        if not self.is_leader:
            mailbox.leave(f"{meeting}/{self.rank}", message)
            return mailbox.wait_for(f"{meeting}/answer")
        others = [mailbox.wait_for(f"{meeting}/{rank}") for rank in range(1, self.processes)]
        # Whoever has come to this meeting has read the last one's answer.
        mailbox.discard(f"meeting-{self._meetings - 1}")
        try:
            answer = answered([unpack(each) for each in (message, *others)])
        except Exception as error:
            answer = _failure(_END, error, self.rank)
        mailbox.leave(f"{meeting}/answer", answer)
        return answer

    def _end(self, error: BaseException | None) -> None:
        """A last meeting, so that nobody waits for a process that has left."""
        assert self._mailbox is not None
        try:
            if self._is_over:
                return
            if error is None:
                self.meet(_END)
            else:
                self._meet(_failure(_END, error, self.rank), _objection)
        finally:
            self._is_over = True
            self._mailbox.close()


ALONE = Cluster()


def require_cluster(cluster: Cluster) -> None:
    if not isinstance(cluster, Cluster):
        raise InputError(f"cluster must be that of `with join_cluster(…) as cluster`: {cluster!r}.")


def _failure(what: str, error: BaseException, rank: int) -> bytes:
    shared = [name for name, kind in _SHARED_ERRORS.items() if isinstance(error, kind)]
    if shared and what != _END:
        return pack({"what": what, "error": shared[0], "message": f"{error} (In process {rank}.)"})
    message = f"Process {rank} stopped with {type(error).__name__}: {error}"
    return pack({"what": what, "error": "fatal", "message": message})


def _objection(parts: Sequence[dict[str, Any]]) -> bytes | None:
    failed = [part for part in parts if "error" in part]
    if fatal := [part for part in failed if part["error"] == "fatal"]:
        return pack(fatal[0])
    for rank, part in enumerate(parts):
        if part["what"] != parts[0]["what"]:
            message = (
                f"Process {rank} is at {part['what']}, but process 0 at {parts[0]['what']}. All "
                "must make the same calls on the same problem, in the same order."
            )
            return pack({"error": "fatal", "message": message})
    return pack(failed[0]) if failed else None


@contextmanager
def join_cluster(
    coordinator: str | None = None,
    processes: int | None = None,
    rank: int | None = None,
    *,
    slurm: bool = False,
    patience: int = 60,
) -> Iterator[Cluster]:
    """Meet the job's other processes. The block ends normally only if it does in all of them.

    Args:
        coordinator: "host:port", at which process 0 listens for the others.
        processes: how many there are.
        rank: this one's number, from 0.
        slurm: take those from SLURM's variables. The coordinator is then the step's first node,
            unless one is given. Tasks that share a node take its GPUs in turn, provided that JAX
            has computed nothing yet.
        patience: after so many seconds of silence from a process, JAX aborts all the others. They
            wait five times as long for each other at the start, and at least a minute.

    Yields:
        The `Cluster`, to pass to `load_analysis`, `Problem` or `sweep` inside the `with` block.
    """
    from diffadvocate.distributed.coordination import Mailbox, slurm_place
    from diffadvocate.distributed.sharing import cache_written_by_leader, take_gpu_of_slurm_task

    if slurm:
        if (processes, rank) != (None, None):
            raise InputError("SLURM states the number of processes and the rank. Leave them out.")
        coordinator, processes, rank = slurm_place(coordinator)
        take_gpu_of_slurm_task()
    if coordinator is None or processes is None or rank is None:
        raise InputError("A cluster needs a coordinator, processes and a rank, or else SLURM.")
    address = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):(\d+)", str(coordinator))
    if not (address and 0 < int(address[1]) < 2**16):
        raise InputError(f"The coordinator must be HOST:PORT, as in node1:4711, not {coordinator}.")
    if not all(isinstance(n, Integral) for n in (processes, rank)) or not 0 <= rank < processes:
        raise InputError(f"With {processes!r} processes, counted from 0, {rank!r} is no rank.")
    if not (isinstance(patience, Integral) and patience >= 1):
        raise InputError(f"patience must be a whole number of seconds, not {patience!r}.")
    if processes == 1:
        yield ALONE
        return
    cluster = Cluster(processes, rank, Mailbox(coordinator, processes, rank, patience))
    try:
        with cache_written_by_leader(rank):
            yield cluster
    except SystemExit as request:
        cluster._end(request if request.code else None)
        raise
    except Exception as error:
        cluster._end(error)
        raise
    cluster._end(None)
