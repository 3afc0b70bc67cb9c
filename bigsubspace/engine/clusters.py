"""Starting, reaching and checking `distributed` clusters."""

import logging
import os
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from dask.base import get_scheduler
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, wait

from bigsubspace import __version__
from bigsubspace.engine.settings import worker_timeout
from bigsubspace.errors import ClusterError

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
    with LocalCluster(
        n_workers=workers or CPU_COUNT,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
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
            f"Cannot reach a Dask scheduler at {address}: {error}. Check the address, that the "
            "scheduler is running and, for tls://, the distributed.comm.tls settings."
        ) from error


def ready_workers(client: Client) -> dict[str, dict[str, Any]]:
    """What the scheduler knows of each worker, once there is one and all can run our tasks."""
    while not (workers := client.scheduler_info(n_workers=-1)["workers"]):
        try:
            # Waiting on a task, not on a worker, lets an adaptive cluster scale up from zero.
            wait(client.submit(int, pure=False), timeout=worker_timeout())
        except TimeoutError:
            raise ClusterError(
                f"The cluster has had no workers for {worker_timeout():g} s. Start some, or wait "
                "longer with DASK_BIGSUBSPACE__WORKER_TIMEOUT=10m."
            ) from None
    _check_versions(client, set(workers))
    return workers


def _check_versions(client: Client, workers: set[str]) -> None:
    # A standard-library function, which a process without bigsubspace can still unpickle.
    probe = (pkgutil.resolve_name, "bigsubspace:__version__")
    found: dict[str, Any] = {}
    if client not in _checked:
        try:
            found["The scheduler"] = client.run_on_scheduler(*probe)
        except ImportError as error:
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
