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

from dask.base import get_scheduler
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from bigsubspace import __version__
from bigsubspace.engine.settings import worker_timeout
from bigsubspace.errors import ClusterError

# A terminal sends Ctrl-C to the workers too, and each would print a traceback.
_LEAVE_CTRL_C_TO_THE_CLIENT = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"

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
    with LocalCluster(
        n_workers=workers or CPU_COUNT,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        preload=[_LEAVE_CTRL_C_TO_THE_CLIENT],
    ) as cluster:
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
        if not any(map(_can_work, workers.values())):
            workers = _await_workers(client)
        _check_versions(client, set(workers))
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


def _check_versions(client: Client, workers: set[str]) -> None:
    # A standard-library function, which a process without bigsubspace can still unpickle.
    probe = (pkgutil.resolve_name, "bigsubspace:__version__")
    found: dict[str, Any] = {}
    if client not in _checked:
        try:
            found["The scheduler"] = client.run_on_scheduler(*probe)
        except (AttributeError, ImportError) as error:
            found["The scheduler"] = error
    if new := workers - _checked.get(client, set()):
        answers = client.run(*probe, workers=list(new), on_error="return")
        found |= {f"Worker {address}": answer for address, answer in answers.items()}
    for process, version in found.items():
        if version != __version__ and not isinstance(version, OSError):  # OSError: it has left
            has = f"bigsubspace {version}" if isinstance(version, str) else "no bigsubspace"
            raise ClusterError(
                f"{process} has {has}, and this client has {__version__}. Install the same "
                "version on the scheduler and on every worker."
            )
    _checked[client] = workers
