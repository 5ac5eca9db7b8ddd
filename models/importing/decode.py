"""Bytes in any usual encoding, as text with Unix line ends."""

import codecs
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import chain

from gputide.models.errors import BadDataError

_BYTE_ORDER_MARKS = {  # UTF-32's come first, since one of them starts like UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

_OTHER_FORMATS = {
    rb"PAR1": "Parquet",
    rb"\xd0\xcf\x11\xe0": "a spreadsheet",
    rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*\"": "JSON",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html)": "HTML or XML",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|(?s:.{257})ustar": "a zstd, 7z, rar or tar archive",
}

_NOT_UTF_8 = re.compile("[\udc80-\udcff]+")  # the bytes that `surrogateescape` let through
_LONGEST_WESTERN_RUN = 3  # more accented letters in a row than this mean another script


def decode(blocks: Iterator[bytes]) -> Iterator[str]:
    """Yields many whole lines at a time."""
    start = next((block for block in blocks if block), b"")
    _refuse_other_formats(start)
    line = 1
    for text in _whole_lines(chain([start], blocks), _encoding(start)):
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise BadDataError(
                f"line {line} holds a NUL byte, so the file is damaged or not text; "
                "export it again as CSV."
            )
        yield text if text.isascii() else _normalise(text, line)
        line += text.count("\n")


def _refuse_other_formats(start: bytes) -> None:
    for signature, name in _OTHER_FORMATS.items():
        if re.match(signature, start):
            raise BadDataError(f"this is {name}, but only CSV can be read; save it as CSV.")


def _encoding(start: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    if re.match(rb"([^\0]\0){4}", start):
        return "utf-16-le"
    if re.match(rb"(\0[^\0]){4}", start):
        return "utf-16-be"
    return "utf-8"


def _whole_lines(blocks: Iterator[bytes], encoding: str) -> Iterator[str]:
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(encoding)(errors), translate=True
    )
    unfinished = ""
    try:
        for block in blocks:
            lines, line_end, rest = decoder.decode(block).rpartition("\n")
            if line_end:
                yield unfinished + lines + line_end
                unfinished = ""
            unfinished += rest
        yield unfinished + decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        raise BadDataError(
            f"its {encoding.upper()} text is damaged or cut short ({error.reason}); "
            "export it again."
        ) from None


def _normalise(text: str, first_line: int) -> str:
    """Reads what isn't UTF-8 as Windows-1252, so that files joined from both come out right."""

    def western(match: re.Match[str]) -> str:
        letters = match[0].encode(errors="surrogateescape").decode("cp1252", errors="replace")
        if "\ufffd" in letters or (len(letters) > _LONGEST_WESTERN_RUN and len(set(letters)) > 1):
            line = first_line + text.count("\n", 0, match.start())
            raise BadDataError(
                f"line {line} is not in UTF-8, UTF-16 or Windows-1252; save the file as UTF-8."
            )
        return letters

    # Joined files have byte-order marks in the middle, and macOS stores accents apart.
    return unicodedata.normalize("NFC", _NOT_UTF_8.sub(western, text).replace("\ufeff", ""))
