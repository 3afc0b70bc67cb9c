"""Writing on a local or mounted disk."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from bigsubspace.errors import InputError

PARTIAL_SUFFIX = ".partial"


def check_folder_of(target: Path) -> None:
    """Refuse a path whose folder cannot be made, or written in."""
    nearest = next(folder for folder in (target, *target.parents) if os.path.exists(folder))
    if nearest == target and not target.is_dir():
        nearest = target.parent
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(
            f"Cannot write {target}: {nearest} is not a folder that you may write in. "
            "Choose another place."
        )


@contextmanager
def renamed_into_place(target: Path) -> Iterator[IO[bytes]]:
    """A file to write, which becomes `target` only when the block ends without error."""
    partial = target.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}. Check the folder.") from None
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # Or a power cut could leave the name without the content.
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    """Give a file a second name, which costs no time or room on a disk that has hard links."""
    target.parent.mkdir(exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        with source.open("rb") as original, renamed_into_place(target) as copy:
            shutil.copyfileobj(original, copy)
