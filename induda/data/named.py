"""Data by name, such as `office-31/amazon`: found under $INDUDA_DATA, or else downloaded."""

import os
from collections.abc import Iterator
from pathlib import Path

from induda.data.archives import is_archive, unpacked
from induda.data.benchmarks import BENCHMARKS, Benchmark
from induda.data.cache import built_once, cache_folder
from induda.data.classes import class_level_names, fold
from induda.data.entries import Entry, is_clutter, path_of
from induda.data.folders import walk
from induda.data.parquet import is_parquet, read_parquet
from induda.errors import InputError

_DOMAINS = {"digits": ["fonts", "handwritten"]} | {
    name: list(benchmark.domains) for name, benchmark in BENCHMARKS.items()
}
_SEARCH_DEPTH = 3


def parse(spec: str) -> tuple[str, str]:
    """The data set and the domain that `spec` names, in any spelling."""
    first, _, second = spec.strip("/").partition("/")
    for data_set, domains in _DOMAINS.items():
        if fold(first) == fold(data_set):
            for domain in domains:
                if fold(second) == fold(domain):
                    return data_set, domain
            choices = ", ".join(f"{data_set}/{domain}" for domain in domains)
            raise InputError(f"{spec} is neither a path nor a domain's name. Choose {choices}.")
    where = "" if Path(spec).expanduser().is_absolute() else f" in {Path.cwd()}"
    raise InputError(
        f"{spec} does not exist{where}. Give the path of your images, or a name such as "
        "office-31/amazon."
    )


def list_domain(spec: str) -> list[Entry]:
    data_set, domain = parse(spec)
    if data_set == "digits":
        return list(walk(_digits(domain)))
    benchmark = BENCHMARKS[data_set]
    homes = [Path(folder).expanduser() for folder in [os.environ.get("INDUDA_DATA")] if folder]
    homes.append(cache_folder() / "data")
    for home in homes:
        for folder in _children(home):
            if fold(folder.name) == fold(data_set) and (found := _find(folder, benchmark, domain)):
                return found
    from induda.data.download import download_domain  # brings in an HTTP client

    home = next(home for home in homes if not home.exists() or os.access(home, os.W_OK))
    fetched = download_domain(benchmark, domain, home / data_set)
    return _find(fetched if fetched.is_dir() else unpacked(fetched), benchmark, domain)


def count_notes(spec: str, entries: list[Entry]) -> list[str]:
    """Says so where a benchmark's domain differs in size from the published one."""
    if path_of(spec).exists():
        return []
    data_set, domain = parse(spec)
    if not (benchmark := BENCHMARKS.get(data_set)):
        return []
    found = len(entries), len(class_level_names(entries))
    published = benchmark.domains[domain].images, benchmark.classes
    if found == published:
        return []
    return [
        f"{spec} has {found[0]} images in {found[1]} classes, and the published set has "
        f"{published[0]} in {published[1]}, so results will not be comparable."
    ]


def _digits(domain: str) -> Path:
    def write(folder: Path) -> None:
        from induda.data import digits

        (digits.write_fonts if domain == "fonts" else digits.write_handwritten)(folder)

    recipe = Path(__file__).with_name("digits.py").read_text()
    return built_once(cache_folder() / "digits" / domain, recipe, write)


def _find(root: Path, benchmark: Benchmark, domain: str) -> list[Entry]:
    """The domain below `root`: as a folder, else inside an archive, else in Parquet files."""
    others = {fold(other) for other in benchmark.domains if other != domain}
    found = list(_near_top(root, leaves=others | {fold(domain)}))
    for path in found:
        if fold(path.name) == fold(domain) and path.is_dir() and (entries := list(walk(path))):
            return entries
    for path in found:
        stem = path.name.partition(".")[0]
        if is_archive(path.name) and fold(stem) not in others:
            content = unpacked(path)
            entries = _find(content, benchmark, domain)
            if entries or fold(stem) == fold(domain):
                return entries or list(walk(content))
    tables = read_parquet([path for path in found if is_parquet(path.name)])
    return next((rows for name, rows in tables.items() if fold(name or "") == fold(domain)), [])


def _near_top(root: Path, leaves: set[str]) -> Iterator[Path]:
    level = [root]
    for _ in range(_SEARCH_DEPTH):
        children = [child for folder in level for child in _children(folder)]
        yield from children
        level = [child for child in children if fold(child.name) not in leaves]


def _children(folder: Path) -> list[Path]:
    found = folder.iterdir() if folder.is_dir() else ()
    return sorted(child for child in found if not is_clutter(child.name))
