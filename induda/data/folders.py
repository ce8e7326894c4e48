"""The files below a folder."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from induda.data.entries import Entry, as_text, is_clutter, is_image_name
from induda.layout import PROJECT_MARK


def walk(root: Path, wanted: Callable[[str], bool] = is_image_name) -> Iterator[Entry]:
    """Each wanted file, in order of name. Links are followed, unless they lead in a circle."""

    def below(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[Entry]:
        real = os.path.realpath(folder)
        if real in ancestors:
            return
        with os.scandir(folder) as found:
            children = sorted(found, key=lambda child: child.name)
        # A project kept among the images holds pictures of its own, such as DVC's plots
        if prefix and any(child.name == PROJECT_MARK for child in children):
            return
        for child in children:
            if is_clutter(child.name):
                continue
            path = prefix + as_text(child.name)
            if os.path.isdir(child) if child.is_symlink() else child.is_dir():  # a link may loop
                yield from below(child.path, f"{path}/", ancestors | {real})
            elif wanted(child.name):
                yield Entry(path, child.path)

    return below(str(root), "", frozenset())
