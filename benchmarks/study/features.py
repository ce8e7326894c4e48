"""Each domain's features as the first round sees them, computed once and kept in the cache."""

import os
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from induda.data.cache import cache_folder
from induda.data.classes import source_classes
from induda.data.survey import survey
from induda.in_process import configure, store_domain
from induda.storage.tensors import read_tensors, write_tensors
from induda.training.feed import StoredImages
from induda.training.start import embed_target, pretrain
from induda.training.state import VIEW

MOST_OF_PACS = 1000  # images of each domain, in the order of their hashes


class Domain(NamedTuple):
    features: Tensor
    view: Tensor  # the labeller's frozen view
    labels: Tensor

    def rows(self, chosen: Tensor | slice) -> "Domain":
        return Domain(*(part[chosen] for part in self))


def path_of(domain: str) -> str:
    root = Path(os.environ["INDUDA_DATA"])
    return str(next(path for path in (root / domain, root / "field" / domain) if path.exists()))


@cache
def photographs(preset: str, domain: str) -> Domain:
    file = cache_folder() / "study" / preset / f"{domain}.safetensors"
    if not file.exists():
        with tempfile.TemporaryDirectory() as scratch:
            most = MOST_OF_PACS if domain.startswith("pacs") else None
            config = configure([preset, "light"], {})
            images, labels, classes = stored(
                path_of(domain), config.stored_sizes, Path(scratch), most
            )
            start = pretrain(images, labels, classes, config)
        found = Domain(start.features.source, start.views[VIEW], torch.tensor(labels))
        write_tensors(file, found._asdict())
    return Domain(**read_tensors(file)[0])


def demo(seed: int) -> tuple[Domain, Domain]:
    """Its network is trained on the source, so each seed has features of its own."""
    files = [cache_folder() / "study" / "demo" / f"{seed}-{n}.safetensors" for n in range(2)]
    if not files[1].exists():
        config = configure(["demo"], {"seed": seed})
        with tempfile.TemporaryDirectory() as scratch:
            source, target = (
                stored(name, config.stored_sizes, Path(scratch, name))
                for name in (config.source, config.target)
            )
            state, frozen = embed_target(pretrain(*source, config), target[0], config)
        domains = (
            Domain(state.features.source, frozen.source_views[VIEW], torch.tensor(source[1])),
            Domain(state.features.target, frozen.target_views[VIEW], torch.tensor(target[1])),
        )
        for file, domain in zip(files, domains, strict=True):
            write_tensors(file, domain._asdict())
    return Domain(**read_tensors(files[0])[0]), Domain(**read_tensors(files[1])[0])


def stored(
    spec: str, sizes: list[int], folder: Path, most: int | None = None
) -> tuple[StoredImages, list[int], list[str]]:
    images, entries = store_domain(spec, survey(spec, None)[0][:most], "source", sizes, folder)
    classes = source_classes(entries, spec)
    return images, [classes.index(entry.label or "") for entry in entries], classes
