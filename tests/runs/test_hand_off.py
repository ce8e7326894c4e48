"""`predict -o FOLDER/` and `-o FILE.json`."""

import json
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from support import predictions_of

from induda.cli.hand_off import sort_into_folders
from induda.cli.predict import predict
from induda.data.entries import Entry
from induda.errors import InputError
from induda.predictor import Prediction


def test_images_are_sorted_into_a_new_folder_only(finished, shapes, tmp_path):
    def sort(folder):
        predict(finished / "out/model", [str(shapes[1])], folder, as_folder=True)

    sort(tmp_path / "sorted")
    found = {file.name: file for file in tmp_path.rglob("*.png")}
    for row in predictions_of(finished):
        file = found.pop(Path(row["path"]).name)
        assert file.parent.name == row["label"]
        assert file.read_bytes() == (shapes[1] / row["path"]).read_bytes()
    assert not found
    with pytest.raises(InputError, match="new or empty"):
        sort(tmp_path / "sorted")
    with pytest.raises(InputError, match="each image twice"):
        sort(shapes[1] / "sorted")


def test_the_doubtful_go_apart_and_no_name_collides_or_escapes(shapes, tmp_path):
    entry = Entry("../x/1.png", str(shapes[1] / "bar/0-0.png"))
    found = [("a", 0.9), ("a", 1), ("a", 0.89), ("../b", 1), ("_doubtful", 1)]
    sort_into_folders(((entry, Prediction(*pair)) for pair in found), tmp_path / "s")
    assert {str(file.relative_to(tmp_path / "s")) for file in tmp_path.rglob("*.png")} == {
        "a/1.png",
        "a/1-1.png",
        "_doubtful/a/1.png",
        "%2E.%2Fb/1.png",
        "%5Fdoubtful/1.png",
    }


def test_label_studios_tasks(finished, shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT", str(shapes[1].parent))
    predict(finished / "out/model", [str(shapes[1])], tmp_path / "tasks.json")
    found = {
        parse_qs(urlsplit(task["data"]["image"]).query)["d"][0]: result["value"]["choices"]
        for task in json.loads((tmp_path / "tasks.json").read_text())
        for result in task["predictions"][0]["result"]
    }
    assert found == {f"target/{row['path']}": [row["label"]] for row in predictions_of(finished)}
