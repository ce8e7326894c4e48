"""What `induda check`, and so every run, names or refuses before any training."""

import io
import shutil
import struct
import tarfile
import zipfile
import zlib

import pytest
from PIL import Image
from support import CLASSES, draw_domain, rearranged

from induda.cli.check import check
from induda.data import archives
from induda.errors import InputError


@pytest.fixture
def said(capsys):
    def run(source, target=None):
        check(str(source), target and str(target))
        return "".join(capsys.readouterr())

    return run


def refused(source, target, message):
    with pytest.raises(InputError, match=message):
        check(str(source), target and str(target))


def test_a_few_unreadable_images_are_skipped_and_named(tmp_path, said):
    source = draw_domain(tmp_path, 0, sizes=30)
    whole = (source / "bar/0-0.png").read_bytes()
    broken = {
        "cut.png": whole[:200],
        "empty.jpg": b"",
        "page.jpg": b"<html>",
        "x.heic": b"ftypheic",
    }
    for name, content in broken.items():
        (source / "bar" / name).write_bytes(content)
    output = said(source)
    assert "90 images in 3 classes" in output
    assert "4 of the source's images skipped" in output
    assert all(f"bar/{name}" in output for name in broken)


@pytest.mark.parametrize("length", [0, 200])
def test_over_five_percent_unreadable_is_refused(shapes, tmp_path, length):
    target = shutil.copytree(shapes[1], tmp_path / "target")
    for file in list(target.glob("bar/*"))[:2]:
        file.write_bytes(file.read_bytes()[:length])
    refused(shapes[0], target, r"2 of the 30 images .* over 5%: bar/")


def test_identical_files_are_named(shapes, tmp_path, said):
    source = shutil.copytree(shapes[0], tmp_path / "source")
    shutil.copy(source / "bar/0-0.png", source / "ring/twin.png")
    shutil.copy(shapes[1] / "disc/1-3.png", source / "disc/leak.png")
    output = said(source, shapes[1])
    assert "two source classes (1): bar/0-0.png = ring/twin.png" in output
    assert "both domains (1): disc/leak.png = disc/1-3.png" in output


def test_an_unknown_target_folder_is_named_with_the_nearest_class(shapes, tmp_path, said):
    output = said(shapes[0], draw_domain(tmp_path, 1, ("bar", "disc", "rings")))
    assert "rings (nearest: ring)" in output
    assert "30 images, 20 with a label" in output


def test_names_stay_text_in_the_terminal(tmp_path, said):
    output = said(draw_domain(tmp_path, 0, ("[red]x", ":smile:", "a\x1b[2Jb"), 3))
    assert "[red]x" in output and ":smile:" in output
    assert "\x1b" not in output


def test_missing_and_empty_paths(shapes, tmp_path):
    refused(tmp_path / "nowhere", None, "nowhere does not exist")
    refused("office-31/amazom", None, "Choose office-31/amazon")
    (tmp_path / "notes.md").write_text("no images")
    refused(shapes[0], tmp_path, "holds no image")
    refused(shapes[0], tmp_path / "notes.md", "not a form that can be read")


def test_a_source_needs_two_classes(shapes, tmp_path):
    refused(rearranged(shapes[0], tmp_path / "flat", lambda c, f: f), None, "has no labels")
    refused(draw_domain(tmp_path / "one", 0, ("bar",)), None, "only one class, 'bar'")


@pytest.mark.parametrize("level", ["", "images/"])
@pytest.mark.parametrize("classes", [CLASSES, ("0", "1"), ("class_0", "class_1", "class_2")])
def test_a_data_sets_root_is_refused(tmp_path, level, classes):
    for seed, domain in enumerate(["amazon", "dslr", "webcam"]):
        draw_domain(tmp_path / domain / level, seed, classes, 2)
    for source, target in [(tmp_path, None), (tmp_path, tmp_path), (tmp_path / "dslr", tmp_path)]:
        refused(source, target, "data set's root.*such as 'amazon'")


