"""Small shops and models for the tests to share."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from gputide.models.events.schema import EVENT_SCHEMA
from gputide.models.network.next_item import NetworkShape, NextItemNetwork
from gputide.models.trained_model import TrainedModel
from gputide.models.training.event_log import read_event_log

OPENING = datetime(2011, 1, 1, tzinfo=UTC)


def write_events(directory, rows):
    """Each row is a shopper, an item, a day and perhaps an order id."""
    events = [
        {
            "user_id": user,
            "item_id": item,
            "timestamp": OPENING + timedelta(days=day),
            "type": "purchase",
            "order_id": order[0] if order else None,
        }
        for user, item, day, *order in rows
    ]
    directory.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(events, EVENT_SCHEMA), directory / "events.parquet")
    return directory


def event_log(directory, rows):
    return read_event_log(write_events(directory, rows) / "events.parquet", seed=0)


def regulars(shoppers, days):
    """Every shopper buys one of ten items a day."""
    return [
        (f"user-{user}", f"item-{(user + day) % 10}", day)
        for user in range(shoppers)
        for day in range(days)
    ]


def untrained_model(items=20):
    """The higher an item's number, the more popular it is."""
    torch.manual_seed(0)
    network = NextItemNetwork(NetworkShape(items, layers=2, context=4, history_length=8))
    return TrainedModel(network, [f"item-{n}" for n in range(items)], torch.arange(float(items)))
