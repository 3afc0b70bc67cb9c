"""One function over many items: as a list, joined by a tree, or as part of a lazy graph."""

import operator
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import compress
from typing import Any, TypeVar

import dask
from dask.core import flatten
from dask.task_spec import DataNode, Task, TaskRef

from bigsubspace.engine.runtime.checkpoints import Checkpoint, active_checkpoint, job_key
from bigsubspace.engine.runtime.fingerprints import fingerprint
from bigsubspace.engine.runtime.progress import progress
from bigsubspace.engine.runtime.resources import local_resources
from bigsubspace.engine.runtime.schedulers import run_graph
from bigsubspace.engine.runtime.threads import task_settings

T = TypeVar("T")
R = TypeVar("R")


def merge(left: Any, right: Any, add: Callable[[Any, Any], Any] = operator.add) -> Any:
    """Add two partial results, item by item in lists. None is nothing."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, list):
        return [merge(one, other, add) for one, other in zip(left, right, strict=True)]
    return add(left, right)


def join_in_tree(items: Iterable[T], join: Callable[[T, T], T]) -> T:
    """Join neighbours pairwise as they arrive, so that about log2(n) results are alive at once."""
    stack: list[T] = []
    for count, item in enumerate(items, start=1):
        stack.append(item)
        while count % 2 == 0:
            stack[-2:] = [join(*stack[-2:])]
            count //= 2
    while len(stack) > 1:
        stack[-2:] = [join(*stack[-2:])]
    return stack[0]


@dataclass(frozen=True)
class Tasks:
    """A function to call once for each item.

    Attributes
    ----------
    name : str
        What the dashboard and the progress bar call each task.
    function : callable
        Called as ``function(item, *inputs)``. It enters the graph once, with any model it holds.
    items : sequence
    identify : callable, optional
        Gives the identity of the data behind the items, when a checkpoint asks. Without it
        nothing is kept.
    inputs, graph
        For each item the keys of the blocks that it needs, and the graph that makes them.
    local : bool
        Run in this process, with no graph.
    """

    name: str
    function: Callable[..., Any]
    items: Sequence[Any]
    identify: Callable[[], str | None] | None = None
    inputs: Sequence[Sequence[Any]] = ()
    graph: Mapping[Any, Any] = field(default_factory=dict)
    local: bool = False

    def gather(self) -> list[Any]:
        """Each item's result, in order."""
        if self.local:
            return list(self._run_here())
        graph, keys = self.as_graph()
        return run_graph(self.name, graph, keys, keys)

    def in_turn(self) -> Iterator[Any]:
        """Each item's result, in order. Local ones are made only a few ahead of their use."""
        return self._run_here() if self.local else iter(self.gather())

    def reduce(self) -> Any:
        """The `merge` of all results, in an order that does not depend on the scheduler."""
        return self._remembered_whole(self._reduce)

    def as_graph(self) -> tuple[dict[Any, Any], list[Any]]:
        """A graph, and the keys ``(name, index)`` of the results in it."""
        token = uuid.uuid4().hex
        shared = f"model-{token}"
        graph = {**self.graph, shared: DataNode(shared, self._call)}
        keys = [(f"{self.name}-{token}", index) for index in range(len(self.items))]
        finished = self._finished() if any(self.inputs) else {}
        for key, item in zip(keys, self.items, strict=True):
            if key[1] in finished:
                graph[key] = Task(key, finished[key[1]])
                continue
            blocks = map(TaskRef, self.inputs[key[1]] if self.inputs else ())
            graph[key] = Task(key, _apply, TaskRef(shared), DataNode(None, item), *blocks)
        return graph, keys

    def reduce_then(
        self, name: str, function: Callable[[Any, T], R], items: Sequence[T]
    ) -> list[R]:
        """``function(total, item)`` for each item, as tasks. The total stays on the cluster."""

        def run() -> list[R]:
            graph, keys, root = self._tree()
            wanted = [(f"{name}-{keys[0][0]}", index) for index in range(len(items))]
            for key, item in zip(wanted, items, strict=True):
                graph[key] = Task(
                    key, _apply, DataNode(None, function), TaskRef(root), DataNode(None, item)
                )
            return run_graph(self.name, graph, wanted, keys, spread=True)

        return self._remembered_whole(run, name, function, items)

    def _remembered_whole(self, run: Callable[[], T], *settings: object) -> T:
        """Under a checkpoint, the outcome is kept in place of the items' results."""
        if self._kept is None:
            return run()
        checkpoint, folder = self._kept
        outcome = checkpoint.remember(f"{job_key(self.name, folder, *settings)}.total", run)
        checkpoint.forget(folder)
        return outcome

    def _reduce(self) -> Any:
        if self.local:  # No task is ever run again here, so a partial result may be added to.
            return join_in_tree(self._run_here(), partial(merge, add=operator.iadd))
        graph, keys, root = self._tree()
        return run_graph(self.name, graph, [root], keys)[0]

    def _tree(self) -> tuple[dict[Any, Any], list[Any], Any]:
        """The graph with its merges, the keys of the items' results, and the key of their total."""
        graph, keys = self.as_graph()

        def join(left: Any, right: Any) -> Any:
            key = (f"merge-{keys[0][0]}", len(graph))
            graph[key] = Task(key, _merge_in_task, TaskRef(left), TaskRef(right))
            return key

        return graph, keys, join_in_tree(keys, join)

    def _run_here(self) -> Iterator[Any]:
        if len(self.items) == 1:
            yield self._call(self.items[0])
            return
        with progress(self.name, len(self.items)) as advance:
            for result in in_threads(self._call, self.items):
                advance(1)
                yield result

    @property
    def key(self) -> str | None:
        """What the results are kept under, if they are."""
        return self._kept[1] if self._kept else None

    @cached_property
    def _kept(self) -> tuple[Checkpoint, str] | None:
        checkpoint = active_checkpoint()
        if checkpoint is None or self.identify is None:
            return None
        return checkpoint, job_key(self.name, self.identify(), self.function)

    def _finished(self) -> dict[int, Callable[[], Any]]:
        """How to recall each result that is kept and sound, so that no input is made for it."""
        if self._kept is None:
            return {}
        checkpoint, folder = self._kept
        present = checkpoint.keys(folder)
        keys = [_item_key(folder, item) for item in self.items]
        found = [at for at, key in enumerate(keys) if key in present]
        sound = found and Tasks("resume", checkpoint.holds, [keys[at] for at in found]).gather()
        return {at: partial(checkpoint.recall, keys[at]) for at in compress(found, sound)}

    @property
    def _call(self) -> Callable[..., Any]:
        if self._kept is None:
            return self.function
        return partial(_remembered, *self._kept, self.function)


