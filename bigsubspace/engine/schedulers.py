"""Runs a graph on whichever Dask scheduler is active, with progress and without hanging."""

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.task_spec import Task, TaskRef
from distributed import Client, KilledWorker, wait
from distributed.comm import CommClosedError

from bigsubspace.engine.clusters import active_client, ready_workers, scheduler_lost
from bigsubspace.engine.progress import Advance, progress
from bigsubspace.engine.settings import shows_progress
from bigsubspace.errors import ClusterError

POLL_SECONDS = 0.5


def run_graph(
    name: str, graph: Mapping[Any, Any], wanted: Sequence[Any], counted: Sequence[Any]
) -> list[Any]:
    """The values of the `wanted` keys. Progress is the share of `counted` keys that are done."""
    client = active_client()
    with progress(name, len(counted)) as advance:
        if client is None:
            watched = set(counted)
            with Callback(posttask=lambda key, *_: advance(int(key in watched))):
                return list((get_scheduler() or dask.threaded.get)(graph, list(wanted)))
        try:
            return _run_on_cluster(client, graph, wanted, counted, advance)
        except KilledWorker as error:
            raise ClusterError(
                f"Workers died {error.allowed_failures + 1} times in the same {name} task, most "
                "often for lack of memory; their logs say. Give each more, or where workers are "
                "often pre-empted raise Dask's distributed.scheduler.allowed-failures."
            ) from error
        except (CancelledError, CommClosedError) as error:
            raise scheduler_lost() from error


def _run_on_cluster(
    client: Client,
    graph: Mapping[Any, Any],
    wanted: Sequence[Any],
    counted: Sequence[Any],
    advance: Advance,
) -> list[Any]:
    ready_workers(client)
    # A future would pin its partial result in memory, so progress watches empty tasks instead.
    names = [(f"progress-{id(graph):x}", str(key)) for key in counted if shows_progress()]
    ticks = {tick: Task(tick, _nothing, TaskRef(key)) for tick, key in zip(names, counted)}  # noqa: B905
    with warnings.catch_warnings():
        # Only a model makes our graphs large. It is there once, and unlike scattered data it
        # survives the loss of any worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        futures = client.get({**graph, **ticks}, [*wanted, *ticks], sync=False)
    results, pending = futures[: len(wanted)], futures[len(wanted) :]
    del futures
    try:
        while True:
            with suppress(TimeoutError):
                wait(results, timeout=POLL_SECONDS)
            finished = all(future.status == "finished" for future in results)
            # Before any result or error is believed, since a worker may have joined meanwhile.
            ready_workers(client)
            if finished:
                advance(len(pending))
                return client.gather(results)
            client.gather([future for future in results if future.status in ("error", "cancelled")])
            unfinished = [future for future in pending if not future.done()]
            advance(len(pending) - len(unfinished))
            pending = unfinished
    finally:
        for future in (*results, *pending):
            future.release()


def _nothing(value: object) -> None:
    return None
