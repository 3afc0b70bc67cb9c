"""The workers and memory that a job is planned for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import dask
from dask.base import get_scheduler
from dask.local import get_sync
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from bigsubspace.engine.runtime.checkpoints import PLANS, active_checkpoint
from bigsubspace.engine.runtime.clusters import active_client
from bigsubspace.engine.runtime.inside_tasks import current_worker
from bigsubspace.engine.runtime.settings import partition_bytes
from bigsubspace.engine.runtime.workers import ready_workers

# Short partitions cost little to redo, so a resumable job is cut as if for this many threads.
CHECKPOINT_PARTITIONS = 16


@dataclass(frozen=True)
class Resources:
    """Where a job runs. A plan depends on nothing else but the shape of the job.

    Attributes
    ----------
    workers, threads : int
        Worker processes, and the threads of each. Of unequal workers, the fewest threads.
    worker_memory, client_memory : int
        Bytes allowed to a worker and to this process. Of unequal workers, the least that any has
        for that many threads, so that what fits `threads` in `worker_memory` fits every worker.
    distributed : bool
        False where this process is the only worker.
    partition_bytes, partitions : int
        The most bytes in a partition, and how many partitions are wanted at least.
    sizes : tuple of (int, int)
        The threads and the bytes of each worker, unless the fields above say it all.
    """

    workers: int
    threads: int
    worker_memory: int
    client_memory: int
    distributed: bool = True
    partition_bytes: int = 2**29
    partitions: int = 1
    sizes: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of_workers(cls, sizes: Sequence[tuple[int, int]], client_memory: int) -> "Resources":
        """A cluster whose workers each have so many threads and bytes."""
        fewest = min(threads for threads, _ in sizes)
        return cls(
            workers=len(sizes),
            threads=fewest,
            worker_memory=min(memory * fewest // threads for threads, memory in sizes),
            client_memory=client_memory,
            partition_bytes=partition_bytes(),
            sizes=tuple(sorted(sizes)) if len(set(sizes)) > 1 else (),
        )

    @property
    def slots(self) -> int:
        """How many tasks run at once."""
        return sum(threads for threads, _ in self._each_worker)

    @property
    def thread_memory(self) -> int:
        """The least bytes that any worker has for each of its threads. Tasks are sized by this."""
        return min(memory // threads for threads, memory in self._each_worker)

    def kinds(self) -> list["Resources"]:
        """To check a plan with: for each number of threads, the smallest worker that has it."""
        smallest = dict(sorted(self._each_worker, reverse=True))
        return [replace(self.seen_by(threads), worker_memory=x) for threads, x in smallest.items()]

    def seen_by(self, threads: int) -> "Resources":
        """To count the need of a worker with so many threads. The job is still cut the same way."""
        return replace(self, threads=threads, sizes=self._each_worker)

    def with_at_least(self, worker_memory: int, client_memory: int) -> "Resources":
        """These resources, with more memory for each process that has less than this."""
        return replace(
            self,
            worker_memory=max(worker_memory, self.worker_memory),
            client_memory=max(client_memory, self.client_memory),
            sizes=tuple((threads, max(worker_memory, memory)) for threads, memory in self.sizes),
        )

    @property
    def _each_worker(self) -> tuple[tuple[int, int], ...]:
        return self.sizes or ((self.threads, self.worker_memory),) * self.workers


def local_resources() -> Resources:
    """This process's own cores and memory. In a task, those that its worker was given."""
    cores, memory = CPU_COUNT, MEMORY_LIMIT
    if worker := current_worker():
        cores, memory = worker.state.nthreads, worker.memory_manager.memory_limit or memory
    threads = 1 if get_scheduler() is get_sync else dask.config.get("num_workers", None)
    return Resources(1, threads or cores, memory, memory, False, partition_bytes())


def present_resources(local: bool = False) -> Resources:
    """Those of the active scheduler or, for data that is already in memory, of this process."""
    here = local_resources()
    client = None if local else active_client()
    if client is None:
        return here
    workers = ready_workers(client).values()
    sizes = [(worker["nthreads"], worker["memory_limit"] or MEMORY_LIMIT) for worker in workers]
    return Resources.of_workers(sizes, here.client_memory)


def planning_resources(local: bool = False) -> Resources:
    """The present resources, or those that a checkpoint's first run was planned for."""
    present = present_resources(local)
    checkpoint = active_checkpoint()
    if checkpoint is None:
        return present
    first = replace(present, partitions=CHECKPOINT_PARTITIONS)
    return checkpoint.remember(f"{PLANS}/{'memory' if local else 'storage'}", lambda: first)
