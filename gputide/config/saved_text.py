"""Reads a small text file as editors and shells save it."""

import codecs


def decode_saved(raw: bytes) -> str:
    """UTF-8, or UTF-16 with its mark. A byte that fits neither is replaced."""
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return raw.decode("utf-16" if wide else "utf-8-sig", errors="replace")
