"""A batch and its rankings as bytes, which is cheaper than pickling named tuples."""

from collections.abc import Sequence

import msgspec

from gputide.models.history import History
from gputide.serving.scoring import Query, Ranking

# The version, the distinct masks, and each query with the place of its mask.
_Batch = tuple[str, list[bytes | None], list[tuple[bytes, bool, int, list[int], int]]]

_decode_batch = msgspec.msgpack.Decoder(_Batch).decode
unpack_rankings = msgspec.msgpack.Decoder(list[Ranking]).decode
pack_rankings = msgspec.msgpack.encode


def pack_batch(batch: Sequence[Query]) -> bytes:
    masks: dict[bytes | None, int] = {}
    rows = [(*q.history, q.k, q.excluded, masks.setdefault(q.allowed, len(masks))) for q in batch]
    return msgspec.msgpack.encode((batch[0].version, list(masks), rows))


def unpack_batch(packed: bytes) -> list[Query]:
    version, masks, rows = _decode_batch(packed)
    return [
        Query(version, History(events, is_cart), k, excluded, masks[mask])
        for events, is_cart, k, excluded, mask in rows
    ]
