"""Events in Parquet files."""

import os
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gputide.models.errors import StoreUnavailableError


def write_parquet(events: pa.Table, path: Path) -> None:
    """Durable on return. A reader, or a crash, finds the old file or the whole new one."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                pq.write_table(events, file, compression="zstd", write_page_checksum=True)
            _sync(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        _sync(path.parent)
    except OSError as error:
        raise StoreUnavailableError(f"cannot write {path}: {error}") from error


def read_parquet(path: Path) -> pa.Table:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read()
    except (OSError, pa.ArrowInvalid) as error:
        raise StoreUnavailableError(
            f"cannot read the stored events in {path} ({error}); restore the file from a backup."
        ) from error


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
