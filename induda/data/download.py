"""Downloading a benchmark's archive, with progress, resume and checksum."""

import os
from pathlib import Path

import gdown
import requests
from filelock import FileLock
from gdown.exceptions import DownloadError

from induda.console import progress
from induda.data.benchmarks import Archive, Benchmark
from induda.data.parquet import is_parquet
from induda.errors import IndudaError, gist
from induda.storage.files import file_hash


def download_domain(benchmark: Benchmark, domain: str, folder: Path) -> Path:
    """The domain's archive or, where no address gives it, a folder with the hub's copy."""
    try:
        return download(benchmark.domains[domain].archive, folder, benchmark.page)
    except IndudaError as failure:
        if not benchmark.hub_copy:
            raise
        try:
            return _download_hub_copy(benchmark.hub_copy, folder)
        except Exception as fault:  # the client's have no common base
            raise IndudaError(
                f"{failure} Hugging Face's {benchmark.hub_copy} failed too: {gist(fault)}."
            ) from None


def _download_hub_copy(name: str, folder: Path) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import HfApi, hf_hub_download

    whole, partial = folder / "hugging-face", folder / ".hugging-face"
    with FileLock(folder / ".lock"):
        if not whole.exists():
            # Not `snapshot_download`, which without a network takes a part for the whole
            for file in filter(is_parquet, HfApi().list_repo_files(name, repo_type="dataset")):
                hf_hub_download(name, file, repo_type="dataset", local_dir=partial)
            partial.rename(whole)
    return whole


def download(archive: Archive, folder: Path, page: str) -> Path:
    """`folder / archive.name`, which exists only once it is whole and checked."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / archive.name
    failures = []
    with FileLock(folder / ".lock"):
        if file.exists():  # another run fetched it meanwhile
            return file
        for number, url in enumerate(archive.urls):
            # Only a checksum can show that two addresses' parts make one file
            part = folder / f".{archive.name}.unchecked{'' if archive.md5 else number or ''}"
            try:
                unchecked = _resume_or_restart(url, part, archive.name)
            except (DownloadError, requests.RequestException) as fault:
                failures.append(" ".join(str(fault).split()).rstrip("."))
                continue
            if not (problem := _problem(unchecked, archive.md5)):
                unchecked.rename(file)
                _remove(folder, f".{archive.name}.*")
                return file
            unchecked.unlink()
            failures.append(problem)
    raise IndudaError(
        f"could not download {archive.name}: {'; '.join(failures)}. Run the command again to "
        f"resume, or get the file from {page} and put it, packed or unpacked, in {folder}."
    )


def _resume_or_restart(url: str, file: Path, name: str) -> Path:
    try:
        return _fetch(url, file, name)
    except DownloadError as fault:
        if "byte range" not in str(fault):
            raise
    # The server cannot resume, or sent a quota page. So start beside the part, which stays
    _remove(file.parent, f".{name}.afresh*")
    return _fetch(url, file.with_name(f".{name}.afresh"), name)


def _remove(folder: Path, pattern: str) -> None:
    for file in folder.glob(pattern):
        file.unlink()


def _fetch(url: str, file: Path, name: str) -> Path:
    with progress(f"Downloading {name}", 1) as advance:
        shown = 0.0

        def show(done: int, total: int | None) -> None:
            nonlocal shown
            share = done / total if total else 0
            advance(share - shown)
            shown = share

        gdown.download(
            url,
            str(file),
            quiet=True,
            use_cookies=False,
            resume=True,
            retries=2,
            timeout=30,
            progress=show,
        )
    return file


def _problem(file: Path, md5: str | None) -> str | None:
    with file.open("rb") as opened:
        if opened.read(512).lstrip().lower().startswith((b"<!doctype", b"<html")):
            return "the server sent a web page in place of the file"
    if md5 and (found := file_hash(file, "md5")) != md5:
        return f"its MD5 checksum is {found}, not {md5}"
    return None
