"""Events in Parquet files, handled a batch at a time so that a filter needs little memory."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gputide.models.errors import StoreUnavailableError
from gputide.models.events.files import replacing
from gputide.models.events.schema import EVENT_SCHEMA, FORMAT_KEY
from gputide.models.events.version import refuse_newer_format

_BATCH_ROWS = 500_000


def write_events(events: pa.Table, path: Path) -> None:
    """Durable on return. A reader, or a crash, finds the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_batches([events], path)


def read_events(paths: Sequence[Path], shoppers: pa.Array | None = None) -> pa.Table:
    """The files' events in their order: all, or only those of `shoppers`."""
    batches = (batch for path in paths for batch in read_batches(path))
    if shoppers is not None:
        batches = (batch.filter(pc.is_in(batch["user_id"], shoppers)) for batch in batches)
    return pa.Table.from_batches(batches, EVENT_SCHEMA)


def newest_time_us(path: Path, shoppers: Sequence[str]) -> int | None:
    """Of the shoppers' events in the file, if it has any."""
    wanted = pa.array(shoppers)
    times = [
        batch["timestamp"].filter(pc.is_in(batch["user_id"], wanted)).cast(pa.int64())
        for batch in read_batches(path, ["user_id", "timestamp"])
    ]
    newest: int | None = pc.max(pa.chunked_array(times, pa.int64())).as_py()
    return newest


def remove_shoppers(path: Path, shoppers: Sequence[str]) -> None:
    unwanted = pa.array(shoppers)
    write_batches(
        (
            batch.filter(pc.invert(pc.is_in(batch["user_id"], unwanted)))
            for batch in read_batches(path)
        ),
        path,
    )


def write_batches(parts: Iterable[pa.Table | pa.RecordBatch], path: Path) -> None:
    try:
        with (
            replacing(path) as file,
            pq.ParquetWriter(
                file, EVENT_SCHEMA, compression="zstd", write_page_checksum=True
            ) as writer,
        ):
            for part in parts:
                writer.write(part, row_group_size=_BATCH_ROWS)
    except OSError as error:
        raise StoreUnavailableError(f"cannot write {path}: {error}") from error


def read_batches(path: Path, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            _check_format(path, file.schema_arrow)
            yield from file.iter_batches(_BATCH_ROWS, columns=columns)
    except (OSError, pa.ArrowInvalid) as error:
        raise StoreUnavailableError(
            f"cannot read the stored events in {path} ({error}); restore the file from a backup."
        ) from error


def _check_format(path: Path, schema: pa.Schema) -> None:
    refuse_newer_format(path, int((schema.metadata or {}).get(FORMAT_KEY, 0)))
    if not schema.equals(EVENT_SCHEMA):
        raise pa.ArrowInvalid("its columns are not those of stored events")
