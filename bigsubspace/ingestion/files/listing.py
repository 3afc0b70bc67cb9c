"""Finding the images among the files of a folder or archive."""

import fnmatch
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, Self

from bigsubspace.engine.runtime.tasks import map_tasks
from bigsubspace.errors import InputError
from bigsubspace.ingestion.decoders.decoded import BadImageError, Picture
from bigsubspace.ingestion.decoders.decoding import HEAD_BYTES, looks_like_image, open_frames
from bigsubspace.ingestion.files.containers import Archive, Container, FileEntry, Opener, Tar
from bigsubspace.ingestion.files.source_file import SourceFile
from bigsubspace.ingestion.preparation.image_rows import ImageRows

# A file so named is meant as an image: if it cannot be read it is reported, not passed over.
_IMAGE_NAME = re.compile(
    r"\.(a?png|jpe?g|jpe|jfif|tiff?|p[bgpn]m|bmp|gif|webp|avif|hei[cf]|jp2|j2k|jxl|dcm|tga)$", re.I
)
_SYSTEM_FILE = re.compile(r"(^|/)(\.(?!\./)|__MACOSX/|@eaDir/|\$RECYCLE\.BIN/)")
_NUMBER = re.compile(r"0*([0-9]+)")
_FILES_A_TASK = 512


@dataclass(frozen=True)
class FileRows(ImageRows):
    """Frames of files. With `single`, a file that has a second frame is an error.

    `fields` holds the entries column by column, which pickles several times faster.
    """

    container: Container
    fields: tuple[Sequence[Any], ...]
    frames: Sequence[int]
    single: bool

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, span: slice) -> Self:
        fields = tuple(field[span] for field in self.fields)
        return replace(self, fields=fields, frames=self.frames[span])

    def paths(self) -> list[str]:
        return [path if path.isascii() else printable(path) for path in self.fields[0]]

    def version(self) -> str:
        return self.container.version(map(FileEntry, *self.fields))

    @property
    def stream(self) -> SourceFile | None:
        return self.container.stream if isinstance(self.container, Archive) else None

    def reading_from(self, stream: SourceFile) -> Self:
        return replace(self, container=Tar(stream))

    def pictures(self) -> Iterator[tuple[int, Picture | BadImageError]]:
        entries = list(map(FileEntry, *self.fields))
        order = _reading_order(self.container, entries)
        with self.container.opener() as open_entry:
            for entry, rows in groupby(order, entries.__getitem__):
                yield from self._pictures_of(open_entry, entry, list(rows))

    def _pictures_of(
        self, open_entry: Opener, entry: FileEntry, rows: list[int]
    ) -> Iterator[tuple[int, Picture | BadImageError]]:
        try:
            with open_entry(entry) as file:
                frames = open_frames(file)
                if self.single and len(frames) > 1:
                    raise InputError(
                        f"{printable(entry.path)} has {len(frames)} frames. Ingest with --frames "
                        "all to take each as an image, or with --frames first."
                    )
                for row in rows:
                    try:
                        yield row, frames[self.frames[row]]()
                    except BadImageError as fault:
                        yield row, fault
        except BadImageError as fault:
            yield from ((row, fault) for row in rows)


@dataclass(frozen=True)
class FileListing:
    """The images of a container in natural order, and the paths of its other files."""

    rows: FileRows
    excluded: list[str]
    passed_over: list[str]


def list_images(
    container: Container,
    entries: list[FileEntry],
    frames: str,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
) -> FileListing:
    """Only files whose name leaves a doubt are opened, unless their frames must be counted."""
    wanted, unwanted = _matcher(include or ["*"]), _matcher(exclude)
    chosen, excluded = [], []
    for entry in sorted(entries, key=lambda entry: natural_key(entry.path)):
        if wanted.match(entry.path) and not unwanted.match(entry.path):
            chosen.append(entry)
        else:
            excluded.append(printable(entry.path))
    counts = {entry.path: int(not _SYSTEM_FILE.search(entry.path)) for entry in chosen}
    doubtful = [
        entry
        for entry in chosen
        if counts[entry.path] and (frames == "all" or not _IMAGE_NAME.search(entry.path))
    ]
    counts |= _count_frames(container, doubtful, frames == "all")
    found = [entry for entry in chosen for _ in range(counts[entry.path])]
    numbers = [frame for count in counts.values() for frame in range(count)]
    fields = tuple([getattr(entry, name) for entry in found] for name in FileEntry._fields)
    passed_over = [printable(path) for path, count in counts.items() if not count]
    return FileListing(
        FileRows(container, fields, numbers, frames == "single"), excluded, passed_over
    )


def natural_key(path: str) -> str:
    """Sorts 2.png before 10.png, and keeps the files of a folder together.

    A number is marked and led by its length. One string compares much faster than a list would.
    """
    parts = _NUMBER.split(path.casefold().replace("/", "\1"))
    parts[1::2] = [f"\2{chr(len(digits))}{digits}" for digits in parts[1::2]]
    return f"{''.join(parts)}\0{path}"


def printable(path: str) -> str:
    """A name with bytes that are not UTF-8 gets them as escapes."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _matcher(globs: Sequence[str]) -> re.Pattern[str]:
    """A glob may match the path, the name, or a folder on the way."""
    cleaned = [posixpath.normpath(glob).removeprefix("**/") for glob in globs]
    forms = [form.format(glob) for glob in cleaned for form in ("{}", "*/{}", "{}/*", "*/{}/*")]
    return re.compile("|".join(map(fnmatch.translate, forms)) or "(?!)")


def _reading_order(container: Container, entries: list[FileEntry]) -> Sequence[int]:
    order = range(len(entries))
    if isinstance(container, Archive):
        return sorted(order, key=lambda row: entries[row].place or ())
    return order


def _count_frames(
    container: Container, entries: list[FileEntry], every_frame: bool
) -> dict[str, int]:
    entries = [entries[row] for row in _reading_order(container, entries)]
    sequential = isinstance(container, Archive) and container.stream.compression
    step = max(1, len(entries)) if sequential else _FILES_A_TASK
    batches = [entries[start : start + step] for start in range(0, len(entries), step)]
    count = partial(_frame_counts, container, every_frame)
    if len(batches) > 1:
        counts = map_tasks("survey", count, batches, identity=container.version(entries))
    else:
        counts = list(map(count, batches))
    return {path: number for batch in counts for path, number in batch.items()}


def _frame_counts(
    container: Container, every_frame: bool, entries: list[FileEntry]
) -> dict[str, int]:
    """Zero for what is not an image. A damaged image counts as one, to be reported in its turn."""
    counts = {}
    with container.opener() as open_entry:
        for entry in entries:
            is_image = bool(_IMAGE_NAME.search(entry.path))
            try:
                with open_entry(entry) as file:
                    is_image = is_image or looks_like_image(file.read(HEAD_BYTES))
                    file.seek(0)
                    frames = len(open_frames(file)) if is_image and every_frame else 1
            except BadImageError:
                frames, is_image = 1, is_image or entry.place is not None
            counts[entry.path] = frames * is_image
    return counts
