"""Downloading a benchmark's archive, with progress, resume and checksum."""

import hashlib
from pathlib import Path

import gdown
import requests
from filelock import FileLock
from gdown.exceptions import DownloadError

from induda.console import progress
from induda.data.benchmarks import Archive
from induda.errors import IndudaError


def download(archive: Archive, folder: Path, page: str) -> Path:
    """`folder / archive.name`, which exists only once it is whole and checked."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / archive.name
    unchecked = folder / f".{archive.name}.unchecked"
    failures = []
    with FileLock(folder / ".lock"):
        if file.exists():  # another run fetched it meanwhile
            return file
        for url in archive.urls:
            try:
                _resume_or_restart(url, unchecked, archive.name)
            except (DownloadError, requests.RequestException) as fault:
                failures.append(" ".join(str(fault).split()).rstrip("."))
                continue
            if not (problem := _problem(unchecked, archive.md5)):
                return unchecked.rename(file)
            unchecked.unlink()
            failures.append(problem)
    raise IndudaError(
        f"could not download {archive.name}: {'; '.join(failures)}. Run the command again to "
        f"resume, or get the file from {page} and put it, packed or unpacked, in {folder}."
    )


def _resume_or_restart(url: str, file: Path, name: str) -> None:
    try:
        _fetch(url, file, name)
    except DownloadError as fault:
        if "byte range" not in str(fault):
            raise
        # gdown keeps a part that the server cannot continue, and would fail on it for ever
        for part in file.parent.glob(f"{file.name}*.part"):
            part.unlink()
        _fetch(url, file, name)


def _fetch(url: str, file: Path, name: str) -> None:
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


def _problem(file: Path, md5: str | None) -> str | None:
    with file.open("rb") as opened:
        if opened.read(512).lstrip().lower().startswith((b"<!doctype", b"<html")):
            return "the server sent a web page in place of the file"
        opened.seek(0)
        if md5 and (found := hashlib.file_digest(opened, "md5").hexdigest()) != md5:
            return f"its MD5 checksum is {found}, not {md5}"
    return None
