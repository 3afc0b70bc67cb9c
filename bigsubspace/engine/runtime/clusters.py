"""Starting and reaching `distributed` clusters."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from numbers import Integral

import dask
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT

from bigsubspace.errors import ClusterError, InputError

# Ctrl-C in a terminal and Jupyter's stop button both signal every process of the group.
_LEAVE_INTERRUPTS_TO_THE_CLIENT = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
# With less, a worker is killed for its memory as soon as it starts.
LEAST_WORKER_MEMORY = 2**27


def active_client() -> Client | None:
    """The client that Dask would compute with now, if it would use one."""
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


def start_cluster(
    workers: int | None = None, memory_limit: int | str = "auto", *, dashboard: bool = True
) -> Client:
    """Start worker processes on this machine, and run lazy work on them until they are closed.

    Everything listens on loopback only. Ctrl-C or Jupyter's stop button ends the job and leaves
    the workers running. In a script, call this under ``if __name__ == "__main__":``.

    Parameters
    ----------
    workers : int, optional
        How many processes, of one thread each. By default, one for each core.
    memory_limit : int or str, default "auto"
        Of each worker, in bytes or as text such as "4GB". By default they share the machine's
        memory equally.
    dashboard : bool, default True
        Serve Dask's dashboard. A notebook shows its link when it displays the client.

    Returns
    -------
    distributed.Client
        Now Dask's default scheduler. Closing it, or leaving its ``with`` block, ends the workers.
    """
    with ExitStack() as stack:
        client = _OwningClient(stack.enter_context(local_cluster(workers, memory_limit, dashboard)))
        client.owned = stack.pop_all()
    return client


class _OwningClient(Client):
    """A client that closes its cluster with itself."""

    owned = ExitStack()

    def close(self, *arguments: float, **keywords: float) -> None:
        with self.owned:
            super().close(*arguments, **keywords)


@contextmanager
def local_cluster(
    workers: int | None = None, memory_limit: int | str = "auto", dashboard: bool = False
) -> Iterator[LocalCluster]:
    """The cluster of `start_cluster`, without a client."""
    workers = CPU_COUNT if workers is None else workers
    if not isinstance(workers, Integral) or workers < 1:
        raise InputError(f"workers is {workers!r}. Give a whole number, 1 or more.")
    memory = _worker_bytes(MEMORY_LIMIT // workers if memory_limit == "auto" else memory_limit)
    environment = dict(os.environ)
    # After an abrupt exit, multiprocessing's tracker frees our semaphores. It need not say so.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    # Otherwise Dask gives up a killed worker for good if its nanny is slow to replace it.
    patience = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with (
        patience,
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": dashboard},
            silence_logs=logging.CRITICAL,
            preload=[
                _LEAVE_INTERRUPTS_TO_THE_CLIENT,
                *dask.config.get("distributed.worker.preload"),
            ],
        ) as cluster,
    ):
        # Starting a worker leaves its thread limits in our environment, for any child to inherit.
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        yield cluster


def _worker_bytes(memory_limit: int | str) -> int:
    """A worker's memory limit in bytes. Raises InputError unless a worker could live within it."""
    with suppress(AttributeError, ValueError):
        if (size := parse_bytes(memory_limit)) >= LEAST_WORKER_MEMORY:
            return size
    raise InputError(
        f"Each worker's memory limit would be {memory_limit!r}, which is not a size of 128MiB or "
        "more. Give one such as 4GB, or start fewer workers."
    )


def connect(address: str) -> Client:
    """A client of the scheduler at `address`. TLS and time-outs follow Dask's settings."""
    try:
        return Client(address)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise ClusterError(
            f"Cannot reach a Dask scheduler at {address}: {str(error).rstrip('.')}. Check the "
            "address, that the scheduler is running and, for tls://, the distributed.comm.tls "
            "settings."
        ) from error
