"""The forms in which people bring images give the same result as clean class folders."""

import csv
import json
import os
import shutil
import unicodedata
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import CLASSES, draw_domain, rearranged

from induda.data.classes import fold, match_target, source_classes
from induda.data.manifest import usable
from induda.data.reader import list_images
from induda.data.survey import survey


def result(source, target):
    """Each image's content and class, in the order in which training would get them."""
    in_source, in_target = map(usable, survey(str(source), str(target)))
    matches = match_target(in_target, in_source, source_classes(in_source, ""))
    return (
        [(entry.hash, entry.label) for entry in in_source],
        [(entry.hash, match) for entry, match in zip(in_target, matches, strict=True)],
    )


def rows(root):
    return [(file.name, file.parent.name) for file in sorted(root.glob("*/*.png"))]


def folders(place):
    return lambda origin, root: rearranged(origin, root, place)


def archive(kind, place=lambda c, f: f"{c}/{f}"):
    return lambda origin, root: shutil.make_archive(root, kind, rearranged(origin, root, place))


def listed(name, line, header="", place=lambda c, f: f, encoding="utf-8", end="\n"):
    def make(origin, root):
        rearranged(origin, root, place)
        lines = [
            line.format(
                path=place(c, f),
                name=c,
                number=CLASSES.index(c),
                back=f"{c}\\{f}",
                stem=f[:-4],
                ones=", ".join(str(int(c == other)) for other in CLASSES),
            )
            for f, c in rows(origin)
        ]
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes((header + end.join(lines) + end).encode(encoding))
        return root / name

    return make


def in_classes(name, file):
    return f"{name}/{file}"


