"""Compressed files and archives. What a file is goes by its content, never by its name."""

import bz2
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Protocol

import pyarrow as pa

from gputide.models.errors import BadDataError

_BLOCK_BYTES = 1 << 16
_ZSTD = b"\x28\xb5\x2f\xfd"
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}
_TAR_MAGIC_AT = 257
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /) -> bytes: ...


_DECOMPRESSORS: dict[bytes, Callable[[], _Decompressor]] = {
    b"\x1f\x8b": partial(zlib.decompressobj, wbits=zlib.MAX_WBITS | 16),
    b"\xfd7zXZ\x00": lzma.LZMADecompressor,
    b"BZh": bz2.BZ2Decompressor,
}


def first_bytes(path: Path) -> bytes:
    return next(read_blocks(path), b"")


def read_blocks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from _blocks(file)
    except OSError as error:
        raise BadDataError(f"cannot read the file ({error.strerror}); check the path.") from None


def decompressed(path: Path) -> Iterator[bytes] | None:
    """None for a file that is not compressed."""
    start = first_bytes(path)
    if start.startswith(_ZSTD):
        return _unzstd(path)
    for magic, new_decompressor in _DECOMPRESSORS.items():
        if start.startswith(magic):
            return _decompress(path, new_decompressor)
    return None


def archive_members(path: Path) -> Iterator[tuple[str, Iterator[bytes]]] | None:
    """The name and content of each file of a zip or tar. None for any other file."""
    start = first_bytes(path)
    if start.startswith((b"ustar\x00", b"ustar  \x00"), _TAR_MAGIC_AT):
        return _untar(path)
    if not start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return None
    with _damage_explained(), zipfile.ZipFile(path) as archive:
        is_workbook = not _WORKBOOK_MEMBERS.isdisjoint(archive.namelist())
    return None if is_workbook else _unzip(path)


@contextmanager
def _damage_explained() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise BadDataError(
            f"the file is damaged or cut short ({error}); copy or export it again."
        ) from None


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, _BLOCK_BYTES), b"")


def _decompress(path: Path, new_decompressor: Callable[[], _Decompressor]) -> Iterator[bytes]:
    """`lzma.open` and `bz2.open` would take a damaged second stream for the end of the file."""
    decompressor = new_decompressor()
    with _damage_explained():
        for block in read_blocks(path):
            while block:
                if decompressor.eof:
                    decompressor = new_decompressor()
                yield decompressor.decompress(block)
                block = decompressor.unused_data
        if not decompressor.eof:
            raise EOFError("it ends in the middle of its compressed data")


def _unzstd(path: Path) -> Iterator[bytes]:
    with _damage_explained(), path.open("rb") as file:
        yield from _blocks(pa.CompressedInputStream(file, "zstd"))


def _unzip(path: Path) -> Iterator[tuple[str, Iterator[bytes]]]:
    with _damage_explained(), zipfile.ZipFile(path) as archive:
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            if not member.is_dir():
                yield member.filename, _member(partial(archive.open, member))


def _untar(path: Path) -> Iterator[tuple[str, Iterator[bytes]]]:
    with _damage_explained(), tarfile.open(path, "r:") as archive:
        members = archive.getmembers()
        if path.stat().st_size < archive.offset + tarfile.BLOCKSIZE:
            raise EOFError("the archive has no end mark")
        for member in sorted(members, key=lambda member: member.name):
            if member.isfile():
                yield member.name.removeprefix("./"), _member(partial(archive.extractfile, member))


def _member(open_member: Callable[[], IO[bytes] | None]) -> Iterator[bytes]:
    with _damage_explained():
        try:
            file = open_member()
        except RuntimeError:  # also NotImplementedError, for a rare compression method
            raise BadDataError(
                "the zip is encrypted or packed in an unusual way; unpack it first."
            ) from None
        if file is not None:
            with file:
                yield from _blocks(file)
