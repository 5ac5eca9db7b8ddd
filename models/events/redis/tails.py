"""The tails of imported history, in three hashes keyed by the shopper's fingerprint.

An import fills `tails:staged`, which nobody reads, and commits by renaming it to `tails:new`.
That overrides `tails`, until the next import merges the two a batch at a time.
"""

from collections.abc import Iterable, Sequence
from itertools import chain

from gputide.models.events.base import Tail
from gputide.models.events.batches import batches
from gputide.models.events.redis.server import Server
from gputide.models.events.shopper import fingerprint

_BATCH_TAILS = 500

READ_TAIL_FUNCTION = """
local function read_tail(shopper)
    return redis.call('HGET', 'gputide:tails:new', shopper)
        or redis.call('HGET', 'gputide:tails', shopper)
end
"""

COMMIT_TAILS_FUNCTION = """
local function commit_tails()
    if redis.call('EXISTS', 'gputide:tails:staged') == 1
        and redis.call('RENAMENX', 'gputide:tails:staged', 'gputide:tails') == 0 then
        redis.call('RENAME', 'gputide:tails:staged', 'gputide:tails:new')
    end
end
"""

# Arguments: a cursor and a batch's size. Returns the next cursor, which is 0 at the end.
_MERGE = """
local cursor, flat = unpack(redis.call('HSCAN', 'gputide:tails:new', ARGV[1], 'COUNT', ARGV[2]))
for i = 1, #flat, 2 do
    redis.call('HSET', 'gputide:tails', flat[i], flat[i + 1])
    redis.call('HDEL', 'gputide:tails:new', flat[i])
end
return cursor
"""


def stage_tails(server: Server, tails: Iterable[Tail]) -> None:
    _merge_previous_import(server)
    server.command("UNLINK", "gputide:tails:staged")  # left by an import that never committed
    for batch in batches(tails, _BATCH_TAILS):
        server.command("HSET", "gputide:tails:staged", *chain.from_iterable(batch))


def remove_tails(server: Server, shopper_ids: Sequence[str]) -> None:
    for key in ("gputide:tails:staged", "gputide:tails", "gputide:tails:new"):
        server.command("HDEL", key, *map(fingerprint, shopper_ids))


def _merge_previous_import(server: Server) -> None:
    cursor = 0
    while cursor := int(server.run(_MERGE, cursor, _BATCH_TAILS)):
        pass
