"""Each image gets its own label, from a folder, a pattern or a table as people save it."""

import datetime

import numpy as np
import openpyxl
import pytest

import bigsubspace as bs
from bigsubspace.errors import InputError

TABLE = "path,label,site\na/10.png,007,Zürich\nb/3.png,-1,\na/1.png,NA,x y\na/2.png,1.50,z\n"
EXPECTED = {1: ("NA", "x y"), 2: ("1.50", "z"), 10: ("007", "Zürich"), 3: ("-1", "")}


@pytest.fixture
def ingest(tree, tmp_path):
    folder = tree({"a/1.png": 1, "a/2.png": 2, "a/10.png": 10, "b/3.png": 3})

    def run(table=None, **options):
        if table is not None:
            options["label_table"] = tmp_path / "labels"
            options["label_table"].write_bytes(table.encode() if isinstance(table, str) else table)
        return bs.ingest(folder, tmp_path / "d", **options)

    return run


def by_pixel(ds, *names):
    rows = zip(*(ds[name].values.tolist() for name in names), strict=True)
    return dict(zip(ds.images.values[:, 0, 0].tolist(), rows, strict=True))


VARIANTS = {
    "plain": TABLE,
    "bom and crlf": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "old mac": TABLE.replace("\n", "\r"),
    "semicolons": "sep=;\n" + TABLE.replace(",", ";"),
    "tabs": TABLE.replace(",", "\t"),
    "spaces": TABLE.replace(",", " , "),
    "quotes": TABLE.replace("NA", '"NA"').replace("path", '"path"'),
    "backslashes": TABLE.replace("a/", ".\\a\\"),
    "absolute": TABLE.replace("a/", "C:\\Users\\me\\photos\\a\\"),
    "bare names": TABLE.replace("a/", "").replace("b/", ""),
    "title and gaps": "Labels; 2024, final,,\n,,\n" + TABLE.replace("\n", "\n\n,,\n"),
    "capitals": TABLE.replace("path,label", "Path,LABEL"),
    "empty columns": "".join(f",{line},,\n" for line in TABLE.splitlines()),
    "row numbers": "".join(f"{n or ''},{line}\n" for n, line in enumerate(TABLE.splitlines())),
    "repeated header": TABLE.replace("a/1.png", "path,label,site\na/1.png"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_tables_as_spreadsheets_save_them(ingest, variant):
    ds = ingest(VARIANTS[variant])
    assert by_pixel(ds, "label", "site") == EXPECTED
    assert ds.path.values.tolist() == ["a/1.png", "a/2.png", "a/10.png", "b/3.png"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(ingest, encoding):
    with pytest.raises(InputError, match="--table-encoding"):
        ingest(TABLE.encode(encoding))
    ds = ingest(TABLE.encode(encoding), table_encoding=encoding)
    assert by_pixel(ds, "label", "site") == EXPECTED


def test_excel_cells_are_read_as_shown(ingest, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes only"])
    sheet = book.create_sheet("Labels")
    for row in [
        ["Study 4"],
        [],
        ["path", "label", "when"],
        ["a\\10.png", "007", datetime.date(2024, 2, 1)],
        ["a/1.png", 7, True],
        ["a/2.png", 7.0, 1.5],
        ["b/3.png", "NA"],
    ]:
        sheet.append(row)
    sheet["B5"].number_format = "0000"
    book.save(tmp_path / "book.xlsx")
    assert by_pixel(ingest(label_table=tmp_path / "book.xlsx"), "label", "when") == {
        10: ("007", "2024-02-01"),
        1: ("0007", "TRUE"),
        2: ("7", "1.5"),
        3: ("NA", ""),
    }
    book.copy_worksheet(sheet)
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(InputError, match="sheets Labels, Labels Copy"):
        ingest(label_table=tmp_path / "book.xlsx", force=True)


def test_every_mismatch_is_reported_by_name(ingest):
    with pytest.raises(InputError) as caught:
        ingest(TABLE.replace("b/3.png", "b/4.png") + "a\\2.png,other,\n")
    assert "Rows with no image file: b/4.png (line 3)" in str(caught.value)
    assert "Files with no row: b/3.png" in str(caught.value)
    assert "Files with duplicate rows: a/2.png (lines 5, 6)" in str(caught.value)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.replace("NA", ""), r"no label for a/1.png \(line 4\)"),
        ("file,label\nx.png,1\n", "no column whose cells name"),
        (TABLE.replace("site", "Label"), "two columns headed 'label'"),
        (TABLE.replace("x y", "x,y"), "line 4: 'y' is under no heading"),
        (TABLE.replace(",z", ',"z') + "more\n", "quotes"),
        (TABLE.replace("a/", "test/a/"), "Rows with no image file: test/a/10.png"),
        (TABLE.replace("site", "images"), "cannot be called 'images'"),
        ("", "no column whose cells name"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "old or encrypted Excel"),
        (b"\0\0\x08\x01\0\0\0\x04abcd", "no paths"),
    ],
)
def test_a_doubtful_table_is_refused(ingest, table, message):
    with pytest.raises(InputError, match=message):
        ingest(table)


def test_a_bare_name_must_fit_one_file(ingest, tree):
    tree({"b/1.png": 4})
    with pytest.raises(InputError, match=r"fit several files: 1\.png"):
        ingest(VARIANTS["bare names"])


def test_rows_of_excluded_skipped_and_stored_files_are_let_be(ingest, tree, tmp_path):
    tree({"a/2.png": b"spoiled"})
    ingest(TABLE, exclude="b", skip_bad=True)
    (tmp_path / "labels").write_text(TABLE.replace("a/2.png,1.50,z\n", ""), "utf-8")
    later = tree({"b/3.png": 3}, "later")
    ds = bs.ingest(later, tmp_path / "d", label_table=tmp_path / "labels", append=True)
    assert by_pixel(ds, "label", "site") == {n: EXPECTED[n] for n in (1, 10, 3)}


def test_named_groups_become_columns(ingest):
    ds = ingest(label_pattern=r"(?P<subject>\w)/(?P<label>\d+)")
    assert by_pixel(ds, "subject", "label") == {
        1: ("a", "1"),
        2: ("a", "2"),
        10: ("a", "10"),
        3: ("b", "3"),
    }
    ds = ingest(TABLE, label_pattern=r"(?P<subject>\w)/", force=True)
    assert by_pixel(ds, "subject", "label")[3] == ("b", "-1")
    assert np.array_equal(ingest(label_pattern=r"(\d+)", force=True).label, ["1", "2", "10", "3"])


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(", "no regular expression"),
        ("a", "names no group"),
        ("(a)/", "no label in b/3.png"),
        ("(?P<path>.)", "twice"),
    ],
)
def test_a_pattern_must_fit_every_file(ingest, pattern, message):
    with pytest.raises(InputError, match=message):
        ingest(label_pattern=pattern)


def test_an_image_beside_the_class_folders_is_no_class(ingest, tree, tmp_path):
    folder = tree({"montage.png": 0})
    with pytest.raises(InputError, match=r"beside the class folders.*montage\.png"):
        ingest()
    assert bs.ingest(folder / "b", tmp_path / "d").label.values.tolist() == ["b"]
