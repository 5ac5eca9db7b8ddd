"""The columns of events in bulk: in memory, in stored Parquet and in a job's data folder."""

import pyarrow as pa

from gputide.models.events.version import FORMAT_VERSION

FORMAT_KEY = b"gputide.format"

EVENT_SCHEMA = pa.schema(
    [
        pa.field("user_id", pa.string(), nullable=False),
        pa.field("item_id", pa.string(), nullable=False),
        pa.field("timestamp", pa.timestamp("us", tz="UTC"), nullable=False),
        pa.field("type", pa.string(), nullable=False),
        pa.field("order_id", pa.string()),
    ],
    metadata={FORMAT_KEY: str(FORMAT_VERSION)},
)
