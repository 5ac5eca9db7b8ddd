"""The columns of events in bulk: in memory, in stored Parquet and in a job's data folder."""

import pyarrow as pa

EVENT_SCHEMA = pa.schema(
    [
        pa.field("user_id", pa.string(), nullable=False),
        pa.field("item_id", pa.string(), nullable=False),
        pa.field("timestamp", pa.timestamp("us", tz="UTC"), nullable=False),
        pa.field("type", pa.string(), nullable=False),
        pa.field("order_id", pa.string()),
    ],
    metadata={"gputide.format": "1"},
)