def in_threads(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """`map` on this process's cores, drawing only a few items ahead of its results."""
    threads = local_resources().threads
    running: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(_apply, function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _apply(function: Callable[..., T], item: Any, *blocks: Any) -> T:
    with task_settings:
        return function(item, *blocks)


def _merge_in_task(left: Any, right: Any) -> Any:
    return _apply(merge, left, right)


def _remembered(
    checkpoint: Checkpoint, folder: str, function: Callable[..., T], item: Any, *blocks: Any
) -> T:
    return checkpoint.remember(_item_key(folder, item), partial(function, item, *blocks))


def _item_key(folder: str, item: Any) -> str:
    return f"{folder}/{fingerprint(item)}"


def map_tasks(
    name: str, function: Callable[[Any], T], items: Sequence[Any], *, identity: str | None = None
) -> list[T]:
    """``function(item)`` for each item on the active scheduler, resumable under a checkpoint."""
    return Tasks(name, function, items, lambda: identity).gather()


def compute(name: str, *collections: Any) -> tuple[Any, ...]:
    """`dask.compute`, with the progress and the cluster checks of any other pass."""
    together = dask.delayed(tuple)(list(dask.optimize(*collections)))
    graph = dict(together.__dask_graph__())
    counted = [key for part in collections for key in flatten(part.__dask_keys__()) if key in graph]
    return run_graph(name, graph, [together.key], counted)[0]
