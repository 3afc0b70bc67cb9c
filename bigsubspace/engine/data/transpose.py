"""The images regrouped by pixel, in bands that each fit the workers' memory."""

from dataclasses import replace
from itertools import pairwise
from math import ceil

import numpy as np

from bigsubspace.engine.costs import Need, streaming_bytes
from bigsubspace.engine.data.partitions import SMALLEST_PARTITION_BYTES, cut, fewer_for
from bigsubspace.engine.data.sources import Source
from bigsubspace.engine.data.tables import Table

# The images of one band may fill this share of the workers' memory.
SHUFFLE_SHARE = 0.15


def transposed_bands(table: Table) -> list[Table]:
    """Tables whose rows are pixels. A pass over each one reads all the images."""
    images, resources, flat = table.images, table.resources, table.images.flattened()
    if isinstance(flat, np.ndarray):
        pixels = Source(flat.T)
        whole = Table(pixels, resources, cut(pixels, resources), transposed=True)
        return [whole.for_partials(8 * len(table) ** 2)]
    bands, count = [], band_count(table)
    for start, stop in pairwise((np.arange(count + 1) * images.width // count).tolist()):
        width = ceil((stop - start) / task_count(table))
        # Each chunk is read once and dealt out to the blocks of pixels.
        band = flat[:, start:stop].rechunk((len(flat), width), method="tasks").T
        pixels = Source(band, made_from=(images, start, stop))
        bands.append(Table(pixels, resources, np.cumsum([0, *band.chunks[0]]), transposed=True))
    return bands


def band_count(table: Table) -> int:
    """How many bands there are."""
    images, resources = table.images, table.resources
    room = SHUFFLE_SHARE * resources.workers * resources.least_memory
    return 1 if images.in_memory else min(ceil(images.nbytes / room), images.width)


def task_count(table: Table) -> int:
    """How many tasks share one band."""
    resources, size = table.resources, table.images.nbytes // band_count(table)
    most = min(resources.partition_bytes, resources.thread_memory // 16)
    even = ceil(max(size / most, resources.partitions) / resources.slots) * resources.slots
    worthwhile = min(even, size // SMALLEST_PARTITION_BYTES)
    wanted = fewer_for(worthwhile, size, 8 * len(table) ** 2, resources.slots)
    return max(ceil(size / most), wanted, 1)


def with_regrouping(table: Table, need: Need) -> Need:
    """A pass over every band, given what it needs for one band that is already regrouped."""
    images, resources, tasks = table.images, table.resources, task_count(table)
    if images.in_memory:
        return need
    band = images.nbytes / band_count(table)
    dealt_and_joined = band / resources.workers + resources.threads * band / tasks
    held = dealt_and_joined + resources.threads * streaming_bytes(table)
    splits = ceil(len(table) / images.chunk_rows) * (tasks + 1)
    return replace(need, tasks=need.tasks + splits).holding(worker=held).times(band_count(table))