@pytest.mark.parametrize(
    "place",
    [
        lambda c, f: f"batch{int(f[2]) % 2}/{c}/{f}",
        lambda c, f: f"train/{c}/{f}" if f[2] < "8" else f"test/{f}",
        lambda c, f: f"photos/{c}/{f}" if f[2] < "9" else f"docs/{f}",
    ],
)
def test_folders_above_the_classes_are_never_taken_for_classes(shapes, tmp_path, place):
    refused(rearranged(shapes[0], tmp_path, place), shapes[1], "data set's root")


@pytest.mark.parametrize("form", ["classes", "flat", "tables"])
def test_a_root_of_splits_is_refused_and_train_is_suggested(shapes, tmp_path, form):
    for split in ("train", "valid", "test"):
        rearranged(shapes[0], tmp_path / split, lambda c, f: f"{c}/{f}" if form == "classes" else f)
        if form == "tables":
            (tmp_path / split / "_classes.csv").write_text("filename,bar,disc\n0-0.png,1,0\n")
    refused(tmp_path, tmp_path, "such as 'train'")
    if form != "flat":
        refused(shapes[0], tmp_path, "such as 'train'")


def test_names_that_fit_two_folders_are_refused(shapes, tmp_path):
    for folder in ("a", "b"):
        shutil.copytree(shapes[0] / "bar", tmp_path / folder)
    (tmp_path / "t.csv").write_text("id,label\n0-0,cat\n0-1,dog\n")
    refused(tmp_path / "t.csv", None, "such as a/0-0.png and b/0-0.png")
    refused(f"{tmp_path}/t.csv::kind", None, "no column 'kind', only id, label")


def test_a_folder_whose_tables_disagree_is_refused(shapes, tmp_path):
    files = sorted(rearranged(shapes[0], tmp_path, lambda c, f: f).iterdir())
    for name, place in [("a.txt", 0), ("b.txt", 2)]:
        (tmp_path / name).write_text("".join(f"{f.name} {f.name[place]}\n" for f in files))
    refused(tmp_path, None, r"differently \(a.txt, b.txt\)")


@pytest.mark.parametrize(
    ("name", "encoding", "zip_encoding"),
    [
        ("蚂蚁", "gbk", "gbk"),
        ("犬", "cp932", "cp932"),
        ("ネコ", "cp932", "cp932"),
        ("кот", "cp1251", "cp866"),
    ],
)
def test_an_encoding_that_cannot_be_told_is_named(shapes, tmp_path, name, encoding, zip_encoding):
    folder = shutil.copytree(shapes[0] / "bar", tmp_path / "flat")
    (folder / "t.csv").write_text(f"path,label\n0-0.png,{name}\n0-1.png,dog\n", encoding)
    zipped, raw = tmp_path / "a.zip", name.encode(zip_encoding)
    with zipfile.ZipFile(zipped, "w") as opened:
        opened.write(folder / "0-0.png", "Q" * len(raw) + "/a.png")
    zipped.write_bytes(zipped.read_bytes().replace(b"Q" * len(raw) + b"/", raw + b"/"))
    for spec in (folder / "t.csv", folder, zipped):
        refused(spec, None, "encoding")


def test_masks_and_a_class_that_is_lost_are_named(tmp_path, said):
    source = draw_domain(tmp_path, 0, sizes=(30, 30, 1))
    (source / "ring/2-0.png").write_bytes(b"")
    (source / "bar/masks").mkdir()
    for name in ("0-0_mask.png", "masks/0-1.png", "face_mask.png"):
        shutil.copy(source / "bar/0-0.png", source / "bar" / name)
    output = said(source)
    assert "used as images: bar/0-0_mask.png, bar/masks/0-1.png. " in output
    assert "all their images were skipped: ring." in output


