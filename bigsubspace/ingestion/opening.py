"""What a source is, known by its content, and the images and columns that it holds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bigsubspace.errors import InputError
from bigsubspace.ingestion.decoders.decoding import FORMATS, looks_like_image
from bigsubspace.ingestion.files.containers import Container, FileEntry, Folder, Tar, Zip
from bigsubspace.ingestion.files.listing import FileRows, list_images, printable
from bigsubspace.ingestion.files.source_file import SourceFile, version_of
from bigsubspace.ingestion.labelling import columns as labelling
from bigsubspace.ingestion.labelling.columns import Columns
from bigsubspace.ingestion.labelling.label_tables import read_table
from bigsubspace.ingestion.preparation.image_rows import ImageRows
from bigsubspace.ingestion.stacks.stack_rows import FlatArray, StackRows, is_flat_array
from bigsubspace.storage.locations import ZARR_DOCUMENTS, Location

_HEAD_BYTES = 512
_ARCHIVE_ENDING = re.compile(r"(\.tar)?\.\w+$")


@dataclass(frozen=True)
class ImageChoice:
    """Which images of a source are wanted."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    frames: str = "single"
    array: str | None = None
    sample_axis: Sequence[int | str] = ()
    sparse: bool = False


@dataclass(frozen=True)
class FoundImages:
    """The images found at a location.

    Attributes
    ----------
    top
        The name of the folder that paths are relative to.
    columns
        Those that the source brings along.
    recipe
        How the images were prepared, if the source is a dataset of ours.
    """

    rows: ImageRows
    top: str
    columns: Columns = field(default_factory=dict)
    excluded: Sequence[str] = ()
    passed_over: Sequence[str] = ()
    recipe: dict[str, Any] | None = None

    def labels(
        self, table: Location | None, pattern: str | None, encoding: str | None, stored: set[str]
    ) -> Columns:
        """Every column to store. A table may also have rows for the `stored` paths."""
        given = []
        if pattern is not None:
            given.append(labelling.from_pattern(self.paths(), pattern))
        if table is not None:
            given.append(self._from_table(table, encoding, stored))
        if not given and isinstance(self.rows, FileRows):
            given.append(labelling.from_folders(self.paths(), self.top))
        names = [name for columns in given for name in columns]
        reserved = ["path", *(self.columns if isinstance(self.rows, FileRows) else ())]
        if clash := [name for name in names if (names + reserved).count(name) > 1]:
            raise InputError(f"The column {clash[0]!r} would be made twice. Rename one of them.")
        return self.columns | {
            name: values for columns in given for name, values in columns.items()
        }

    def paths(self) -> Sequence[str]:
        """The source's own `path` column, or else the name of each image."""
        return self.columns["path"].tolist() if "path" in self.columns else self.rows.paths()

    def _from_table(self, location: Location, encoding: str | None, stored: set[str]) -> Columns:
        named = isinstance(self.rows, FileRows)
        stream = SourceFile.of(location)
        if is_flat_array(_head(stream)):
            if named:
                raise InputError(
                    f"{location.name} has labels but no paths, so which file has which is unknown. "
                    "Give a table with a `path` column."
                )
            return _array_labels(stream, self.rows)
        table = read_table(location, ("path",) if named else ("label", "path"), encoding)
        if "path" not in table.columns:
            return labelling.in_order(self.paths(), table)
        return labelling.from_table(self.paths(), table, self.top, {*self.excluded, *stored})


