"""Images that are slices of one array: IDX, .npy or Zarr."""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bigsubspace.errors import InputError
from bigsubspace.ingestion.decoders.decoded import Picture
from bigsubspace.ingestion.files.source_file import SourceFile, fingerprint, version_of
from bigsubspace.ingestion.preparation.image_rows import ImageRows
from bigsubspace.ingestion.preparation.recipes import Recipe
from bigsubspace.storage.arrays import StoredArray
from bigsubspace.storage.locations import Location
from bigsubspace.storage.values import storable

NPY_MAGIC = b"\x93NUMPY"
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
CHANNEL_NAMES = ("c", "channel", "channels", "band", "rgb")
_PIECE_BYTES = 32 << 20


def is_flat_array(head: bytes) -> bool:
    """Whether a file that begins so is IDX or .npy."""
    idx = len(head) > 7 and head[:2] == b"\0\0" and head[2] in _IDX_TYPES and 0 < head[3] < 5
    return idx or head.startswith(NPY_MAGIC)


@dataclass(frozen=True)
class FlatArray:
    """An IDX or .npy file: a header, then the values."""

    stream: SourceFile
    offset: int
    shape: tuple[int, ...]
    stored_dtype: np.dtype
    fortran: bool

    @classmethod
    def open(cls, stream: SourceFile) -> "FlatArray":
        """Read and check the header."""
        with stream.open() as file:
            try:
                shape, fortran, dtype = _read_header(file)
            except (ValueError, struct.error) as error:
                raise stream.damaged(error) from None
            array = cls(stream, file.tell(), shape, dtype, fortran and len(shape) > 1)
        if dtype.hasobject:
            raise InputError(
                f"{stream.location} holds pickled objects, which could run code. Save numbers "
                "or fixed-width text instead, as `labels.astype(str)` gives."
            )
        if not stream.compression:
            return array.unpacked_as(stream)
        if array.end > stream.limit():
            raise stream.too_large()
        return array

    def unpacked_as(self, plain: SourceFile) -> "FlatArray":
        """The array in an uncompressed file, which must be as long as the header says."""
        if (size := plain.size()) != self.end:
            raise self.stream.damaged(f"it has {size:,} bytes, and its header says {self.end:,}")
        return replace(self, stream=plain)

    @property
    def end(self) -> int:
        """The length that the uncompressed file must have."""
        return self.offset + math.prod(self.shape) * self.stored_dtype.itemsize

    @property
    def dtype(self) -> np.dtype:
        """The dtype in this machine's byte order."""
        return self.stored_dtype.newbyteorder("=")

    def select(self, box: tuple[slice, ...]) -> np.ndarray:
        """A box of the array, given as a slice for each of its first axes."""
        if self.stream.location.is_local and not self.stream.compression:
            with self.stream.open() as file:
                order: Any = "F" if self.fortran else "C"
                whole = np.memmap(file, self.stored_dtype, "r", self.offset, self.shape, order)  # type: ignore[call-overload]
                return np.array(whole[box], self.dtype, order="C")
        if self.fortran:
            whole_box = (*box, *[slice(None)] * (len(self.shape) - len(box)))
            mirror = replace(self, shape=self.shape[::-1], fortran=False)
            return mirror.select(whole_box[::-1]).T
        return self._select_by_reading(box)

    def _select_by_reading(self, box: tuple[slice, ...]) -> np.ndarray:
        start, stop, _ = box[0].indices(self.shape[0])
        row = math.prod(self.shape[1:]) * self.dtype.itemsize
        step, pieces = max(1, _PIECE_BYTES // row), []
        with self.stream.open() as file:
            file.seek(self.offset + start * row)
            for first in range(start, stop, step):
                count = min(step, stop - first)
                if len(content := file.read(count * row)) < count * row:
                    raise self.stream.damaged("it ends before its last row")
                values = np.frombuffer(content, self.stored_dtype).reshape(-1, *self.shape[1:])
                pieces.append(values[(slice(None), *box[1:])].astype(self.dtype))
            if stop == self.shape[0] and file.read(1):
                raise self.stream.damaged("it goes on after its last row")
        return np.concatenate(pieces)

    def as_column(self) -> np.ndarray:
        """The whole array as one label for each image."""
        if not self.shape or math.prod(self.shape) != self.shape[0] or not self.shape[0]:
            raise InputError(
                f"{self.stream.location} has shape {self.shape}. Give one label for each image."
            )
        return storable("label", self.select((slice(None),)).reshape(-1))


def _read_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy = file.read(len(NPY_MAGIC)) == NPY_MAGIC
    file.seek(0)
    if not npy:
        kind, ndim = struct.unpack(">2xBB", file.read(4))
        return struct.unpack(f">{ndim}I", file.read(4 * ndim)), False, np.dtype(_IDX_TYPES[kind])
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


@dataclass(frozen=True)
class StackRows(ImageRows):
    """Images `start` to `stop` of an array.

    `samples` are the axes that count images, the last one fastest, and `layout` the axes of an
    image: (y, x[, channel]), or one axis of features. Any other axis has length 1. `folder` is
    where a Zarr array lies.
    """

    array: FlatArray | StoredArray
    name: str
    samples: tuple[int, ...]
    layout: tuple[int, ...]
    start: int
    stop: int
    folder: Location | None = None

    @classmethod
    def of(
        cls,
        array: FlatArray | StoredArray,
        name: str,
        axes: Sequence[str | None] | None = None,
        sample_axis: Sequence[int | str] = (),
    ) -> "StackRows":
        """Every image of an array whose `axes` may have names."""
        names = [str(axis or "").lower() for axis in axes or [None] * len(array.shape)]
        if len(names) < 2 or not all(array.shape) or array.dtype.kind not in "biuf":
            raise InputError(
                f"{name} is {array.dtype} of shape {array.shape}. Give an array of images."
            )
        samples = _sample_axes(array.shape, names, sample_axis)
        layout = _image_axes(array.shape, names, samples)
        return cls(array, name, samples, layout, 0, math.prod(array.shape[a] for a in samples))

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of one image, in the order of `layout`."""
        return tuple(self.array.shape[axis] for axis in self.layout)

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, span: slice) -> Self:
        rows = range(self.start, self.stop)[span]
        return replace(self, start=rows.start, stop=rows.stop)

    def paths(self) -> list[str]:
        return [f"{self.name}#{row}" for row in range(self.start, self.stop)]

    def version(self) -> str:
        if isinstance(self.array, FlatArray):
            return self.array.stream.version()
        files = {} if self.array.identity or self.folder is None else self.folder.files()
        listed = sorted((path, version_of(info)) for path, info in files.items())
        return fingerprint(self.array.identity, listed)

    @property
    def stream(self) -> SourceFile | None:
        return self.array.stream if isinstance(self.array, FlatArray) else None

    def reading_from(self, stream: SourceFile) -> Self:
        assert isinstance(self.array, FlatArray)
        return replace(self, array=self.array.unpacked_as(stream))

    def as_block(self, recipe: Recipe) -> np.ndarray | None:
        return self._read() if recipe.leaves_alone(self.image_shape, self.array.dtype) else None

    def pictures(self) -> Iterator[tuple[int, Picture]]:
        step = max(1, _PIECE_BYTES // (math.prod(self.image_shape) * self.array.dtype.itemsize))
        for first in range(0, len(self), step):
            yield from enumerate(map(Picture, self[first : first + step]._read()), first)

    def _read(self) -> np.ndarray:
        order = [*self.samples, *self.layout]
        order += [axis for axis in range(len(self.array.shape)) if axis not in order]
        boxes = (self.array.select(box).transpose(order) for box in self._boxes())
        pieces = [box.reshape(-1, *self.image_shape) for box in boxes]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _boxes(self) -> Iterator[tuple[slice, ...]]:
        """The runs of consecutive images along the last sample axis."""
        counts = [self.array.shape[axis] for axis in self.samples] or [1]
        row = self.start
        while row < self.stop:
            corner = [int(index) for index in np.unravel_index(row, counts)]
            run = min(self.stop - row, counts[-1] - corner[-1])
            box = [slice(None)] * len(self.array.shape)
            for axis, index in zip(self.samples, corner, strict=False):
                box[axis] = slice(index, index + (run if axis == self.samples[-1] else 1))
            yield tuple(box)
            row += run


def _sample_axes(
    shape: tuple[int, ...], names: list[str], chosen: Sequence[int | str]
) -> tuple[int, ...]:
    if chosen:
        known = {str(axis): axis for axis in range(len(shape))}
        known |= {str(axis - len(shape)): axis for axis in range(len(shape))}
        known |= {name: axis for axis, name in enumerate(names) if name}
        found = tuple(known.get(str(axis).lower(), -1) for axis in chosen)
        if -1 in found or len(set(found)) < len(found):
            raise _axes_error(shape, names, f"--sample-axis {list(chosen)} does not pick from them")
        return found
    if "sample" in names:
        return (names.index("sample"),)
    if not {"y", "x"} <= set(names):
        return (0,)
    others = [a for a, name in enumerate(names) if name not in ("y", "x", *CHANNEL_NAMES)]
    counting = [axis for axis in others if shape[axis] > 1]
    if len(counting) > 1:
        raise _axes_error(shape, names, "More than one could count the images")
    return tuple(counting or others[:1])


def _image_axes(
    shape: tuple[int, ...], names: list[str], samples: tuple[int, ...]
) -> tuple[int, ...]:
    rest = [axis for axis in range(len(shape)) if axis not in samples]
    if {"y", "x"} <= {names[axis] for axis in rest}:
        plane = [names.index("y"), names.index("x")]
        rest = plane + [axis for axis in rest if axis not in plane and shape[axis] > 1]
    elif len(rest) == 3 and names[rest[2]] not in CHANNEL_NAMES:
        first, middle, last = (shape[axis] for axis in rest)
        narrow_first = last > 4 and (first <= 4 or first < middle == last)
        if narrow_first or names[rest[0]] in CHANNEL_NAMES:
            rest = [*rest[1:], rest[0]]
    if not 0 < len(rest) <= 3:
        raise _axes_error(shape, names, f"That leaves {len(rest)} axes for an image")
    return tuple(rest)


def _axes_error(shape: tuple[int, ...], names: list[str], fault: str) -> InputError:
    axes = ", ".join(f"{names[axis] or axis} ({size})" for axis, size in enumerate(shape))
    return InputError(
        f"The array has the axes {axes}. {fault}. Name with --sample-axis each axis along which "
        "the images lie."
    )
