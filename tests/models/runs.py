"""Ways to interrupt a run and to watch what it trains on."""

import itertools

import pyarrow.parquet as pq

from gputide.models.custom.code import ModelCode
from gputide.models.training.sharding import write_dataset
from tests.models.shops import event_table

LAST_ITEM = """
import random
import torch

class LastItem(torch.nn.Module):
    history_length = 3

    def __init__(self, items):
        super().__init__()
        self.embedding = torch.nn.Embedding(items + 1, 8, padding_idx=items, sparse=True)
        self.norm = torch.nn.BatchNorm1d(8)
        self.output = torch.nn.Linear(8, items)
        self.unused = torch.nn.Linear(1, 1)

    def forward(self, histories):
        states = self.norm(self.embedding(histories).mT)[:, :, -1]
        dropout = random.uniform(0, 0.1)
        return self.output(torch.nn.functional.dropout(states, dropout, self.training))
"""


def own_code(source=LAST_ITEM):
    return ModelCode("mine.py", "LastItem", {"mine.py": source})


def stop_after(steps):
    calls = itertools.count()
    return lambda: next(calls) >= steps


class KilledError(BaseException):
    """Nothing catches it, so the run saves nothing on its way out."""


def killed_in_step(number):
    stop = stop_after(number)

    def should_stop():
        if stop():
            raise KilledError
        return False

    return should_stop


def write_shards(directory, rows, shard_events):
    write_dataset(event_table(rows).to_batches(), directory, shard_events)
    return directory


def shoppers_in(directory):
    files = directory.rglob("*.parquet")
    return {user for file in files for user in pq.read_table(file)["user_id"].to_pylist()}
