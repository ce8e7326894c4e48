"""Zip and tar archives, unpacked once into the cache."""

import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath

from induda.console import progress
from induda.data.cache import built_once, cached, file_state
from induda.errors import InputError, gist

MAX_UNPACKED_BYTES = 200 * 10**9
MAX_MEMBERS = 5_000_000
_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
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
        except tarfile.FilterError as fault:
            raise _leads_outside(archive, fault.tarinfo.name) from None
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
    with zipped:
        members = zipped.infolist()
        _check_size(archive, len(members), sum(member.file_size for member in members))
        names = [_inside(archive, member.filename) for member in members]
        with progress(f"Unpacking {archive.name}", len(members)) as advance:
            for member, name in zip(members, names, strict=True):
                if not name.endswith("/"):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    try:
                        content = zipped.open(member)
                    except RuntimeError as fault:  # a password, or a rare compression method
                        raise InputError(f"{archive}: {fault}. Unpack it yourself.") from None
                    with content, (folder / name).open("wb") as file:
                        shutil.copyfileobj(content, file)
                advance(1)


def _untar(archive: Path, folder: Path) -> None:
    with (
        archive.open("rb") as file,
        tarfile.open(fileobj=file) as tar,
        progress(f"Unpacking {archive.name}", archive.stat().st_size) as advance,
    ):
        size = position = 0
        for count, member in enumerate(tar, start=1):
            size += member.size
            _check_size(archive, count, size)
            _inside(archive, member.name)
            tar.extract(member, folder, filter="data")
            advance(file.tell() - position)
            position = file.tell()
        # tarfile takes a cut between two members for the end, and stops before gzip's checksum
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end mark")
        while tar.fileobj.read(1 << 20):
            pass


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
