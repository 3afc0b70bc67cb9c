"""The workers and memory that a job is planned for."""

from dataclasses import dataclass, replace

import dask
from dask.base import get_scheduler
from dask.local import get_sync
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from bigsubspace.engine.runtime.checkpoints import PLANS, active_checkpoint
from bigsubspace.engine.runtime.clusters import active_client, ready_workers
from bigsubspace.engine.runtime.settings import partition_bytes

# Short partitions cost little to redo, so a resumable job is cut as if for this many threads.
CHECKPOINT_PARTITIONS = 16


@dataclass(frozen=True)
class Resources:
    """Where a job runs. A plan depends on nothing else but the shape of the job.

    Attributes
    ----------
    workers, threads : int
        Worker processes, and the threads of each.
    worker_memory, client_memory : int
        Bytes allowed to the smallest worker and to this process.
    distributed : bool
        False where this process is the only worker.
    partition_bytes, partitions : int
        The most bytes in a partition, and how many partitions are wanted at least.
    """

    workers: int
    threads: int
    worker_memory: int
    client_memory: int
    distributed: bool = True
    partition_bytes: int = 2**29
    partitions: int = 1

    @property
    def slots(self) -> int:
        """How many tasks run at once."""
        return self.workers * self.threads


def local_resources() -> Resources:
    """This process's own cores and memory."""
    threads = 1 if get_scheduler() is get_sync else dask.config.get("num_workers", None)
    return Resources(1, threads or CPU_COUNT, MEMORY_LIMIT, MEMORY_LIMIT, False, partition_bytes())


def present_resources(local: bool = False) -> Resources:
    """Those of the active scheduler or, for data that is already in memory, of this process."""
    client = None if local else active_client()
    if client is None:
        return local_resources()
    workers = ready_workers(client).values()
    return Resources(
        workers=len(workers),
        threads=max(worker["nthreads"] for worker in workers),
        worker_memory=min(worker["memory_limit"] or MEMORY_LIMIT for worker in workers),
        client_memory=MEMORY_LIMIT,
        partition_bytes=partition_bytes(),
    )


def planning_resources(local: bool = False) -> Resources:
    """The present resources, or those that a checkpoint's first run was planned for."""
    present = present_resources(local)
    checkpoint = active_checkpoint()
    if checkpoint is None:
        return present
    first = replace(present, partitions=CHECKPOINT_PARTITIONS)
    return checkpoint.remember(f"{PLANS}/{'memory' if local else 'storage'}", lambda: first)
