"""Options that several commands share, each defined once, and the printing of their answers."""

import json
import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, reduce, wraps
from typing import Any

import click

from bigsubspace.errors import escape_controls

Command = Callable[..., None]

SUBSPACES = ("pca", "lda")
CLASSIFIERS = ("centroid", "knn", "qda", "rda", "linear", "logistic", "svm")
# From so many bytes of pixels or files, worker processes repay the seconds that they take to start.
LARGE_BYTES, MANY_FILES = 2**32, 20_000


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator."""
    return partial(reduce, lambda command, option: option(command), options[::-1])


def _note_json(context: click.Context, parameter: click.Parameter, wanted: bool) -> bool:
    context.meta["json"] = wanted
    return wanted


json_option = click.option(
    "--json", "as_json", is_flag=True, callback=_note_json, help="Print one JSON object."
)
force_option = click.option("--force", is_flag=True, help="Replace an earlier output.")
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Print the plan, and read no pixel and write nothing."
)


def emit(document: dict[str, Any], text: str, as_json: bool) -> None:
    """Print a command's answer: the text for people, or the document as strict JSON."""
    if as_json:
        finite = json.loads(json.dumps(document, default=str), parse_constant=lambda name: None)
        click.echo(json.dumps(finite, indent=2))
    else:
        click.echo(escape_controls(text))


def cluster_options(command: Command) -> Command:
    """Add the options that say where a command runs, and run it there."""

    @click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
    @click.option(
        "--workers",
        type=click.IntRange(1),
        metavar="N",
        help="Start so many worker processes here.",
    )
    @click.option(
        "--memory-limit",
        metavar="SIZE",
        help="Of each worker started, such as 4GB.",
    )
    @click.option(
        "--checkpoint", metavar="DIR", help="Keep finished work here, and resume from it."
    )
    @wraps(command)
    def run(
        scheduler: str | None,
        workers: int | None,
        memory_limit: str | None,
        checkpoint: str | None,
        **arguments: Any,
    ) -> None:
        if scheduler and (workers or memory_limit):
            raise click.UsageError(
                "--workers and --memory-limit start workers on this machine, so they do not go "
                "with --scheduler."
            )
        _import_dask_array()
        import dask

        from bigsubspace.engine.runtime import checkpoints, clusters

        with ExitStack() as stack:
            click.get_current_context().meta["stack"] = stack
            if dask.config.get("bigsubspace.progress", None) is None:
                stack.enter_context(dask.config.set({"bigsubspace.progress": True}))
            if checkpoint and not arguments.get("dry_run"):
                stack.enter_context(checkpoints.checkpoint(checkpoint))
            if scheduler:
                # It logs tracebacks for a lost scheduler, which our own message covers.
                log = logging.getLogger("distributed.client")
                stack.callback(log.setLevel, log.level)
                log.setLevel(logging.CRITICAL)
                stack.enter_context(clusters.connect(scheduler))
            elif workers or memory_limit:
                _start_workers(workers, memory_limit)
            command(**arguments)

    return run


def _import_dask_array() -> None:
    """Without the package `sparse`, which it would load with all of Numba, and no command needs."""
    hidden = "sparse" not in sys.modules
    if hidden:
        sys.modules["sparse"] = None  # type: ignore[assignment]  # So that importing it fails.
    import dask.array  # noqa: F401

    if hidden:
        del sys.modules["sparse"]


def use_processes_if(is_large: bool) -> None:
    """Move a large job from threads to one worker process a core, unless it has a cluster."""
    from bigsubspace.engine.runtime.clusters import active_client

    if is_large and active_client() is None:
        _start_workers(None, None)


def _start_workers(workers: int | None, memory_limit: str | None) -> None:
    from bigsubspace.engine.runtime.clusters import start_cluster

    stack = click.get_current_context().meta["stack"]
    stack.enter_context(start_cluster(workers, memory_limit or "auto", dashboard=False))
