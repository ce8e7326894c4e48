"""The files below a folder."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from induda.data.entries import Entry, as_text, is_clutter, is_image_name
from induda.layout import PROJECT_MARK

_OWN_OUTPUTS = ("out", "runs", "dvc_plots")  # in a project; they hold pictures and tables
_NEVER_IMAGES = (".txt", ".csv", ".json", ".xml", ".db")  # one beside each image is common
# JPEG, PNG, GIF, WebP, BMP, TIFF, PPM, JPEG 2000, AVIF and HEIC, DICOM
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\0{4}....[^\0]\0{3}|II[*+]\0|MM\0[*+]"
    rb"|P[1-6]\s+[#\d]|....jP  |\xffO\xffQ|....ftyp(avi[fs]|hei[cx]|mif1)|.{128}DICM",
    re.DOTALL,
)


def is_image(file: str) -> bool:
    """By its suffix, or else by its first bytes."""
    if (by_name := is_image_name(file)) or file.lower().endswith(_NEVER_IMAGES):
        return by_name
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return False
    with open(file, "rb") as opened:
        return bool(_IMAGE_START.match(opened.read(132)))


def walk(root: Path, wanted: Callable[[str], bool] = is_image) -> Iterator[Entry]:
    """Each wanted file, in order of name. Links are followed, unless they lead in a circle."""

    def below(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[Entry]:
        real = os.path.realpath(folder)
        if real in ancestors:
            return
        with os.scandir(folder) as found:
            children = sorted(found, key=lambda child: child.name)
        is_project = any(child.name == PROJECT_MARK for child in children)
        for child in children:
            if is_clutter(child.name) or (is_project and child.name in _OWN_OUTPUTS):
                continue
            path = prefix + as_text(child.name)
            if os.path.isdir(child) if child.is_symlink() else child.is_dir():  # a link may loop
                yield from below(child.path, f"{path}/", ancestors | {real})
            elif wanted(child.path):
                yield Entry(path, child.path)

    return below(str(root), "", frozenset())
