"""The columns of a set of images: from their folders, a pattern on their paths, or a table."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from bigsubspace.errors import InputError
from bigsubspace.ingestion.labelling.label_tables import LabelTable

Columns = dict[str, np.ndarray]
_NAMES_SHOWN = 20


def from_folders(paths: Sequence[str], top: str) -> Columns:
    """The name of the folder that each file is in. `top` is the name of the source itself."""
    folders = [path.rpartition("/")[0] for path in paths]
    if any(folders) and not all(folders):
        loose = [path for path, folder in zip(paths, folders, strict=True) if not folder]
        raise InputError(
            f"These images lie beside the class folders, so they have no label: {_listed(loose)}. "
            "Move or --exclude them, or give --label-table or --label-pattern."
        )
    names = {folder: _composed(posixpath.basename(folder) or top) for folder in set(folders)}
    return {"label": _text(map(names.__getitem__, folders))}


def from_pattern(paths: Sequence[str], pattern: str) -> Columns:
    """A column for each named group. A lone group without a name is `label`."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"--label-pattern {pattern!r} is no regular expression: {error}."
        ) from None
    groups = dict(compiled.groupindex) or ({"label": 1} if compiled.groups == 1 else {})
    if not groups:
        raise InputError(
            f"--label-pattern {pattern!r} names no group. Name each part to keep, as in "
            r"'subject(?P<label>\d+)'."
        )
    found = [compiled.search(_composed(path)) for path in paths]
    columns = {
        name: _text((match and match[group]) or "" for match in found)
        for name, group in groups.items()
    }
    blank = _blank_labels(columns)
    if missed := [path for row, path in enumerate(paths) if not found[row] or row in blank]:
        raise InputError(
            f"--label-pattern {pattern!r} finds no label in {_listed(missed)}. Change the pattern, "
            "or --exclude these files."
        )
    return columns


def from_table(paths: Sequence[str], table: LabelTable, top: str, others: Iterable[str]) -> Columns:
    """Each image's own row. Rows for `others`, files left out on purpose, are ignored."""
    if len(table.columns) < 2:
        raise InputError(f"{table.name} has only a `path` column. Add one such as `label`.")
    files = {_key(path): path for path in paths}
    known = _Paths({*files, *map(_key, others)}, top)
    rows_of: dict[str, list[int]] = defaultdict(list)
    faults: dict[str, list[str]] = defaultdict(list)
    for row, typed in enumerate(table.columns["path"]):
        matches = known.meant_by(typed)
        if len(matches) == 1:
            rows_of[matches[0]].append(row)
        else:
            fault = "Rows that fit several files" if matches else "Rows with no image file"
            faults[fault].append(f"{typed or 'an empty path'} (line {table.lines[row]})")
    for key, path in files.items():
        lines = [str(table.lines[row]) for row in rows_of[key]]
        if not lines:
            faults["Files with no row"].append(path)
        elif len(lines) > 1:
            faults["Files with duplicate rows"].append(f"{path} (lines {', '.join(lines)})")
    if faults:
        report = "".join(f"\n  {fault}: {_listed(names)}" for fault, names in faults.items())
        raise InputError(
            f"{table.name} does not match the images.{report}\n"
            "Give each image one row, with its path relative to the source, or --exclude it."
        )
    return _take(table, [rows_of[_key(path)][0] for path in paths], paths)


def in_order(paths: Sequence[str], table: LabelTable) -> Columns:
    """For the images of an array, which have an order but no names of their own."""
    check_count(table.name, len(table.lines), len(paths))
    return _take(table, range(len(paths)), paths)


def check_count(name: str, labels: int, images: int) -> None:
    """Refuse labels that are more or fewer than the images."""
    if labels != images:
        raise InputError(
            f"{name} has {labels} labels, but there are {images} images. Give one for each."
        )


class _Paths:
    """Finds the file that a typed path means."""

    def __init__(self, keys: set[str], top: str) -> None:
        self.keys, self.top = keys, _composed(top)
        self.by_name: dict[str, list[str]] = defaultdict(list)
        for key in keys:
            self.by_name[posixpath.basename(key)].append(key)
        self.by_ending: dict[str, dict[str, list[str]]] = {}

    def meant_by(self, typed: str) -> list[str]:
        """The path itself, the path after the source's own name, or paths that end in it."""
        key = _key(typed)
        parts = key.split("/")
        inside = ("/".join(parts[i + 1 :]) for i, part in enumerate(parts) if part == self.top)
        for candidate in (key, *inside):
            if candidate in self.keys:
                return [candidate]
        return self._endings(parts[-1]).get(key, [])

    def _endings(self, name: str) -> dict[str, list[str]]:
        if name not in self.by_ending:
            endings = self.by_ending[name] = defaultdict(list)
            for key in self.by_name.get(name, ()):
                parts = key.split("/")
                for start in range(1, len(parts)):
                    endings["/".join(parts[start:])].append(key)
        return self.by_ending[name]


def _take(table: LabelTable, rows: Sequence[int], paths: Sequence[str]) -> Columns:
    columns = {name: _text(cells)[rows] for name, cells in table.columns.items() if name != "path"}
    if blank := _blank_labels(columns):
        names = [f"{paths[row]} (line {table.lines[rows[row]]})" for row in sorted(blank)]
        raise InputError(f"{table.name} has no label for {_listed(names)}. Fill in these cells.")
    return columns


def _blank_labels(columns: Columns) -> set[int]:
    """Other columns may be notes, with gaps."""
    labels = next(iter(columns.values())) if len(columns) == 1 else columns.get("label")
    return set() if labels is None else set(np.flatnonzero(labels == "").tolist())


def _key(path: str) -> str:
    return posixpath.normpath(_composed(path).replace("\\", "/")).lstrip("/")


def _composed(text: str) -> str:
    """macOS spells an accented letter in a file name as two characters, and a keyboard as one."""
    return unicodedata.normalize("NFC", text)


def _text(values: Iterable[str]) -> np.ndarray:
    return np.fromiter(values, object)


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
