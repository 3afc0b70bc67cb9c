"""Starting, reaching and checking `distributed` clusters."""

import logging
import os
import pkgutil
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import dask
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from bigsubspace import __version__
from bigsubspace.engine.runtime.settings import worker_timeout
from bigsubspace.errors import ClusterError

# A terminal sends Ctrl-C to the workers too, and each would print a traceback.
_LEAVE_CTRL_C_TO_THE_CLIENT = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
# A standard-library function, which a process without bigsubspace can still unpickle.
_VERSION_PROBE = (pkgutil.resolve_name, "bigsubspace:__version__")

_checked: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()


def active_client() -> Client | None:
    """The client that Dask would compute with now, if it would use one."""
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


@contextmanager
def local_cluster(
    workers: int | None = None, memory_limit: int | str = "auto"
) -> Iterator[LocalCluster]:
    """One-thread worker processes on this machine, listening on loopback only."""
    environment = dict(os.environ)
    # After an abrupt exit, multiprocessing's tracker frees our semaphores. It need not say so.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    # Otherwise Dask gives up a killed worker for good if its nanny is slow to replace it.
    patience = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with (
        patience,
        LocalCluster(
            n_workers=workers or CPU_COUNT,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            preload=[_LEAVE_CTRL_C_TO_THE_CLIENT],
        ) as cluster,
    ):
        # Starting a worker leaves its thread limits in our environment, for any child to inherit.
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        yield cluster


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


def scheduler_lost() -> ClusterError:
    """The error for a job that its scheduler no longer runs."""
    return ClusterError(
        "The scheduler was lost, or cancelled the job. Run it again; with a checkpoint it resumes."
    )


def ready_workers(client: Client) -> dict[str, dict[str, Any]]:
    """What the scheduler knows of each worker, once one can work and all can run our tasks."""
    try:
        workers = _workers(client)
        if client not in _checked:
            _check_scheduler(client)
        if not any(map(_can_work, workers.values())):
            workers = _await_workers(client)
        _check_workers(client, set(workers))
    except (CancelledError, OSError) as error:
        raise scheduler_lost() from error
    return workers


def _workers(client: Client) -> dict[str, dict[str, Any]]:
    if client.status != "running":
        raise scheduler_lost()
    return client.scheduler_info(n_workers=-1)["workers"]


def _can_work(worker: dict[str, Any]) -> bool:
    """Dask pauses a worker that is short of memory. Unless a task then ends, it stays so."""
    counts = worker["metrics"].get("task_counts", {})
    return worker["status"] == "running" or bool(counts.get("executing"))


def _await_workers(client: Client) -> dict[str, dict[str, Any]]:
    deadline = time.monotonic() + worker_timeout()
    demand = client.submit(int, pure=False)  # Makes an adaptive cluster scale up from zero.
    try:
        while not any(map(_can_work, (workers := _workers(client)).values())):
            if time.monotonic() < deadline:
                time.sleep(0.1)
            elif workers:
                raise ClusterError(
                    f"Every worker has been paused for {worker_timeout():g} s, which Dask does "
                    "when their memory is nearly full. Give each more memory."
                )
            else:
                raise ClusterError(
                    f"The cluster has had no workers for {worker_timeout():g} s. Start some, or "
                    "wait longer with DASK_BIGSUBSPACE__WORKER_TIMEOUT=10m."
                )
    finally:
        demand.release()
    return workers


def _check_scheduler(client: Client) -> None:
    try:
        version = client.run_on_scheduler(*_VERSION_PROBE)
    except (AttributeError, ImportError):
        version = None
    _check_version("The scheduler", version)
    _checked[client] = set()


def _check_workers(client: Client, workers: set[str]) -> None:
    if new := workers - _checked[client]:
        answers = client.run(*_VERSION_PROBE, workers=list(new), on_error="return")
        for address, answer in answers.items():
            if not isinstance(answer, OSError):  # It has left.
                _check_version(f"Worker {address}", answer)
    _checked[client] = workers


def _check_version(process: str, version: object) -> None:
    if version != __version__:
        has = f"bigsubspace {version}" if isinstance(version, str) else "no bigsubspace"
        raise ClusterError(
            f"{process} has {has}, and this client has {__version__}. Install the same version "
            "on the scheduler and on every worker."
        )
