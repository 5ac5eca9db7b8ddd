"""Parquet."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gputide.models.errors import BadDataError
from gputide.models.importing.formats.nested import FieldPath, leaf_paths, table_of_records
from gputide.models.importing.formats.table import BATCH_ROWS, Table


@contextmanager
def open_parquet(path: Path) -> Iterator[Table]:
    with path.open("rb") as content:
        with _damage_explained():
            file = pq.ParquetFile(content, page_checksum_verification=True)

        def read_records(paths: Sequence[FieldPath]) -> Iterator[pa.StructArray]:
            with _damage_explained():
                for batch in file.iter_batches(BATCH_ROWS, columns=list({p[0] for p in paths})):
                    batch.validate(full=True)  # few files have checksums, and text may be garbled
                    yield batch.to_struct_array()

        paths = list(leaf_paths(pa.struct(file.schema_arrow)))
        yield table_of_records(paths, read_records, file.metadata.num_rows)


@contextmanager
def _damage_explained() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise BadDataError(
            f"the Parquet file is damaged or cut short ({cause}); copy or export it again."
        ) from None
