"""Results of finished tasks, kept in storage so that an interrupted job can resume.

A result's name is a hash of the data's identity, the task's function with all its settings and
any code of the user's, and the package version. Nothing else can be found under that name.
"""

import dataclasses
import hashlib
import io
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from bigsubspace import __version__
from bigsubspace.engine.runtime.fingerprints import fingerprint
from bigsubspace.errors import InputError, StoreError
from bigsubspace.storage.arrays import unseen
from bigsubspace.storage.places.locations import Location

T = TypeVar("T")

DIGEST_BYTES = 32
# The folder that keeps the resources which the first run was planned for.
PLANS = "plans"

_active: ContextVar["Checkpoint | None"] = ContextVar("checkpoint", default=None)
_ARRAY_BUILDERS = {"_frombuffer", "_reconstruct", "dtype", "ndarray", "scalar"}


class _NotKeptError(StoreError):
    """A result is absent or damaged."""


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

    root: Location

    def remember(self, key: str, make: Callable[[], T]) -> T:
        """The result kept under `key`; where that is absent or damaged, `make` it and keep it."""
        with suppress(_NotKeptError):
            return self.recall(key)
        if self.marker.info() is None:
            raise unseen(f"the checkpoint {self.root.parent}")
        result = make()
        payload = pickle.dumps(result, protocol=5)
        (self.root / key).write(_digest(key, payload) + payload)
        return result

    def recall(self, key: str) -> Any:
        """The result kept under `key`, which must be sound."""
        kept = memoryview((self.root / key).read() or b"")
        if kept[:DIGEST_BYTES] == _digest(key, kept[DIGEST_BYTES:]):
            with suppress(pickle.UnpicklingError):
                return _DataOnly(io.BytesIO(kept[DIGEST_BYTES:])).load()
        raise _NotKeptError(f"{self.root / key} is missing or damaged. Run the job again.")

    def holds(self, key: str) -> bool:
        """Whether a sound result is kept under `key`."""
        try:
            self.recall(key)
        except _NotKeptError:
            return False
        return True

    def keys(self, folder: str) -> set[str]:
        """The keys that begin with ``folder/``, whether or not their results are sound."""
        return {f"{folder}/{name}" for name in (self.root / folder).children()}

    def forget(self, folder: str) -> None:
        """Delete the results whose keys begin with ``folder/``."""
        (self.root / folder).remove()

    @property
    def marker(self) -> Location:
        """Written by the client, so a worker that lacks it is looking at some other disk."""
        return self.root / "README"


def _digest(key: str, payload: bytes | memoryview) -> bytes:
    # The version is that of the process that did the work, which need not be the client's.
    digest = hashlib.sha256(f"{__version__}/{key}".encode())
    digest.update(payload)
    return digest.digest()


def job_key(name: str, identity: str | None, *settings: object) -> str:
    """The folder in which one pass over identified data keeps its results."""
    if identity is None:
        raise InputError(
            "A checkpoint needs input that can be recognised again, and a slice, a Dask array or a "
            "Zarr array from other software can change without trace. Use the arrays of "
            "bs.open_dataset as they come (bs.write_dataset stores any array), or NumPy arrays."
        )
    return f"{name}-{fingerprint(identity, *settings)}"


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
    opened = Checkpoint(Location.of(folder) / f"bigsubspace-{__version__}")
    if opened.marker.info() is None:
        opened.marker.write(b"Finished parts of bigsubspace jobs. Delete when the jobs are done.\n")
    token = _active.set(opened)
    try:
        yield
    except MemoryError:
        # The remedy is more memory, which a plan made for the old amount would not use.
        opened.forget(PLANS)
        raise
    finally:
        _active.reset(token)
