"""Bytes in any usual encoding, as text with Unix line ends."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain

from gputide.models.errors import BadDataError
from gputide.models.importing.columns.vocabulary import is_known_header

_BYTE_ORDER_MARKS = {  # UTF-32's come first, since one of them starts like UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

# Cyrillic, Japanese, Chinese, Korean, Central European and Turkish.
_CODE_PAGES = ("cp1251", "cp932", "gb18030", "cp950", "cp949", "cp1250", "cp1254")
_SEARCHED_FOR_HEADERS_BYTES = 2000

UNREADABLE = "\ufffd"
ENCODING_ADVICE = (
    "is not in UTF-8, UTF-16 or Windows-1252; "
    "name the encoding, as in --encoding cp1251, or save the file as UTF-8"
)

_NOT_UTF_8 = re.compile("[\udc80-\udcff]+")  # the bytes that `surrogateescape` let through
_ACCENTED = "[\xc0-\xff]"
_RARE_SIGN = "[\xa2\xa4-\xa6\xa8\xac\xaf\xb1\xb3\xb5\xb6\xb8\xb9\xbc-\xbe]"
_NOT_WESTERN = re.compile(
    "|".join(
        [
            "[\ufffd\u0192\u02c6\u02dc\u2021]",  # bytes that Western text hardly has
            r"([^\0-\x7f])(?!\1)[^\0-\x7f]{3}",  # a long run of accents
            f"(?<![A-Za-z\xc0-\xff]){_ACCENTED}{{2,}}(?![A-Za-z\xc0-\xff])",  # a word of them
            f"{_ACCENTED}{_RARE_SIGN}|{_RARE_SIGN}{_ACCENTED}",
            "[\xa3\xaf\xb3\xb9\xbe][a-z]{2}|[a-z][\xbf\xb3\xb9\xbe][a-z]",  # Polish and Czech
        ]
    )
)


def decode(blocks: Iterator[bytes], encoding: str | None = None) -> Iterator[str]:
    """Yields many whole lines at a time. Letters of an unknown code page become UNREADABLE."""
    start = next((block for block in blocks if block), b"")
    line = 1
    for text in _whole_lines(chain([start], blocks), _encoding(start, encoding)):
        if "\0" in text:
            text = _without_padding(text, line)
        yield text if text.isascii() else _normalise(text)
        line += text.count("\n")


def _encoding(start: bytes, named: str | None) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    if named and not start.startswith(codecs.BOM_UTF8):
        return named
    if re.match(rb"([^\0]\0){4}", start):
        return "utf-16-le"
    if re.match(rb"(\0[^\0]){4}", start):
        return "utf-16-be"
    return _code_page_of_headers(start[:_SEARCHED_FOR_HEADERS_BYTES]) or "utf-8"


def _code_page_of_headers(start: bytes) -> str | None:
    """The code page in which more headers make sense than in UTF-8 or Windows-1252."""

    def known_headers(encoding: str) -> int:
        cells = set(re.split(r'[,;|\t\r\n"]', start.decode(encoding, errors="replace")))
        return sum(is_known_header(cell) for cell in cells if UNREADABLE not in cell)

    if not _NOT_UTF_8.search(start.decode(errors="surrogateescape")[:-3]):
        return None
    best = max(("utf-8", "cp1252", *_CODE_PAGES), key=known_headers)
    return best if best in _CODE_PAGES else None


def _without_padding(text: str, first_line: int) -> str:
    """Fixed-width exports leave a NUL after a text. A run of them is a hole in the file."""
    if hole := re.search(r"\0\0|\0[^\n,;|\t\" ]", text):
        line = first_line + text.count("\n", 0, hole.start())
        raise BadDataError(
            f"line {line} holds NUL bytes, so the file is damaged or not text; export it again."
        )
    return text.replace("\0", "")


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
    except UnicodeError as error:
        raise BadDataError(
            f"its {encoding.upper()} text is damaged or cut short ({error}); "
            "export it again, or name another encoding with --encoding."
        ) from None


def _normalise(text: str) -> str:
    """Reads what isn't UTF-8 as Windows-1252, so that files joined from both come out right."""
    suspect_lines = "\n".join(filter(_NOT_UTF_8.search, text.split("\n")))
    if suspect_lines:
        is_foreign = _NOT_WESTERN.search(_NOT_UTF_8.sub(_western, suspect_lines))
        text = _NOT_UTF_8.sub(UNREADABLE if is_foreign else _western, text)
    return text.replace("\ufeff", "")  # joined files have byte-order marks in the middle


def _western(match: re.Match[str]) -> str:
    return match[0].encode(errors="surrogateescape").decode("cp1252", errors="replace")
