"""Zip and tar archives, unpacked once into the cache."""

import gzip
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from induda.console import progress
from induda.data.cache import built_once, cached, file_state
from induda.data.entries import garbled_word
from induda.errors import InputError, gist

MAX_UNPACKED_BYTES = 200 * 10**9
MAX_MEMBERS = 5_000_000
_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_UTF_8_FLAG = 0x800
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
)


def is_archive(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def unpacked(archive: Path) -> Path:
    """The folder that holds the whole of `archive`."""

    def unpack(folder: Path) -> None:
        try:
            (_unzip if archive.suffix.lower() == ".zip" else _untar)(archive, folder)
        except _DAMAGE as fault:
            raise InputError(
                f"{archive} is cut short or damaged ({gist(fault)}). Copy or download it again."
            ) from None

    return built_once(cached("unpacked", archive), file_state(archive), unpack)


def _unzip(archive: Path, folder: Path) -> None:
    try:  # macOS writes UTF-8 names without the flag that says so
        zipped = zipfile.ZipFile(archive, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        zipped = zipfile.ZipFile(archive)
        unflagged = (m.filename for m in zipped.infolist() if not m.flag_bits & _UTF_8_FLAG)
        if word := garbled_word("\n".join(unflagged)):
            zipped.close()
            raise InputError(
                f"{archive} has names in an encoding that cannot be told, such as GBK or Shift "
                f"JIS: one reads {word!r}. Unpack it yourself, and give the folder."
            ) from None
    with zipped:
        members = zipped.infolist()
        _check_size(archive, len(members), sum(member.file_size for member in members))
        names = [_inside(archive, member.filename) for member in members]
        with progress(f"Unpacking {archive.name}", len(members)) as advance:
            for member, name in zip(members, names, strict=True):
                if not name.endswith("/"):
                    try:
                        content = zipped.open(member)
                    except RuntimeError as fault:  # a password, or a rare compression method
                        raise InputError(f"{archive}: {fault}. Unpack it yourself.") from None
                    _write(content, folder / name)
                advance(1)


def _untar(archive: Path, folder: Path) -> None:
    """Not `TarFile.extract`, whose safety filter Python lacks before 3.11.4."""
    links = {}
    with (
        archive.open("rb") as file,
        tarfile.open(fileobj=file) as tar,
        progress(f"Unpacking {archive.name}", archive.stat().st_size) as advance,
    ):
        size = position = 0
        for count, member in enumerate(tar, start=1):
            size += member.size
            _check_size(archive, count, size)
            name = _inside(archive, member.name)
            if member.issym():
                links[name] = member.linkname
            elif member.islnk():
                linked = folder / _inside(archive, member.linkname)
                links[name] = os.path.relpath(linked, (folder / name).parent)
            elif member.isfile() and (content := tar.extractfile(member)):
                _write(content, folder / name)
            advance(file.tell() - position)
            position = file.tell()
        # tarfile takes a cut between two members for the end, and stops before gzip's checksum
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end mark")
        while tar.fileobj.read(1 << 20):
            pass
    _link(archive, folder, links)  # last, so that no file is written through one


def _write(content: IO[bytes], file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with content, file.open("wb") as opened:
        shutil.copyfileobj(content, opened)


def _link(archive: Path, folder: Path, links: dict[str, str]) -> None:
    # With every folder made first, no link lies behind another
    for name in links:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name, target in links.items():
        if not os.path.lexists(folder / name):
            (folder / name).symlink_to(target)
    root = folder.resolve()
    for name in links:
        if not Path(os.path.realpath(folder / name)).is_relative_to(root):
            raise _leads_outside(archive, name)


def _inside(archive: Path, name: str) -> str:
    name = name.replace("\\", "/")
    if PureWindowsPath(name).anchor or ".." in PurePosixPath(name).parts:
        raise _leads_outside(archive, name)
    return name


def _leads_outside(archive: Path, name: str) -> InputError:
    return InputError(
        f"{archive} has a member that leads outside it, {name!r}. Pack it again without that."
    )


def _check_size(archive: Path, members: int, size: int) -> None:
    if members > MAX_MEMBERS or size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{archive} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**9} GB or "
            f"{MAX_MEMBERS:,} files. If you trust it, unpack it yourself and give the folder."
        )
