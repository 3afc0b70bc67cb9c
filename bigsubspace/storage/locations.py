"""A local path or fsspec URL, with retries, all-or-nothing writes and a name fit to print."""

import errno
import io
import os
import posixpath
import re
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar
from urllib.parse import urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem, make_path_posix

from bigsubspace.errors import BigsubspaceError, InputError, StoreError

T = TypeVar("T")
Url: TypeAlias = "str | os.PathLike[str] | Location"

PARTIAL_SUFFIX = ".partial"
RETRY_PAUSES = (0.1, 0.5, 2.0)
_FETCH_BYTES = 4 << 20
_ABSENT = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_LASTING_ERRNOS = {errno.EACCES, errno.EEXIST, errno.EINVAL, errno.ENOSPC, errno.EROFS}


def redact(text: str) -> str:
    """Drop the user, password and query of every URL in `text`."""
    # A password may hold a slash, as AWS keys do. Digits and a slash after the colon are a port.
    text = re.sub(r"(?<=://)(?:[^/\s:@\[]*:(?!\d+/)[^\s@]*)?[^/\s]*@", "", text)
    return re.sub(r"(\w://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def retried(action: Callable[[], T], what: str) -> T:
    """Run a storage call, again if the failure may pass. A missing file is left to the caller."""
    pauses = iter(RETRY_PAUSES)
    while True:
        try:
            return action()
        except (BigsubspaceError, MemoryError, *_ABSENT):
            raise
        except Exception as error:  # Each fsspec backend has exception types of its own.
            code = getattr(error, "errno", None)
            lasting = isinstance(error, PermissionError) or code in _LASTING_ERRNOS
            pause = None if lasting else next(pauses, None)
            if pause is None:
                # Not chained: the original message may quote a signed URL.
                raise StoreError(
                    f"Cannot {what}: {type(error).__name__}: {redact(str(error))}. "
                    "Check the path, the permissions and the connection."
                ) from None
            time.sleep(pause)


@dataclass(frozen=True, repr=False)
class Location:
    """An absolute path or URL. `str` of it holds no secret."""

    url: str
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, url: Url, storage_options: Mapping[str, Any] | None = None) -> "Location":
        """The location of a path or URL. One that is a location already keeps its options."""
        if isinstance(url, Location):
            return url
        if not isinstance(url, str | os.PathLike):
            raise InputError(
                f"A path or URL is needed, not a {type(url).__name__}. Check the order."
            )
        text = os.fspath(url)
        if lone := re.match(r"(\w\w+):/(?!/)", text):
            raise InputError(
                f"{redact(text.replace(':/', '://', 1))} needs both slashes after "
                f"{lone[1]}:, and must be given as text, since pathlib drops one."
            )
        if not text:
            raise InputError("The path is empty. Give a file, a folder or a URL.")
        text = text.removeprefix("file://")
        absolute = text.rstrip("/") if "://" in text else os.path.abspath(make_path_posix(text))
        return cls(absolute, dict(storage_options or {}))

    def __str__(self) -> str:
        return redact(self.url)

    __repr__ = __str__

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url}/{name}", self.options)

    @property
    def name(self) -> str:
        """The last part of the path, without a query."""
        return posixpath.basename(str(self))

    @property
    def parent(self) -> "Location":
        """The folder above, with the same options."""
        return Location(posixpath.dirname(self.url), self.options)

    @property
    def is_local(self) -> bool:
        """Whether this is a plain path."""
        return "://" not in self.url

    @property
    def service(self) -> str | None:
        """Who would be sent the credentials: the protocol, with any host. None for a local path."""
        if self.is_local:
            return None
        parts = urlsplit(str(self).rpartition("::")[2])
        hosted = parts.scheme in ("http", "https", "ftp", "sftp", "ssh")
        return f"{parts.scheme}://{parts.netloc if hosted else ''}"

    def resolve(self) -> tuple[fsspec.AbstractFileSystem, str]:
        """The file system, and the path in it."""
        if self.is_local:
            return LocalFileSystem(), self.url
        try:
            return fsspec.core.url_to_fs(self.url, **self.options)
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot use {self}: {redact(str(error))}") from None

    def _call(self, verb: str, action: Callable[[Any, str], T]) -> T:
        fs, path = self.resolve()
        fs.invalidate_cache()  # Other processes write here too.
        return retried(lambda: action(fs, path), f"{verb} {self}")

    def read(self, start: int | None = None, stop: int | None = None) -> bytes | None:
        """The bytes in a range, fewer if the file ends early, or None if there is no file."""

        def fetch(fs: Any, path: str) -> bytes:
            try:
                return fs.cat_file(path, start=start, end=stop)
            except OSError as error:
                if start is not None and error.errno == errno.EINVAL:  # S3: range past the end.
                    return b""
                raise

        try:
            return self._call("read", fetch)
        except _ABSENT:
            return None

    def info(self) -> dict[str, Any] | None:
        """What the file system knows of this path, or None if nothing is there."""
        try:
            return self._call("look up", lambda fs, path: fs.info(path))
        except _ABSENT:
            return None

    def is_folder(self) -> bool:
        """Whether a folder, or a prefix in an object store, is there."""
        return (self.info() or {}).get("type") == "directory"

    def children(self) -> list[str]:
        """The names in this folder; none if there is no folder."""
        try:
            paths = self._call("list", lambda fs, path: set(fs.ls(path, detail=False)) - {path})
        except _ABSENT:
            return []
        return sorted(filter(None, map(posixpath.basename, paths)))

    def open(self) -> IO[bytes]:
        """The file, to read and seek in. Each fetch from a remote one is retried."""
        info = self.info()
        if info is None or info["type"] == "directory":
            raise InputError(f"There is no file {self}. Check the path.")
        if self.is_local:
            return self._call("read", lambda fs, path: open(path, "rb"))
        if info["size"] is None:
            raise InputError(f"The server does not give the size of {self}. Download it first.")
        return io.BufferedReader(_RemoteFile(self, info["size"]), _FETCH_BYTES)

    def write(self, content: bytes) -> None:
        """Replace the file in one step."""
        with self._writing():
            self._call("write", lambda fs, path: self._put(fs, path, content))

    def _put(self, fs: Any, path: str, content: bytes) -> None:
        if self.is_local:
            with self._renamed_into_place() as file:
                file.write(content)
        else:
            fs.pipe_file(path, content)

    @contextmanager
    def creating(self) -> Iterator[IO[bytes]]:
        """A file to write, which takes this name only when the block ends without error."""
        if self.is_local:
            with self._renamed_into_place() as file:
                yield file
            return
        with tempfile.NamedTemporaryFile() as spool:
            yield spool
            spool.flush()
            with self._writing():
                self._call("write", lambda fs, path: fs.put_file(spool.name, path))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except _ABSENT as error:
            raise InputError(
                f"Cannot write {self}: {redact(str(error))}. Check the folder or bucket."
            ) from None

    @contextmanager
    def _renamed_into_place(self) -> Iterator[IO[bytes]]:
        target = Path(self.url)
        partial = target.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.touch()
        except OSError as error:
            raise InputError(f"Cannot write {self}: {error.strerror}. Check the folder.") from None
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())  # Or a power cut could leave the name without the content.
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def remove(self) -> None:
        """Delete this file or folder, if it is there."""
        with suppress(*_ABSENT):
            self._call("delete", lambda fs, path: fs.rm(self._literal(path), recursive=True))

    def move_to(self, target: "Location") -> None:
        """Rename this folder. An object store copies it on the server."""
        destination = target.resolve()[1]
        if self.is_local:
            self._call("move", lambda fs, path: os.rename(path, destination))
            return
        for file in self.files():
            copy = f"{destination}/{file}"
            (self / file)._call("copy", lambda fs, path, copy=copy: fs.cp_file(path, copy))  # type: ignore[misc]
        self.remove()

    def files(self) -> dict[str, dict[str, Any]]:
        """What is known of every file below this folder, by relative path."""
        root = self.resolve()[1].rstrip("/")
        found = self._call("list", lambda fs, path: fs.find(path, detail=True))
        return {
            path[len(root) + 1 :]: info
            for path, info in found.items()
            if path.startswith(f"{root}/") and not path.endswith("/")
        }

    def _literal(self, path: str) -> str:
        """`path` as a remote `rm` must see it, which would take `run[1]` for a pattern."""
        return path if self.is_local else re.sub(r"([*?\[])", r"[\1]", path)


class _RemoteFile(io.RawIOBase):
    """Reads through `Location.read`, so that a network fault is never taken for a damaged file."""

    def __init__(self, location: Location, size: int) -> None:
        self.location, self.size, self.position = location, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.position, self.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "seek before the start of the file")
        self.position = position
        return position

    def readall(self) -> bytes:
        return self.read(max(0, self.size - self.position)) or b""

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self.size - self.position))
        content = self.location.read(self.position, self.position + count) if count else b""
        if content is None or len(content) != count:
            raise StoreError(
                f"{self.location} has changed while it was read, or its server cannot send part "
                "of a file. Download it first."
            )
        buffer[:count] = content
        self.position += count
        return count
