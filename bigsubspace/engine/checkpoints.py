"""Results of finished tasks, kept in storage so that an interrupted job can resume.

A result's name is a hash of the data's identity, the task's function with all its settings, and
the package version. Nothing made from other data or settings can be found under that name.
"""

import dataclasses
import hashlib
import io
import os
import pickle
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import fsspec
from dask.base import tokenize

from bigsubspace import __version__
from bigsubspace.errors import InputError

T = TypeVar("T")

_active: ContextVar["Checkpoint | None"] = ContextVar("checkpoint", default=None)
_ARRAY_BUILDERS = {"_frombuffer", "_reconstruct", "dtype", "ndarray", "scalar"}


class _DataOnly(pickle.Unpickler):
    """Builds arrays and our own records, and nothing that could run someone else's code."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package == "numpy" and name in _ARRAY_BUILDERS:
            return super().find_class(module, name)
        if package == "bigsubspace" and name.isidentifier():
            found = super().find_class(module, name)
            if dataclasses.is_dataclass(found) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} does not belong in a checkpoint")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A folder of results, which the client and the workers each reach for themselves."""

    url: str

    def remember(self, key: str, make: Callable[[], T]) -> T:
        """The result kept under `key`; where that is absent or damaged, `make` it and keep it."""
        filesystem, path = self._locate(key)
        with suppress(FileNotFoundError):
            kept = memoryview(filesystem.cat_file(path))
            if kept[:32] == _digest(key, kept[32:]):
                return _DataOnly(io.BytesIO(kept[32:])).load()
        result = make()
        payload = pickle.dumps(result, protocol=5)
        filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
        filesystem.pipe_file(path, _digest(key, payload) + payload)
        return result

    def forget(self, folder: str) -> None:
        """Delete the results whose keys begin with ``folder/``."""
        filesystem, path = self._locate(folder)
        filesystem.invalidate_cache(path)
        with suppress(FileNotFoundError):
            filesystem.rm(path, recursive=True)

    def _locate(self, key: str) -> tuple[Any, str]:
        filesystem, root = fsspec.url_to_fs(self.url, use_listings_cache=False)
        return filesystem, f"{root}/bigsubspace-{__version__}/{key}"


def _digest(key: str, payload: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(payload)
    return digest.digest()


def job_key(name: str, identity: str | None, *settings: object) -> str:
    """The folder in which one pass over identified data keeps its results."""
    if identity is None:
        raise InputError(
            "A checkpoint needs input that can be recognised again, and a Dask array or a Zarr "
            "array from other software can change without trace. Use the arrays of "
            "bs.open_dataset as they come (bs.write_dataset stores any array), or NumPy arrays."
        )
    return f"{name}-{tokenize(identity, *settings)}"


def active_checkpoint() -> Checkpoint | None:
    """The checkpoint of the enclosing `checkpoint` block, if there is one."""
    return _active.get()


@contextmanager
def checkpoint(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Make whatever runs inside the block resumable.

    Parameters
    ----------
    folder : path or URL
        Where finished partitions are kept. The workers must be able to write there. Run the same
        code with the same folder to resume, and delete the folder when the job is done.
    """
    filesystem, root = fsspec.url_to_fs(os.fspath(folder))
    opened = Checkpoint(filesystem.unstrip_protocol(root))
    try:
        opened.remember("opened", lambda: uuid.uuid4().hex)
    except OSError as error:
        raise InputError(
            f"Cannot keep a checkpoint in {folder}: {error}. Name a folder that can be written."
        ) from error
    token = _active.set(opened)
    try:
        yield
    finally:
        _active.reset(token)