def test_lists_that_contradict_each_other_are_refused(shapes, tmp_path):
    for root, order in zip(shapes, (CLASSES, CLASSES[::-1]), strict=True):
        lines = [f"{file} {order.index(file.parent.name)}" for file in root.glob("*/*")]
        (tmp_path / f"{root.name}.txt").write_text("\n".join(lines))
    refused(
        tmp_path / "source.txt", tmp_path / "target.txt", "'bar' is class 0 in the source and 2"
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("path,label\na.png,Cat\nb.png,cat\n", "'Cat' and 'cat'"),
        ("path,width\na.png,640\nb.png,480\n", "columns named `path` and `label`"),
        ("path,label\na.png,cat, big\nb.png,dog\n", "more cells than its header"),
        ('path,label\na.png,cat\nb.png,"dog\nc.png,dog\n', "quote"),
        ("file,species\n1/a.png,x\n1/b.png,y\n2/c.png,x\n2/d.png,y\n", "If 'species' holds"),
        ("path,label\na.png,cat\nb.png,NA\nc.png,#N/A\n", "only one class, 'cat'"),
        ("".join(f"{n}.png,0 {n} 480\n" for n in range(30)), "a label of its own"),
        ("path,label,Label\na.png,cat,x\nb.png,dog,y\n", "two columns named"),
        ("path,label\n0.png,cat\nx.png,dog\n", r"x.png \(there is no such file\)"),
        ("id,label\nx1,cat\nx2,dog\n", "such as 'x2', is in .*, in a folder below it"),
        ("file,cat,dog\na.png,1,0\nb.png,1,1\n", "multi-label: b.png is cat and dog"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, table, message):
    for name in ("a", "b", "c", "0"):
        Image.new("L", (8, 8)).save(tmp_path / f"{name}.png")
    (tmp_path / "t.csv").write_text(table)
    refused(tmp_path / "t.csv", None, message)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_cut_archive_is_refused_every_time(shapes, tmp_path, kind):
    file = tmp_path / shutil.make_archive(tmp_path / "a", kind, shapes[0])
    cuts = [file.stat().st_size // 2]
    if kind == "tar":
        with tarfile.open(file) as tar:
            cuts.append(tar.getmembers()[20].offset)  # between two members
    if kind == "gztar":
        cuts.append(-4)  # in its checksum
    whole = file.read_bytes()
    for cut in cuts:
        file.write_bytes(whole[:cut])
        for _ in range(2):
            refused(file, None, "cut short or damaged")


def test_a_zip_that_fails_its_checksum_is_refused(shapes, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        zipped.writestr("bar/a.png", b"original")
    (tmp_path / "a.zip").write_bytes(
        (tmp_path / "a.zip").read_bytes().replace(b"original", b"tampered")
    )
    refused(tmp_path / "a.zip", None, "CRC")


@pytest.mark.parametrize("name", ["../escaped.png", "..\\escaped.png", "{tmp}/escaped.png"])
def test_a_member_that_leads_outside_is_refused(tmp_path, name):
    name = name.format(tmp=tmp_path)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        zipped.writestr(name, b"x")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    for file in ("a.zip", "a.tar"):
        refused(tmp_path / file, None, "leads outside it")
    assert not (tmp_path / "escaped.png").exists()


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
@pytest.mark.parametrize("target", ["{tmp}", "..", "here/.."])
def test_a_link_that_leads_outside_is_refused(tmp_path, kind, target):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, type_, to in [("bar", kind, target), ("here", tarfile.SYMTYPE, ".")]:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = type_, to.format(tmp=tmp_path)
            tar.addfile(link)
    refused(tmp_path / "a.tar", None, "leads outside it")


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_above_the_limit_is_refused(shapes, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 10_000)
    refused(shutil.make_archive(tmp_path / "a", kind, shapes[0]), None, "more than the limit")


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_an_image_above_the_limit_is_refused_from_its_header(shapes, tmp_path, side):
    source = shutil.copytree(shapes[0], tmp_path / "source")
    png = (source / "bar/0-0.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    (source / "bar/huge.png").write_bytes(
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    )
    refused(source, None, "bar/huge.png is above the limit of 250 megapixels")
