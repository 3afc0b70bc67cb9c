"""The cells of a text file or workbook, as text. `csv` and openpyxl do the reading."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import TYPE_CHECKING, NamedTuple

from bigsubspace.errors import InputError
from bigsubspace.ingestion.labelling.text import plain_text
from bigsubspace.storage.places.locations import Location

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell

_DELIMITERS = ",;\t|"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_LITERAL = r'(?:"[^"]*"|\\.)*'
_NUMBER_FORMAT = re.compile(rf"({_LITERAL})([#,]*)(0+)(?:\.(0*)(#*))?(%?)({_LITERAL})")
_AS_EXCEL_ROUNDS = Context(prec=400, rounding=ROUND_HALF_UP)


class Line(NamedTuple):
    """A row that is not empty, and its number in the file."""

    number: int
    cells: list[str]


class CellGrid(NamedTuple):
    """A sheet, or a text as one delimiter splits it. `fault` is why the lines end early."""

    lines: list[Line]
    sheet: str | None = None
    delimiter: str | None = None
    fault: str | None = None


def read_grids(location: Location, encoding: str | None) -> Iterator[list[CellGrid]]:
    """The ways to read a file: first the likely ones, and then that of splitting it at spaces."""
    with location.open() as file:
        content = file.read()
    name = location.name
    if content.startswith(_OLD_EXCEL):
        raise InputError(
            f"{name} is an old or encrypted Excel file. Save it as .xlsx or CSV UTF-8."
        )
    if content.startswith(b"PK\3\4"):
        yield _sheets(name, content)
        return
    try:
        text = plain_text(content.decode(encoding or "utf-8"))
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"{name} is not {encoding or 'UTF-8'} text ({error}). Save it as CSV UTF-8 or .xlsx, "
            "or name its encoding, as in --table-encoding cp1252 or --table-encoding utf-16."
        ) from None
    delimiters = [each for each in _DELIMITERS if each in text] or [","]
    yield [_split(io.StringIO(text, newline=""), each) for each in delimiters]
    yield [_split((line.strip().replace("\t", " ") for line in io.StringIO(text, None)), " ")]


def _split(lines: Iterable[str], delimiter: str) -> CellGrid:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[Line] = []
    fault = None
    try:
        rows.extend(Line(reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        fault = f"line {rows[-1].number + 1 if rows else 1}: {error}. Check its quotes"
    return CellGrid(_filled(rows), delimiter=delimiter, fault=fault)


def _sheets(name: str, content: bytes) -> list[CellGrid]:
    import openpyxl

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles it does not keep.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            grids = []
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state too small an extent.
                rows = ([plain_text(_shown(cell)) for cell in row] for row in sheet.iter_rows())
                lines = (Line(*numbered) for numbered in enumerate(rows, 1))
                grids.append(CellGrid(_filled(lines), sheet=sheet.title))
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"Cannot read {name} ({error}). Save it as .xlsx or CSV UTF-8.") from None
    return grids


def _shown(cell: "ReadOnlyCell") -> str:
    """A cell as Excel shows it. A formula's error is no value."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, int | float):
        return _shown_number(value, cell.number_format or "")
    return str(value)


def _shown_number(value: float, number_format: str) -> str:
    """Follows formats such as 000, 0.00, #,##0.0#, 0% and "S"00. Others give the plain number."""
    plain = str(int(value)) if value == int(value) else f"{value:.15g}"
    form = _NUMBER_FORMAT.fullmatch(number_format.partition(";")[0].removesuffix("_)").rstrip("_ "))
    if form is None:
        return plain
    before, grouping, zeros, fixed, optional, percent, after = (
        part or "" for part in form.groups()
    )
    step = Decimal(1).scaleb(-len(fixed + optional))
    number = _AS_EXCEL_ROUNDS.quantize(Decimal(plain).scaleb(2 if percent else 0), step)
    whole, _, decimals = format(abs(number), ",f" if "," in grouping else "f").partition(".")
    decimals = decimals.rstrip("0").ljust(len(fixed), "0")
    digits = whole.zfill(len(zeros)) + (f".{decimals}" if decimals else "")
    return "-" * (number < 0) + re.sub(r'["\\]', "", before + digits + percent + after)


def _filled(lines: Iterable[Line]) -> list[Line]:
    stripped = (Line(n, [cell.strip().rstrip("\0") for cell in cells]) for n, cells in lines)
    return [line for line in stripped if any(line.cells)]
