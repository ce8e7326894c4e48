"""The file of labels, as people and spreadsheets save it."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from induda.data.entries import Entry
from induda.errors import InputError
from induda.review.choice import COLUMNS
from induda.review.reading import read_labels
from induda.review.sheet import write_sheet

CLASSES = ["Back_Pack", "007", "NA", "=1+1", "a, b", "crème", "True"]
SOURCE = [Entry("", label=name) for name in CLASSES]
HASHES = {"x/1.png": "1", "x/2.png": "2", "y/2.png": "3", "copy.png": "1", '=é, "q".png': "4"}
BOTH = [("x/1.png", "teach", "Back_Pack"), ("y/2.png", "audit", None)]


@pytest.fixture
def read(tmp_path):
    target = [Entry(path, f"{tmp_path}/new/{path}", hash=hash_) for path, hash_ in HASHES.items()]

    def read(content, name="labels.csv"):
        if isinstance(content, str | bytes):
            file = tmp_path / name.partition("::")[0]
            file.write_bytes(content.encode() if isinstance(content, str) else content)
            content = tmp_path / name
        return [(x.path, x.purpose, x.name) for x in read_labels(content, SOURCE, target)]

    return read


FILLED = (
    "path,purpose,suggestion,label\nx/1.png,teach,NA,Back_Pack\nx/2.png,teach,007,\n"
    "y/2.png,audit,,none of these\n"
)


@pytest.mark.parametrize(
    "content",
    [
        FILLED,
        FILLED.replace(",", ";").replace("\n", "\r\n").replace("/", "\\").encode("utf-8-sig"),
        FILLED.replace(",", "\t").encode("utf-16"),
        f"My review,,,\n{FILLED},,,\n",
        "Label,Path,Purpose\n back pack ,new/x/1.png,\nskip,x/2.png,\nNone of these,y/2.png,Audit",
        "path,purpose,label\n1,,backpack\ny/2,audit,none of these\ngone.png,teach,\n",
    ],
)
def test_a_review_reads_alike_however_it_is_saved(read, content):
    assert read(content) == BOTH


def test_other_tables_and_pythons_values(read, tmp_path):
    table = pa.Table.from_pylist([{"path": "x/1.png", "label": "Back_Pack"}])
    pq.write_table(table, tmp_path / "t.parquet")
    for found in (
        read("x/1.png Back_Pack", "t.txt"),
        read(f"{tmp_path}/new/x/1.png,Back_Pack"),
        read('{"file": "x/1.png", "class": "Back_Pack"}', "t.jsonl"),
        read("path,label,mine\nx/1.png,NA,Back_Pack", "t.csv::mine"),
        read(tmp_path / "t.parquet"),
        read({tmp_path / "new/x/1.png": "Back_Pack", "x/2.png": None}),
        read(table),
    ):
        assert found == BOTH[:1]


@pytest.mark.parametrize(("cell", "name"), [("7", "007"), ("7.0", "007"), ("TRUE", "True")])
def test_a_class_that_a_spreadsheet_has_respelled(read, cell, name):
    assert read(f"path,label\nx/1.png,{cell}")[0][2] == name


@pytest.mark.parametrize("name", CLASSES)
def test_text_stays_text_and_comes_back(read, tmp_path, name):
    row = {"path": '=é, "q".png', "purpose": "audit", "suggestion": name, "label": name}
    write_sheet(tmp_path / "review.csv", pa.Table.from_pylist([row], COLUMNS), None)
    written = (tmp_path / "review.csv").read_text("utf-8")
    assert written.count("=") == written.count("'=")
    assert read(tmp_path / "review.csv") == [(row["path"], "audit", name)]


def test_a_copy_of_a_taught_image_is_no_audit_image(read):
    assert read("path,purpose,label\ncopy.png,audit,NA\nx/1.png,teach,NA") == [
        ("x/1.png", "teach", "NA")
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\nx/11.png,NA", "'x/11.png'.* nearest is 'x/1.png'"),
        ("path,label\nother/x/1.png,NA", "no usable image"),
        ("path,label\n2.png,NA", "fits several images"),
        ("path,label\nx/1.png,bakpack", "'bakpack'.* nearest is 'Back_Pack'"),
        ("path,label\nx/1.png,NA\ncopy.png,007", "x/1.png is 'NA', and copy.png is '007'"),
        ("path,purpose,label\nx/1.png,test,NA", "purpose 'test'"),
        ("path,purpose,suggestion,label\nx/1.png,teach,NA,", "holds no label"),
        ("path,suggestion\nx/1.png,NA", "holds no label"),
        ("x/1.png,teach,NA,", "holds no label"),
        ("", "holds no label"),
        (["x/1.png"], "a file, a mapping"),
    ],
)
def test_what_cannot_be_used_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
