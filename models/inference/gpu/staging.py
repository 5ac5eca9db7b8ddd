"""A batch and its filters in one buffer, which goes to the device in one copy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gputide.models.history import EVENT
from gputide.models.inference.gpu.buckets import Bucket, columns_for
from gputide.models.inference.lists import Ask

_FIELDS = ("item", "kind", "orders_ago", "days_ago")


class Batch(NamedTuple):
    """The first four are (rows, events), newest first, with zeros from each row's length on.

    `allowed` has a bit for each column of the scores.
    """

    items: Tensor
    kinds: Tensor
    orders_ago: Tensor
    days_ago: Tensor
    lengths: Tensor
    is_cart: Tensor
    allowed: Tensor

    @classmethod
    def within(cls, buffer: Tensor, bucket: Bucket, items: int) -> "Batch":
        """Views of the start of a buffer of bytes."""
        rows, events = bucket.rows, bucket.events
        by_event, by_row, allowed = buffer[: size_of(bucket, items)].split_with_sizes(
            _sections(bucket, items)
        )
        *whole, days_ago = by_event.view(torch.int32).view(len(_FIELDS), rows, events).unbind()
        item, kind, orders_ago = whole
        lengths, is_cart = by_row.view(torch.int32).view(2, rows).unbind()
        days_ago, allowed = days_ago.view(torch.float32), allowed.view(rows, -1)
        return cls(item, kind, orders_ago, days_ago, lengths, is_cart, allowed)

    @property
    def is_real(self) -> Tensor:
        places = torch.arange(self.items.shape[1], device=self.items.device)
        return places < self.lengths[:, None]


def size_of(bucket: Bucket, items: int) -> int:
    return sum(_sections(bucket, items))


def _sections(bucket: Bucket, items: int) -> list[int]:
    per_row = (4 * len(_FIELDS) * bucket.events, 4 * 2, columns_for(items) // 8)
    return [bucket.rows * size for size in per_row]


def fill(batch: Batch, asks: Sequence[Ask], items: int) -> None:
    """Spare rows repeat the last history, since no model is made for an empty one."""
    *columns, lengths, is_cart, allowed = (tensor.numpy() for tensor in batch)
    histories = [ask.history for ask in asks]
    histories += histories[-1:] * (len(lengths) - len(asks))
    lengths[:] = [len(history.packed) // EVENT.itemsize for history in histories]
    is_cart[:] = [history.is_cart for history in histories]
    events = np.frombuffer(b"".join([history.packed for history in histories]), EVENT)
    is_real = np.arange(batch.items.shape[1]) < lengths[:, None]
    for column, field in zip(columns, _FIELDS, strict=True):
        column.fill(0)
        column[is_real] = events[field]
    _fill_filters(allowed, asks, items)


def _fill_filters(allowed: NDArray[np.uint8], asks: Sequence[Ask], items: int) -> None:
    """Rows often share a mask, which is then packed once. Spare rows' lists are never read."""
    first_rows: dict[int, int] = {}
    for row, ask in enumerate(asks):
        if (first := first_rows.setdefault(id(ask.allowed), row)) != row:
            allowed[row] = allowed[first]
            continue
        bits = np.packbits(np.ones(items, np.bool_) if ask.allowed is None else ask.allowed)
        allowed[row, : len(bits)], allowed[row, len(bits) :] = bits, 0
    for row, ask in enumerate(asks):
        if len(ask.excluded):
            byte, bit = np.divmod(ask.excluded, 8)
            np.bitwise_and.at(allowed[row], byte, ~(128 >> bit).astype(np.uint8))
