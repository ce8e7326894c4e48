"""Label, and run again: with the stages in this process, and with `induda.adapt`."""

import contextlib
import csv
import json
import shutil

import pyarrow as pa
import pytest
from bs4 import BeautifulSoup
from support import CLASSES, QUICK, fill_in, metrics_of, predictions_of, rearranged, run_stages

import induda
from induda import layout
from induda.errors import InputError
from induda.labelling import NO_CLASS, UNTAUGHT
from induda.labelling.labellers import LABELLERS
from induda.project.create import initialised
from induda.review.choice import COLUMNS
from induda.review.sheet import write_sheet
from induda.stages import report
from induda.storage.files import write_json
from induda.storage.tables import write_table
from induda.validation import read_params

MODEL = "out/model/model.safetensors"


def test_only_taught_labels_reach_training_and_without_paths(
    finished, shapes, tmp_path, monkeypatch
):
    seen, labeller = [], LABELLERS["refined"]
    monkeypatch.setitem(LABELLERS, "refined", lambda e: seen.append(e.taught) or labeller(e))
    taught = "path,purpose,label\n1-0.png,teach,disc\n0-0.png,,none of these\n"
    (tmp_path / "a.csv").write_text(taught)
    (tmp_path / "b.csv").write_text(taught + "2-0.png,audit,bar")
    flat = rearranged(shapes[1], tmp_path / "flat", lambda c, f: f)
    a = run_stages(tmp_path / "a", *shapes, labels=str(tmp_path / "a.csv"))
    b = run_stages(tmp_path / "b", shapes[0], flat, labels=str(tmp_path / "b.csv"))

    wanted = {"disc/1-0.png": CLASSES.index("disc"), "bar/0-0.png": NO_CLASS}
    rows = sorted(predictions_of(a), key=lambda row: row["row"])
    assert len(seen) >= 4
    assert all(t.tolist() == [wanted.get(r["path"], UNTAUGHT) for r in rows] for t in seen)
    for file in ("out/plan/taught.json", "out/target/hashes.json", MODEL):
        assert (a / file).read_bytes() == (b / file).read_bytes()
    assert list(map(len, json.loads((b / "out/plan/taught.json").read_text()))) == [32, 32]
    assert (metrics_of(a)["scored_images"], metrics_of(b)["scored_images"]) == (28, 1)
    assert {r["path"] for r in rows if r["taught"] and not r["true_label"]} == set(wanted)


def test_python_gives_the_same_review_and_takes_it_back(finished, shapes, tmp_path):
    induda.adapt(*shapes, ["demo"], QUICK).save(tmp_path)
    for name in ("review.csv", "review.html"):
        assert (tmp_path / name).read_bytes() == (finished / "out" / name).read_bytes()
    filled = fill_in(tmp_path / "review.csv", most=20).read_bytes()
    result = induda.adapt(*shapes, ["demo"], QUICK, labels=tmp_path / "review.csv")
    assert result.metrics["taught_images"] == 15 and result.review["label"].null_count == 10
    with pytest.warns(UserWarning, match="your file of labels"):
        result.save(tmp_path)
    assert (tmp_path / "review.csv").read_bytes() == filled


def test_the_report_leads_with_a_better_source_only_and_shows_the_unfamiliar(finished, tmp_path):
    with contextlib.chdir(shutil.copytree(finished, tmp_path / "run")):
        rows = [row | {"unfamiliar": 1 - row["row"] / 5} for row in predictions_of(finished)]
        write_table(layout.PREDICTIONS, pa.Table.from_pylist(rows))
        write_json(layout.METRICS, metrics_of(finished) | {"accuracy": 0.0})
        report.stage(read_params())
        page = BeautifulSoup(layout.REPORT.read_text(), "html.parser")
    assert "out/pretrain/source-only" in page.section.text
    shown = [image["alt"] for image in page.select("#unfamiliar img")]
    assert shown == [row["path"] for row in sorted(rows, key=lambda row: row["row"])[:3]]


def test_an_edited_sheet_is_replaced_only_once_a_copy_is_in_use(tmp_path):
    sheet, copy, review = tmp_path / "review.csv", tmp_path / "copy.csv", COLUMNS.empty_table()
    assert write_sheet(sheet, review, None) == write_sheet(sheet, review, None) == []
    sheet.write_text("mine")
    copy.write_text("other")
    for labels in (None, copy, sheet):
        assert write_sheet(sheet, review, labels) and sheet.read_text() == "mine"
    shutil.copy(sheet, copy)
    assert not write_sheet(sheet, review, copy)
    assert next(csv.reader(sheet.open())) == ["path", "purpose", "suggestion", "label"]


def test_init_checks_labels_first_and_drops_them_with_their_target(shapes, tmp_path, capsys):
    def init(**values):
        with initialised(tmp_path / "p", ["demo"], {k: str(v) for k, v in values.items()}):
            return read_params(tmp_path / "p/params.yaml").labels

    file = tmp_path / "labels.csv"
    file.write_text("path,label\nbar/0-0.png,bat")
    with pytest.raises(InputError, match="nearest is 'bar'"):
        init(source=shapes[0], target=shapes[1], labels=file)
    assert not (tmp_path / "p").exists()
    file.write_text("path,label\nbar/0-0.png,bar")
    assert init(source=shapes[0], target=shapes[1], labels=file) == str(file)
    assert init(target=shapes[1]) == str(file)
    assert init(target=shapes[0]) is None and "another target" in capsys.readouterr().err
