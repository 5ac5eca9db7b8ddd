"""A file's bytes, uncompressed. What a file is goes by its content, never by its name."""

import bz2
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import IO, Protocol

from gputide.models.errors import BadDataError

_BLOCK_BYTES = 1 << 16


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


def unpack(path: Path) -> Iterator[bytes]:
    try:
        file = path.open("rb")
    except IsADirectoryError:
        raise BadDataError("this is a folder; name the files in it.") from None
    except OSError as error:
        raise BadDataError(f"cannot open the file ({error.strerror}); check the path.") from None
    try:
        with file:
            yield from _contents(file)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise BadDataError(
            f"the file is damaged or cut short ({error}); copy or export it again."
        ) from None


def _contents(file: BufferedReader) -> Iterator[bytes]:
    start = file.peek()
    if start.startswith(b"PK\x03\x04"):
        return _unzip(file)
    for magic, new_decompressor in _DECOMPRESSORS.items():
        if start.startswith(magic):
            return _decompress(file, new_decompressor)
    return _blocks(file)


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, _BLOCK_BYTES), b"")


def _decompress(file: IO[bytes], new_decompressor: Callable[[], _Decompressor]) -> Iterator[bytes]:
    """`lzma.open` and `bz2.open` would take a damaged second stream for the end of the file."""
    decompressor = new_decompressor()
    for block in _blocks(file):
        while block:
            if decompressor.eof:
                decompressor = new_decompressor()
            yield decompressor.decompress(block)
            block = decompressor.unused_data
    if not decompressor.eof:
        raise EOFError("it ends in the middle of its compressed data")


def _unzip(file: IO[bytes]) -> Iterator[bytes]:
    with zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if not _is_clutter(name)]
        if "[Content_Types].xml" in names or "mimetype" in names:
            raise BadDataError("this is a spreadsheet, but only CSV can be read; save it as CSV.")
        if len(names) != 1:
            raise BadDataError(
                f"the zip holds {len(names)} files, not one; unpack it and name the event files."
            )
        try:
            member = archive.open(names[0])
        except RuntimeError:  # also NotImplementedError, for a rare compression method
            raise BadDataError(
                "the zip is encrypted or packed in an unusual way; unpack it first."
            ) from None
        with member:
            yield from _blocks(member)


def _is_clutter(name: str) -> bool:
    """Folders, and the hidden files that macOS adds."""
    return name.endswith("/") or PurePosixPath(name).name.startswith(".")
