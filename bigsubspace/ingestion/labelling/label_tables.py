"""Label tables as spreadsheets save them. Every cell is text, as it was typed."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections import Counter
from dataclasses import dataclass
from typing import Any

from bigsubspace.errors import InputError
from bigsubspace.storage.locations import Location

_DELIMITERS = ",;\t|"
_KNOWN_COLUMNS = ("path", "label")
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"

Grid = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class LabelTable:
    """Columns by name, and the line of the file that each row came from."""

    name: str
    lines: list[int]
    columns: dict[str, list[str]]


def read_table(
    location: Location, keys: tuple[str, ...], encoding: str | None = None
) -> LabelTable:
    """The table under the first row that has one of `keys` as a cell."""
    with location.open() as file:
        content = file.read()
    name = location.name
    if content.startswith(_OLD_EXCEL):
        raise InputError(
            f"{name} is an old or encrypted Excel file. Save it as .xlsx or CSV UTF-8."
        )
    workbook = content.startswith(b"PK\3\4")
    grids = _sheets(name, content) if workbook else _splits(name, content, encoding, keys)
    headed = {
        title: grid[start:]
        for title, grid in grids.items()
        if (start := _header_row(grid, keys)) is not None
    }
    if not headed:
        first = next((cells for grid in grids.values() for _, cells in grid), [])
        raise InputError(
            f"{name} has no column headed `{keys[0]}`; it begins with {', '.join(first)[:80]!r}. "
            f"Head one column `{keys[0]}`, and the others with names such as `label`."
        )
    if workbook and len(headed) > 1:
        raise InputError(
            f"{name} has a table on each of the sheets {', '.join(headed)}. Keep only one."
        )
    return _table(name, max(headed.values(), key=lambda grid: len(grid[0][1])))


def _splits(
    name: str, content: bytes, encoding: str | None, keys: tuple[str, ...]
) -> dict[str, Grid]:
    """The text as each delimiter would split it. Only the right one isolates the header's names."""
    try:
        text = content.decode(encoding or "utf-8").removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"{name} is not {encoding or 'UTF-8'} text ({error}). Save it as CSV UTF-8 or .xlsx, "
            "or name its encoding, as in --table-encoding cp1252 or --table-encoding utf-16."
        ) from None
    grids = {}
    for delimiter in _DELIMITERS:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        rows: Grid = []
        try:
            rows.extend((reader.line_num, cells) for cells in reader)
            grids[delimiter] = _filled(rows)
        except csv.Error as error:
            if _header_row(_filled(rows), keys) is not None:
                line = rows[-1][0] + 1
                raise InputError(f"{name}, line {line}: {error}. Check its quotes.") from None
    return grids


def _sheets(name: str, content: bytes) -> dict[str, Grid]:
    import openpyxl

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles it does not keep.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            grids = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state too small an extent.
                rows = ([_typed(cell) for cell in row] for row in sheet.iter_rows())
                grids[sheet.title] = _filled(list(enumerate(rows, 1)))
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"Cannot read {name} ({error}). Save it as .xlsx or CSV UTF-8.") from None
    return grids


def _typed(cell: Any) -> str:
    """A cell as Excel shows it. A formula's error is no value."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, int | float) and value == int(value):
        padded = re.fullmatch("0+", cell.number_format or "")
        return str(int(value)).zfill(len(padded[0]) if padded else 0)
    return str(value)


def _filled(grid: Grid) -> Grid:
    stripped = ((line, [cell.strip().rstrip("\0") for cell in cells]) for line, cells in grid)
    return [(line, cells) for line, cells in stripped if any(cells)]


def _header_row(grid: Grid, keys: tuple[str, ...]) -> int | None:
    rows = (row for row, (_, cells) in enumerate(grid) if set(keys) & set(map(str.lower, cells)))
    return next(rows, None)


def _table(name: str, grid: Grid) -> LabelTable:
    (_, top), *body = grid
    header = [cell.lower() if cell.lower() in _KNOWN_COLUMNS else cell for cell in top]
    if repeated := [cell for cell, count in Counter(header).items() if cell and count > 1]:
        raise InputError(f"{name} has two columns headed {repeated[0]!r}. Rename one.")
    body = [(line, cells) for line, cells in body if cells != top]  # Tables pasted together.
    # pandas and R write their row numbers in a first column with no name.
    numbered = not header[0] and all(cells[0].isdigit() for _, cells in body)
    for line, cells in body:
        for place, cell in enumerate(cells[numbered:], numbered):
            if cell and (place >= len(header) or not header[place]):
                raise InputError(
                    f"{name}, line {line}: {cell!r} is under no heading. Name its column, or put "
                    "quotes around a value that holds the delimiter."
                )
    columns = {
        heading: [cells[place] if place < len(cells) else "" for _, cells in body]
        for place, heading in enumerate(header)
        if heading
    }
    return LabelTable(name, [line for line, _ in body], columns)
