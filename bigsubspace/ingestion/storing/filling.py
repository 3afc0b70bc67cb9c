"""Writing prepared images into a draft: one task for each shard, resumable under a checkpoint."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bigsubspace.engine.runtime.tasks import map_tasks
from bigsubspace.ingestion.files.source_file import SourceFile
from bigsubspace.ingestion.preparation.image_rows import Faults, ImageRows, Preparation
from bigsubspace.ingestion.storing.targets import declare
from bigsubspace.storage.arrays import ShardedArray
from bigsubspace.storage.manifest import PENDING
from bigsubspace.storage.shards import Layout
from bigsubspace.storage.transaction import ArrayWriter, Draft


@dataclass(frozen=True)
class NumberedRows:
    """The images of one shard. The draft's token stands for their source, in a checkpoint."""

    start: int
    rows: ImageRows

    def __dask_tokenize__(self) -> tuple[int, int]:
        return self.start, len(self.rows)


def fill_images(
    draft: Draft, rows: ImageRows, preparation: Preparation, chunks: int | None
) -> Faults:
    """Add `images` to the draft, and return what is wrong with each row that was left out."""
    recipe = preparation.recipe
    shape, dtype = recipe.shape or (), np.dtype(recipe.dtype)

    def images(count: int) -> ArrayWriter:
        stored = (preparation.recorded or recipe).to_json() if len(shape) > 1 else None
        return declare(draft, "images", (count, *shape), dtype, chunks=chunks, recipe=stored)

    if not preparation.skip_bad:
        return _prepare_into(images(len(rows)), rows, preparation)
    # Where an image belongs depends on how many before it are bad, which only decoding tells.
    scratch = draft.scratch(Layout.choose((len(rows), *shape), dtype))
    faults = _prepare_into(scratch, rows, preparation)
    good = np.delete(np.arange(len(rows)), list(faults))
    writer = images(len(good))
    moves = [(start, good[start:stop]) for start, stop in writer.spans]
    map_tasks("compact", partial(_move, scratch.array, writer), moves, identity=draft.token)
    return faults


def seekable(draft: Draft, rows: ImageRows) -> ImageRows:
    """Unpack a compressed source once, or each task would decompress all that precedes its part."""
    if rows.stream is None or rows.stream.compression is None:
        return rows
    copy = draft.location / f"{PENDING}/unpacked"
    map_tasks("unpack", partial(SourceFile.unpack, rows.stream), [copy], identity=draft.token)
    return rows.reading_from(SourceFile(copy))


def _prepare_into(writer: ArrayWriter, rows: ImageRows, preparation: Preparation) -> Faults:
    partitions = [NumberedRows(start, rows[start:stop]) for start, stop in writer.spans]
    write = partial(_write_partition, writer, preparation)
    results = map_tasks("ingest", write, partitions, identity=writer.token)
    return dict(sorted(fault for faults in results for fault in faults.items()))


def _write_partition(writer: ArrayWriter, preparation: Preparation, part: NumberedRows) -> Faults:
    block, faults = preparation.block(part.rows)
    writer.write(part.start, block)
    return {part.start + row: fault for row, fault in faults.items()}


def _move(scratch: ShardedArray, writer: ArrayWriter, move: tuple[int, np.ndarray]) -> None:
    start, rows = move
    runs = np.split(rows, np.flatnonzero(np.diff(rows // scratch.layout.shard_rows)) + 1)
    pieces = [scratch.read(int(run[0]), int(run[-1]) + 1)[run - run[0]] for run in runs]
    writer.write(start, np.concatenate(pieces))
