"""``python -m benchmarks.projection``: a billion images on 1,000 workers, from the real graphs.

No pixel exists. The graphs of a five-fold comparison are built for stores of that size, measured,
and then run through a real scheduler with each task's work taken out.
"""

import pickle
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from dask.utils import format_bytes

import bigsubspace as bs
from benchmarks import inputs
from benchmarks.harness import cluster
from bigsubspace.engine.runtime import tasks
from bigsubspace.engine.runtime.resources import Resources
from bigsubspace.evaluation.splitting import copies
from bigsubspace.storage.arrays import ShardedArray
from bigsubspace.storage.shards import Layout

IMAGES, WORKERS, CLASSES = 10**9, 1000, 10
RESOURCES = Resources(WORKERS, 1, 8 * 2**30, 32 * 2**30)


class Absent(ShardedArray):
    """A stored array of a billion rows, of which any range reads as a sample of real ones."""

    def __init__(self, like):
        shape = (IMAGES, *like.shape[1:])
        layout = Layout.choose(shape, like.dtype)
        super().__init__(like.root, like.name, layout, like.origin, like.identity)
        self.like = like

    def read(self, start, stop):
        return self.like.read_all()


def nothing(*results):
    return None


def scheduler_seconds(client, graph, wanted):
    """The scheduler's own processor time for a graph of this shape."""
    empty = {
        key: DataNode(key, None)
        if isinstance(task, DataNode)
        else Task(key, nothing, *map(TaskRef, task.dependencies))
        for key, task in graph.items()
    }
    before = client.run_on_scheduler(time.thread_time)
    client.get(empty, wanted)
    return client.run_on_scheduler(time.thread_time) - before


def project(client, shape, folder):
    images, labels = inputs.varied(2000, shape)
    sample = bs.write_dataset(folder / "x.zarr", images, label=labels, force=True)
    stored = [bs.storage.arrays.stored_behind(sample[name].data) for name in ("images", "label")]
    passes, run = [], tasks.Tasks.as_graph

    def measured(self):
        """Build and measure the real graph; then let one task on the sample stand for them all."""
        started = time.perf_counter()
        graph, keys = run(self)
        building = time.perf_counter() - started
        with patch.object(Absent, "__getstate__", lambda x: {**vars(x), "like": None}):
            size = len(pickle.dumps(graph))
        passes.append([self.name, len(keys), size, len(pickle.dumps(self.function)), building])
        return graph, keys

    def stand_in(name, graph, wanted, counted, spread=False):
        item, function = (graph[counted[0]].args[1].value, graph[counted[0]].args[0].key)
        first = graph[function].value(one_read(item))
        passes[-1] += [
            len(graph),
            len(pickle.dumps(first)),
            scheduler_seconds(client, graph, wanted),
        ]
        if spread:  # The wanted tasks solve eigenproblems, each from the total.
            return [graph[key](dict.fromkeys(graph[key].dependencies, first)) for key in wanted]
        return [first] * len(wanted)

    def no_copies(n, waves):
        """Every partition's stand-in has the same hashes, and only as many as the sample."""
        before, tasks_run = len(passes), sum(map(len, waves))
        for each in passes[before:]:
            each[-2] = 8 * n // tasks_run
        return copies.Ties()

    def one_read(partition):
        def short(parts):
            return [type(parts[0])(parts[0].array.like, 0, 2000)]

        images, columns = (
            partition.images and short(partition.images),
            map(short, partition.columns),
        )
        return replace(partition, start=0, stop=2000, images=images, columns=[*columns])

    with (
        patch.object(tasks.Tasks, "as_graph", measured),
        patch.object(tasks, "run_graph", stand_in),
        patch.object(copies, "_equal_hashes", no_copies),
        patch("bigsubspace.engine.data.tables.planning_resources", lambda local: RESOURCES),
        patch(
            "bigsubspace.evaluation.splitting.fold_rules.Stratified.__call__",
            lambda _, s, c: np.arange(len(c)) % 5,
        ),
    ):
        plan = bs.compare(*map(Absent, stored)).plan
    print(f"\n### {shape[0]} x {shape[1]} pixels: {format_bytes(IMAGES * images[0].nbytes)}")
    print(
        f"\nWorkers need {format_bytes(plan['worker_memory'])} each, and the client "
        f"{format_bytes(plan['client_memory'])}.\n"
    )
    print("| pass | tasks | graph | model to workers | results moved | building | scheduler |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, partitions, size, model, building, count, result, scheduling in passes:
        sizes = (size, model * min(partitions, WORKERS), result * partitions)
        cells = [
            name,
            f"{count:,}",
            *map(format_bytes, sizes),
            f"{building:.2f} s",
            f"{scheduling:.1f} s",
        ]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    with cluster(1) as connected, TemporaryDirectory() as scratch:
        for size in [(28, 28), (64, 64)]:
            project(connected, size, Path(scratch))