def hugging_face(origin, root, label="label", first=7):
    root.mkdir()
    images = [{"bytes": (origin / c / f).read_bytes(), "path": "same.png"} for f, c in rows(origin)]
    names = CLASSES[::-1]
    features = {label: {"names": names, "_type": "ClassLabel"}}
    table = pa.table(
        {"image": images, label: [names.index(c) for _, c in rows(origin)]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    pq.write_table(table[:first], root / "train-0.parquet")
    pq.write_table(table[first:], root / "train-1.parquet")
    return root


def windows_zip(origin, root):
    with zipfile.ZipFile(f"{root}.ZIP", "w") as zipped:
        for file, name in rows(origin):
            zipped.writestr(f"photos\\{name}\\{file}", (origin / name / file).read_bytes())
        zipped.writestr("__MACOSX/photos/._x.png", b"junk")
    return f"{root}.ZIP"


def zip_with_table(origin, root):
    listed("labels.csv", "{path},{name}", "path,label\n", lambda c, f: f"day{f[2]}/{f}")(
        origin, root
    )
    (root / "README.txt").write_text("Some shapes.\n")
    return shutil.make_archive(root, "zip", root)


def with_total(line, header, total):
    def make(origin, root):
        table = listed("t.csv", line, header)(origin, root)
        table.write_text(table.read_text() + total)
        return table

    return make


def cluttered(origin, root):
    shutil.copytree(origin, root)
    image = (origin / "bar/0-0.png").read_bytes()
    for name in (".DS_Store", "bar/Thumbs.db", "bar/._0-0.png", "__MACOSX/bar/a.png", "notes.txt"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(image)
    shutil.copytree(origin / "bar", root / ".ipynb_checkpoints")
    (root / "empty").mkdir()
    return root


def linked(origin, root):
    (root / "bar").mkdir(parents=True)
    for file in (origin / "bar").iterdir():
        (root / "bar" / file.name).symlink_to(file)
    (root / "bar/circle").symlink_to(root)
    (root / "itself").symlink_to(root / "itself")
    for name in CLASSES[1:]:
        (root / name).symlink_to(origin / name)
    return root


def read_only(origin, root):
    shutil.copytree(origin, root)
    for path in [root, *root.rglob("*")]:
        path.chmod(0o555)
    return root


def tar_with_links(origin, root):
    shutil.copytree(origin, root / ".store")
    for file, name in rows(origin):
        (root / name).mkdir(exist_ok=True)
        if name == "bar":
            (root / name / file).hardlink_to(root / ".store" / name / file)
        else:
            (root / name / file).symlink_to(f"../.store/{name}/{file}")
    return shutil.make_archive(root, "tar", root)


def in_shards(name, file):
    return f"00{int(file[2]) % 2}/{file}"


def by_folder(make):
    return lambda origin, root: make(origin, root).parent


def with_columns(make, columns):
    return lambda origin, root: f"{make(origin, root)}::{columns}"


def metadata_parquet(origin, root):
    records = [{"file_name": in_shards(c, f), "label": c} for f, c in rows(origin)]
    file = rearranged(origin, root, in_shards) / "metadata.parquet"
    pq.write_table(pa.Table.from_pylist(records), file)
    return root


def kaggle(origin, root):
    """The test images have the same names."""
    rearranged(origin, root, lambda c, f: f"test_images/{f}")
    line, place = "{stem};{name}", lambda c, f: f"train_images/{f}"
    return listed("train.csv", line, "Ids;\nId;Label\n", place)(origin, root)


def beside_projects(origin, root):
    for project in (shutil.copytree(origin, root), root / "bar"):
        (project / ".induda").touch()
        for output in ("out", "runs", "dvc_plots"):
            shutil.copytree(origin, project / output)
    return root


def half_without_suffix(name, file):
    return f"{name}/{file[:-4]}{['', '.png', '.img'][int(file[2]) % 3]}"


FORMS = {
    "no suffix, or a rare one": folders(half_without_suffix),
    "list without suffixes": listed("l.txt", "{path} {name}", place=half_without_suffix),
    "csv without suffixes": listed("t.csv", "{path},{name}", "path,label\n", half_without_suffix),
    "tar with links": tar_with_links,
    "projects among the images": beside_projects,
    "metadata.csv": by_folder(
        listed("metadata.csv", "{path},{name}", "file_name,label\n", in_shards)
    ),
    "metadata.jsonl": by_folder(
        listed("metadata.jsonl", '{{"file_name": "{path}", "label": "{name}"}}', "", in_shards)
    ),
    "metadata.parquet": metadata_parquet,
    "metadata with captions": by_folder(
        listed("metadata.csv", "{path},see {path}", "file_name,text\n", in_classes)
    ),
    "_classes.csv": by_folder(
        listed("_classes.csv", "{path}, {ones}, 0", "filename, bar, disc, ring, Unlabeled\n")
    ),
    "one column a class, a note and a total": with_total(
        "{path},{ones},seen", "path,bar,disc,ring,note\n", "Total,10,10,10,\n"
    ),
    "folder with a table": by_folder(listed("t.csv", "{path},{name}", "path,label\n", in_shards)),
    "folder with predictions": by_folder(
        listed("labels.csv", "{path},bar,1.0", "path,label,confidence\n", in_classes)
    ),
    "folder with a list of splits": by_folder(listed("split.txt", "{path} train", "", in_classes)),
    "bare names": listed("t.csv", "{stem}.png,{name}", "image_id,label\n", in_shards),
    "ids": kaggle,
    "a named label": with_columns(listed("t.csv", "{path},x,{name}", "a,label,Art\n"), "art"),
    "named columns": with_columns(
        listed("t.csv", "x.png,{stem},{name}", "path,n°,espèce\n", in_shards), "n°::espèce"
    ),
    "no column named": with_columns(listed("t.csv", "{path},x", "path,label\n", in_classes), ""),
    "parquet with a named label": with_columns(
        lambda origin, root: hugging_face(origin, root, "kind", 30) / "train-0.parquet", "kind"
    ),
    "an images level": folders(lambda c, f: f"images/{c}/{f}"),
    "subfolders in a class": folders(lambda c, f: f"{c}/{c} {f[2] < '5'}/{f}"),
    "the same days in each class": folders(lambda c, f: f"{c}/day{int(f[2]) % 2}/{f}"),
    "other scripts": folders(lambda c, f: f"фото é/{c}/图 {f}"),
    "other suffixes": folders(lambda c, f: f"{c}/{f}{'.JPG' if f[2] < '5' else '.jpeg'}"),
    "bytes that are not UTF-8": folders(lambda c, f: f"{c}/" + os.fsdecode(b"caf\xe9") + f),
    "zip": archive("zip"),
    "tar": archive("tar"),
    "tar.gz with a parent": archive("gztar", lambda c, f: f"set/images/{c}/{f}"),
    "zip from Windows": windows_zip,
    "zip with a table": zip_with_table,
    "list of names": listed("list.txt", "{path} {name}"),
    "list of numbers": listed("list.txt", "{path} {number}", place=in_classes),
    "list with spaces": listed(
        "list.txt", " {path}\t{name} ", place=lambda c, f: f"my photos/a {f}"
    ),
    "list from Notepad": listed(
        "list.txt", "{back} {number}", "\ufeff", in_classes, end="\r\n\r\n"
    ),
    "list in UTF-16": listed("list.txt", '"{path}" {name}', encoding="utf-16"),
    "list without labels": listed("list.txt", "{path}", "# paths\n", in_classes),
    "list in a folder of lists": listed("lists/list.txt", "{path} {name}"),
    "csv": listed("t.csv", "{path},{name}", "path,label\n"),
    "csv without header": listed("t.csv", "{path}, {name}"),
    "csv with more columns": listed("t.csv", '{name},"a, b",{path}', "Class,Note,File Name\n"),
    "csv with semicolons": listed("t.CSV", "{path};{name}", "PATH;LABEL\r\n", end="\r\n;\r\n"),
    "csv with a title": listed("t.csv", "{path},{name}", "My photos,\n,\nPath,Label\n"),
    "csv with names like comments": listed(
        "t.csv", "{path},{name}", "path,label\n", lambda c, f: f"#{f}"
    ),
    "list with comments": listed(
        "list.txt", "{path} {name}", "#old.png bar\n", lambda c, f: f"#{f}"
    ),
    "csv with units": listed("t.csv", "{path},{name}", "path,label\n(file),(text)\n"),
    "csv with a total": with_total("{path},{name},2", "path,label,weight\n", "Total,,60\n"),
    "csv from Excel": listed(
        "t.csv", "{path};{number},0", "sep=;\npath;label\n", lambda c, f: f"{c}/é{f}", "cp1252"
    ),
    "csv without labels": listed("t.csv", "{path},640", "path,width\n", in_classes),
    "tsv": listed("t.tsv", "{path}\t{name}", "image\tlabel\n"),
    "parquet": hugging_face,
    "clutter": cluttered,
    "links": linked,
    "read-only": read_only,
    "trailing slash": lambda origin, root: f"{origin}/",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_equals_class_folders(form, shapes, tmp_path):
    source, target = (FORMS[form](origin, tmp_path / origin.name) for origin in shapes)
    assert result(source, target) == result(*shapes)


def test_a_tilde_is_the_home_folder(shapes, monkeypatch):
    monkeypatch.setenv("HOME", str(shapes[0].parent))
    assert result("~/source", "~/target") == result(*shapes)


@pytest.mark.parametrize(
    "place",
    [
        lambda c, f: f,
        lambda c, f: f"day{int(f[2]) % 2}/cam2/{f}",
        lambda c, f: f"{f[2] < '5'}/{int(f[2]) % 2}/{f}",
    ],
)
def test_a_target_that_names_no_class_is_unlabelled(place, shapes, tmp_path):
    _, found = result(shapes[0], rearranged(shapes[1], tmp_path, place))
    assert found == [(content, None) for content, _ in result(*shapes)[1]]


def test_a_half_labelled_target_is_all_used_and_partly_scored(shapes, tmp_path):
    target = rearranged(shapes[1], tmp_path, lambda c, f: f"{c}/{f}" if c == "bar" else f)
    expected = [(content, c if c == "bar" else None) for content, c in result(*shapes)[1]]
    assert result(shapes[0], target)[1] == expected


@pytest.mark.parametrize("form", ["folder", "list"])
def test_images_marked_as_unlabelled_have_no_class(shapes, tmp_path, form):
    def marked(origin):
        root = tmp_path / origin.name
        rearranged(origin, root, lambda c, f: f"{'_unlabeled' if c == 'bar' else c}/{f}")
        numbers = {"_unlabeled": -1, "disc": 0, "ring": 1}
        (root / "l.txt").write_text("".join(f"{c}/{f} {numbers[c]}\n" for f, c in rows(root)))
        return root if form == "folder" else root / "l.txt"

    source, target = result(*shapes)
    assert result(*map(marked, shapes)) == (
        [row for row in source if row[1] != "bar"],
        [(content, None if c == "bar" else c) for content, c in target],
    )


def test_minus_one_beside_one_is_a_class(shapes, tmp_path):
    rearranged(shapes[0], tmp_path, lambda c, f: f)
    lines = [f"{file} {-1 if name == 'bar' else 1}" for file, name in rows(shapes[0])]
    (tmp_path / "l.txt").write_text("\n".join(lines))
    assert {label for _, label in result(tmp_path / "l.txt", shapes[1])[0]} == {"-1", "1"}


def test_western_words_in_windows_1252_are_read(tmp_path):
    words = ["Größe", "maçã", "à côté", "pääsky", "l\u2019été", "générés", "5 °C", "«ñu»"]
    (tmp_path / "0.png").touch()
    (tmp_path / "l.txt").write_text("".join(f"0.png {word}\n" for word in words), "cp1252")
    assert [entry.label for entry in list_images(str(tmp_path / "l.txt"))] == words


def test_class_names_match_across_spellings(tmp_path):
    source = draw_domain(tmp_path / "s", 0, ("back_pack", "café", "1-2", "12"), 3)
    spelled = ("Back Pack", unicodedata.normalize("NFD", "CAFÉ"), "1_2", "12")
    clean = draw_domain(tmp_path / "clean", 1, ("back_pack", "café", "1-2", "12"), 3)
    assert result(source, draw_domain(tmp_path / "t", 1, spelled, 3)) == result(source, clean)
    assert fold("-1") != fold("1")


def test_bare_numbers_in_the_target_mean_what_they_do_in_the_source(shapes, tmp_path):
    source = FORMS["list of numbers"](shapes[0], tmp_path / "s")
    target = listed("list.txt", "{path} {number}")(shapes[1], tmp_path / "t")
    assert result(source, target) == result(*shapes)


names = st.text("abcé图 ,;'\"=-", min_size=1, max_size=8).map(
    lambda text: f"a{text}z".replace(" ", "x y")
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.dictionaries(names, names, min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_tables_and_lists_read_back_as_written(tmp_path, labels, delimiter, encoding, quoting, end):
    expected = [(f"{path}.jpg", label) for path, label in labels.items()]
    for path, _ in expected:
        (tmp_path / path).touch()
    with (tmp_path / "t.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=end)
        writer.writerows([("Path", "Label"), *expected])
    (tmp_path / "l.txt").write_bytes(end.join(map(" ".join, expected)).encode(encoding))
    for name in ("t.csv", "l.txt"):
        assert [(e.path, e.label) for e in list_images(str(tmp_path / name))] == expected
