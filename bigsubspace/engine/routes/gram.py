"""The Gram route: the same scatter pass, over the transposed images."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import ceil

import numpy as np

from bigsubspace.core.linalg.eigen import fix_signs
from bigsubspace.core.linalg.gram import Combination, Gram
from bigsubspace.core.linalg.krylov import complement
from bigsubspace.core.pixel_sums import ByteSums
from bigsubspace.core.statistics import Scatter
from bigsubspace.core.subspaces.projection import Subspace
from bigsubspace.engine.data.partitions import SMALLEST_PARTITION_BYTES, Block, cut, fewer_for
from bigsubspace.engine.data.sources import Source
from bigsubspace.engine.data.tables import Table
from bigsubspace.engine.runtime.tasks import join_in_tree, merge

# Images are regrouped by pixel in the workers' memory, and may fill this share of it at a time.
SHUFFLE_SHARE = 0.15


def sweeps(table: Table) -> int:
    """How many bands of pixels are regrouped in turn. Each costs one read of the images."""
    images, resources = table.images, table.resources
    room = SHUFFLE_SHARE * resources.workers * resources.worker_memory
    return 1 if images.in_memory else min(ceil(images.nbytes / room), images.width)


def pixel_blocks(table: Table) -> int:
    """How many tasks share one band."""
    resources, size = table.resources, table.images.nbytes // sweeps(table)
    most = min(resources.partition_bytes, resources.worker_memory // (16 * resources.threads))
    even = ceil(max(size / most, resources.partitions) / resources.slots) * resources.slots
    worthwhile = min(even, size // SMALLEST_PARTITION_BYTES)
    wanted = fewer_for(worthwhile, size, 8 * len(table) ** 2, resources.slots)
    return max(ceil(size / most), wanted, 1)


@dataclass(frozen=True)
class GramRoute:
    """The Gram matrix of a table, and the pass that turns weights of images into images."""

    bands: list[Table]
    gram: Gram

    @classmethod
    def of(cls, table: Table, standardize: bool) -> "GramRoute":
        """Make the first pass."""
        bands = _transposed(table)
        step = partial(_transposed_scatter, len(table), table.images.dtype, standardize)
        total = join_in_tree((band.reduce("gram", step) for band in bands), merge)
        return cls(bands, Gram.of(total.scatter(), standardize))

    def images(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean image, and ``weights @ (images - mean)``."""
        step = partial(_combine, self.gram.combination(weights))
        pieces = [p for band in self.bands for part in band.gather("basis", step) for p in part]
        made = np.concatenate(pieces, axis=1)
        return made[0], made[1:]


def in_pixels(subspace: Subspace, mean: np.ndarray, components: np.ndarray) -> Subspace:
    """A subspace found among the images, with its components as images."""
    # No sum of the images gives a null direction, so any that are wanted are made up.
    components[subspace.rank :] = complement(
        components[: subspace.rank], len(components) - subspace.rank
    )
    return replace(subspace, mean=mean, components=fix_signs(components))


def _transposed(table: Table) -> list[Table]:
    images, resources = table.images, table.resources
    flat = images.flattened()
    if isinstance(flat, np.ndarray):
        pixels = Source(flat.T)
        whole = Table(pixels, resources, cut(pixels, resources), transposed=True)
        return [whole.for_partials(8 * len(table) ** 2)]
    bands, count = [], sweeps(table)
    for start, stop in pairwise((np.arange(count + 1) * images.width // count).tolist()):
        width = ceil((stop - start) / pixel_blocks(table))
        # Each chunk is read once and dealt out to the blocks of pixels.
        band = flat[:, start:stop].rechunk((len(flat), width), method="tasks").T
        pixels = Source(band, made_from=(images, start, stop))
        bands.append(Table(pixels, resources, np.cumsum([0, *band.chunks[0]]), transposed=True))
    return bands


def _transposed_scatter(
    n: int, stored: np.dtype, standardize: bool, blocks: Iterator[Block]
) -> ByteSums | Scatter:
    sums = (ByteSums if stored == np.uint8 else Scatter).empty(1, n)
    for block in blocks:
        rows = block.pixels
        if stored != np.uint8:
            # Sw is later taken out of this one matrix, which only float64 leaves enough of.
            rows = rows.astype(float)
            if not standardize:
                rows -= rows.mean(axis=1, keepdims=True)
        sums.add(rows, block.codes)
    return sums


def _combine(combination: Combination, blocks: Iterator[Block]) -> list[np.ndarray]:
    return [combination(block.pixels) for block in blocks]