def open_source(
    location: Location,
    selection: ImageChoice,
    output: Location | None = None,
    siblings: bool = True,
) -> FoundImages:
    """Find the images. With `siblings`, an IDX file brings the labels that lie beside it."""
    info = location.info()
    if info is None:
        raise InputError(f"There is nothing at {location}. Check the path.")
    if info["type"] == "directory":
        if any((location / name).info() for name in ZARR_DOCUMENTS):
            return _zarr_source(location, selection)
        folder = Folder(location)
        inside = f"{output.url}/".removeprefix(f"{location.url}/") if output else "/"
        entries = [entry for entry in folder.entries() if not entry.path.startswith(inside)]
        return _file_source(location, folder, entries, location.name, selection)
    stream = SourceFile.of(location)
    head = _head(stream)
    if is_flat_array(head):
        _refuse_options(location, selection, "include", "exclude", "array", "sparse")
        rows = StackRows.of(FlatArray.open(stream), location.name, None, selection.sample_axis)
        labels = _sibling_labels(location) if siblings else None
        columns = _array_labels(SourceFile.of(labels), rows) if labels else {}
        return FoundImages(rows, location.name, columns)
    if looks_like_image(head) and not stream.compression:
        parent, entries = (
            location.parent,
            [FileEntry(location.name, info["size"], version_of(info))],
        )
        return _file_source(location, Folder(parent), entries, parent.name, selection)
    if head.startswith(b"PK") and not stream.compression:
        archive: Zip | Tar = Zip(stream)
    elif head[257:262] == b"ustar" or ".tar" in location.name:
        archive = Tar(stream)
    else:
        raise InputError(
            f"{location} is not a folder, a zip or tar archive, an IDX, .npy or Zarr array, or an "
            f"image in {FORMATS}. Convert or unpack it first."
        )
    top = _ARCHIVE_ENDING.sub("", location.name)
    return _file_source(location, archive, archive.entries(), top, selection)


def _file_source(
    location: Location,
    container: Container,
    entries: list[FileEntry],
    top: str,
    selection: ImageChoice,
) -> FoundImages:
    _refuse_options(location, selection, "array", "sample_axis", "sparse")
    found = list_images(container, entries, selection.frames, selection.include, selection.exclude)
    rows = found.rows
    if not rows:
        raise InputError(
            f"{location} holds no images in {FORMATS}: {len(found.passed_over)} files are of other "
            f"kinds, and {len(found.excluded)} were left out by --include or --exclude. An archive "
            "or array inside it must be given by its own path."
        )
    columns = {"path": np.array(rows.paths(), object)}
    if selection.frames == "all":
        columns["frame"] = np.array(rows.frames)
    return FoundImages(rows, printable(top), columns, found.excluded, found.passed_over)


def _zarr_source(location: Location, selection: ImageChoice) -> FoundImages:
    from bigsubspace.ingestion.stacks.zarr_groups import (
        open_stack,  # Importing zarr takes longer than many an ingest.
    )

    _refuse_options(location, selection, "include", "exclude")
    rows, columns, attributes = open_stack(
        location, selection.array, selection.sample_axis, selection.sparse
    )
    ours = getattr(rows.array, "identity", None)
    recipe = attributes.get("recipe") if ours else None
    return FoundImages(rows, location.name, columns, recipe=recipe)


def _sibling_labels(location: Location) -> Location | None:
    """train-labels-idx1-ubyte beside train-images-idx3-ubyte, compressed or not."""
    name, changed = re.subn(r"images([-.])idx\d", r"labels\1idx1", location.name)
    names = (name, f"{name}.gz", name.removesuffix(".gz")) if changed else ()
    return next((location.parent / name for name in names if (location.parent / name).info()), None)


def _array_labels(stream: SourceFile, rows: ImageRows) -> Columns:
    labels = FlatArray.open(stream).as_column()
    labelling.check_count(stream.location.name, len(labels), len(rows))
    return {"label": labels}


def _head(stream: SourceFile) -> bytes:
    with stream.open() as file:
        return file.read(_HEAD_BYTES)


def _refuse_options(location: Location, selection: ImageChoice, *names: str) -> None:
    for name in names:
        if getattr(selection, name):
            option = name.replace("_", "-")
            raise InputError(f"--{option} does not apply to {location.name}. Leave it out.")
