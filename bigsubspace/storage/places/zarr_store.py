"""A remote location as a store that the zarr library can read."""

import asyncio
from collections.abc import AsyncIterator, Iterable

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from bigsubspace.storage.places.locations import Location

# What is looked for in a group, whatever its index page shows: a web server need not have one.
USUAL_ARRAYS = ("images", "label", "labels", "path")


class ReadOnlyStore(Store):
    """A store that needs only `get` and `exists`. Every kind of read goes through `get`."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self) -> None:
        super().__init__(read_only=True)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")


class LocationStore(ReadOnlyStore):
    """Reads through `Location`, which retries, keeps a query and reports each failure as it is."""

    supports_listing = True

    def __init__(self, location: Location) -> None:
        super().__init__()
        self.location = location

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LocationStore) and other.location == self.location

    def __repr__(self) -> str:
        return str(self.location)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        content = await asyncio.to_thread((self.location / key).read, *_limits(byte_range))
        return None if content is None else prototype.buffer.from_bytes(content)

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self.location / key).info) is not None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = self.location / prefix
        names = await asyncio.to_thread(folder.children)
        for name in names or (USUAL_ARRAYS if folder.is_web else ()):
            yield name

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in await asyncio.to_thread(self.location.files):
            if key.startswith(prefix):
                yield key


def _limits(byte_range: ByteRequest | None) -> tuple[int | None, int | None]:
    match byte_range:
        case None:
            return None, None
        case RangeByteRequest():
            return byte_range.start, byte_range.end
        case OffsetByteRequest():
            return byte_range.offset, None
    return -byte_range.suffix, None
