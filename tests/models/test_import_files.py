"""Files as people save them read like the clean one; damaged files are refused."""

import bz2
import gzip
import io
import lzma
import unicodedata
import zipfile

import pytest

from gputide.models.errors import BadDataError
from gputide.models.importing import ImportOptions, read_events

HEADER = "user_id,item_id,timestamp\n"
ROWS = "ana,CAFÉ-2,2026-03-14 09:15\nbo,00417,2026-03-15 18:02\n"
TEXT = HEADER + ROWS
CLEAN = TEXT.encode()


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


READABLE = {
    "gzip in two streams": gzip.compress(CLEAN[:33]) + gzip.compress(CLEAN[33:]),
    "xz": lzma.compress(CLEAN),
    "bzip2": bz2.compress(CLEAN),
    "zip from a Mac": zipped({"a/": "", "a/events.csv": CLEAN, "__MACOSX/._events.csv": "x"}),
    "UTF-16 with tabs": TEXT.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": TEXT.encode("utf-16-be"),
    "Windows-1252": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "separate accents": unicodedata.normalize("NFD", TEXT).encode(),
    "mixed line ends": CLEAN.replace(b"\n", b"\r", 1).replace(b"\n", b"\r\n", 1).rstrip(),
    "bars and spaces": CLEAN.replace(b",", b" | "),
    "titles": b'sep=,\n"Orders,\nMarch"\n\nDate,today\n' + CLEAN,
    "blank rows": CLEAN.replace(b"\n", b"\n\n  \n,,\n,\n"),
    "joined files": TEXT.replace("bo,", "\ufeff" + HEADER + "bo,").encode("utf-8-sig"),
    "other headers": f"Customer ID ,item_id:token,EventTime\n{ROWS}".encode(),
}

REFUSED = {
    "empty": (b"", "the file is empty"),
    "only headers": (HEADER.encode(), "no rows of events"),
    "no headers": (ROWS.encode(), "add a row of headers"),
    "cut in a row": (CLEAN + b"cy,MU", "line 4 has fewer fields.*'cy,MU'"),
    "cut in a time": (CLEAN[:-2], "'2026-03-15 18:0'"),
    "cut after a date": ((TEXT + ROWS).encode()[:-8], "ends in '2026-03-1'"),
    "cut in a type": (b"user,item,date,type\na,b,20260314,view\na,b,20260314,vi", "ends in 'vi'"),
    "extra field": (b"Title\n" + CLEAN + b'"c\ny",a,\n\nc,a,b,c\n', "line 8 has more fields"),
    "open quote": (CLEAN.replace(b",2026-03-14", b',"2026-03-14'), "line 2 has a quote"),
    "zeroed block": (CLEAN + bytes(512), "line 4 holds a NUL"),
    "cut gzip": (gzip.compress(CLEAN)[:-4], "cut short"),
    "cut xz": (lzma.compress(CLEAN)[:-4], "cut short"),
    "bad second stream": (bz2.compress(CLEAN) + bz2.compress(CLEAN)[1:], "damaged"),
    "cut zip": (zipped({"a.csv": CLEAN})[:-30], "cut short"),
    "changed zip": (zipped({"a.csv": CLEAN}).replace(b"00417", b"00418"), "damaged"),
    "cut UTF-16": (TEXT.encode("utf-16")[:-1], "cut short"),
    "Cyrillic code page": (TEXT.replace("CAFÉ", "Чашка").encode("cp1251"), "line 2.*as UTF-8"),
    "two files in a zip": (zipped({"a.csv": CLEAN, "b.csv": CLEAN}), "holds 2 files"),
    "xlsx": (zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}), "a spreadsheet"),
    "JSON Lines": (gzip.compress(b'{"user_id": "ana"}\n'), "this is JSON"),
    "Parquet": (b"PAR1\x15\x04", "this is Parquet"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shop's [march] *.csv"


@pytest.mark.parametrize("name", READABLE)
def test_reads_like_the_clean_file(path, name):
    path.write_bytes(READABLE[name])
    events, report = read_events([path], ImportOptions())
    assert events["user_id"].to_pylist() == ["ana", "bo"]
    assert events["item_id"].to_pylist() == ["CAFÉ-2", "00417"]
    assert (report.skipped, report.last) == (0, "2026-03-15T18:02:00Z")


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused_with_its_cause(path, name):
    content, cause = REFUSED[name]
    path.write_bytes(content)
    with pytest.raises(BadDataError, match=cause) as error:
        read_events([path], ImportOptions())
    assert str(error.value).startswith(str(path))


def test_a_file_of_many_blocks_keeps_every_row_in_its_order(path):
    items = [f"é{n * 7 % 9001}" for n in range(9001)]
    path.write_bytes((HEADER + "".join(f"a,{item},2026-03-14\r\n" for item in items)).encode())
    assert read_events([path], ImportOptions())[0]["item_id"].to_pylist() == items


def test_a_path_that_is_no_file_is_refused(tmp_path):
    with pytest.raises(BadDataError, match="check the path"):
        read_events([tmp_path / "absent.csv"], ImportOptions())
    with pytest.raises(BadDataError, match="this is a folder"):
        read_events([tmp_path], ImportOptions())
