"""Zarr arrays that other software wrote, read with the checks that their format allows."""

import itertools
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, Store
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore

from bigsubspace.errors import BigsubspaceError, StoreError
from bigsubspace.storage.arrays import ShardedArray, StoredArray, unseen
from bigsubspace.storage.failures import AccessDeniedError, redact, retried
from bigsubspace.storage.locations import Location
from bigsubspace.storage.manifest import AlteredManifestError, Manifest, read_mark
from bigsubspace.storage.zarr_store import LocationStore

_BLOSC_LENGTH = slice(12, 16)


def wrap(array: zarr.Array, sparse: bool) -> StoredArray:
    """The checked reader for an open array, ours or not."""
    location = _location_of(array)
    if location is not None and _is_our_store(location.parent):
        try:
            manifest = Manifest.read(location.parent)
        except AlteredManifestError:  # A copy made by xarray, which keeps our attributes.
            return ForeignArray(array, sparse)
        if location.name in manifest.arrays:
            ours = ShardedArray.open(location.parent, manifest, location.name)
            if ours.shape != array.shape:
                raise StoreError(
                    f"{location} has shape {ours.shape}, but was opened with {array.shape}. "
                    "Open it again, with `bigsubspace.open_dataset`."
                )
            return ours
    return ForeignArray(array, sparse)


def _is_our_store(folder: Location) -> bool:
    try:
        return read_mark(folder) is not None
    except AccessDeniedError:  # A user may be allowed the array and nothing above it.
        return False


def _location_of(array: zarr.Array) -> Location | None:
    store = array.store
    if isinstance(store, LocationStore):
        return store.location / array.path
    if isinstance(store, LocalStore):
        return Location.of(store.root / array.path)
    if isinstance(store, FsspecStore):
        fs = getattr(store.fs, "sync_fs", store.fs)
        options = {key: value for key, value in fs.storage_options.items() if key != "asynchronous"}
        return Location.of(fs.unstrip_protocol(f"{store.path}/{array.path}"), options)
    return None


class ForeignArray(StoredArray):
    """Any Zarr array.

    Zarr cannot tell a lost chunk from one left out for holding only the fill value. A whole chunk
    of blank pixels is rare, so its absence is an error unless the array is said to be `sparse`.
    A column is always taken to be, since a long run of class 0 is ordinary.
    """

    def __init__(self, array: zarr.Array, sparse: bool) -> None:
        self._sparse = sparse or array.ndim == 1
        store: Store = array.store
        if isinstance(store, LocalStore):  # Workers have their own working folders.
            store = LocalStore(store.root.absolute(), read_only=True)
        self.shape, self.chunks = array.shape, array.chunks
        text = array.dtype.kind in "OTU"
        self.dtype = np.dtype(object) if text else array.dtype.newbyteorder("=")
        self.identity = None
        self.location = redact(str(_location_of(array) or array.store_path))
        self._store, self._path, self._metadata = store, array.path, array.metadata
        if (location := _location_of(array)) and location.protocol in ("http", "https", "s3"):
            self._store, self._path = LocationStore(location), ""  # So no outage reads as damage.
        self._extent = array.shards or array.chunks
        last_codec = array.compressors[-1] if array.compressors and not array.shards else None
        self._blosc = type(last_codec).__name__.startswith("Blosc")

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.select((slice(start, stop),))

    def select(self, selection: tuple[slice, ...]) -> np.ndarray:
        store = _CheckedStore(self._store)
        store.array = self
        metadata: Any = self._metadata
        array = zarr.Array(zarr.AsyncArray(metadata, StorePath(store, self._path)))

        def decode(box: tuple[slice, ...]) -> np.ndarray:
            try:
                return np.asarray(array[box]).astype(self.dtype, copy=False)
            except (BigsubspaceError, MemoryError, OSError):
                raise
            except Exception as error:  # Each codec has exception types of its own.
                pieces = self._pieces(box)
                if len(pieces) == 1:
                    (corner,) = pieces
                    key = self._metadata.encode_chunk_key(corner)
                    raise self.damaged(key, f"cannot be read ({redact(str(error))})") from None
                for piece in pieces.values():
                    decode(piece)
                raise

        return retried(lambda: decode(selection), f"read {self.location}")

    def _pieces(self, box: tuple[slice, ...]) -> dict[tuple[int, ...], tuple[slice, ...]]:
        """The stored objects that a box touches, by their place in the grid."""
        ranges = []
        for span, size, step in itertools.zip_longest(box, self.shape, self._extent):
            start, stop, _ = (span or slice(None)).indices(size)
            ranges.append(range(start // step, -(-stop // step)))
        return {
            corner: tuple(
                slice(i * step, (i + 1) * step)
                for i, step in zip(corner, self._extent, strict=True)
            )
            for corner in itertools.product(*ranges)
        }

    def damaged(self, key: str, fault: str) -> StoreError:
        """The error that names a chunk and its fault."""
        return StoreError(
            f"{self.location} is damaged: chunk {key} {fault}. Restore it from a copy."
        )


class _CheckedStore(WrapperStore):
    """Refuses what zarr would decode to wrong pixels in silence."""

    array: ForeignArray

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        array = self.array
        prefix = f"{array._path}/" if array._path else ""
        content = await self._store.get(key, prototype, byte_range)
        if content is None:
            document = "zarr.json" if array._metadata.zarr_format == 3 else ".zarray"
            if not await self._store.exists(prefix + document):
                raise unseen(array.location)
            if not array._sparse:
                raise StoreError(
                    f"{array.location} has no chunk {key.removeprefix(prefix)}. If it was lost or "
                    "never written, copy or write the array again. If it was left out for being "
                    "blank, ingest the array with --sparse (sparse=True in Python), or pass "
                    "dask.array.from_zarr(array) in its place."
                )
            return None
        expected = 1
        if isinstance(byte_range, RangeByteRequest):
            expected = byte_range.end - byte_range.start
        elif array._blosc:
            expected = max(16, int.from_bytes(content[_BLOSC_LENGTH].to_bytes(), "little"))
        if len(content) < expected:
            raise array.damaged(key.removeprefix(prefix), "is cut short")
        return content
