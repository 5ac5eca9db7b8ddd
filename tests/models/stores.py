"""Fixtures that run a test against both kinds of store."""

import pyarrow as pa
import pytest

from gputide.models.events.schema import EVENT_SCHEMA
from gputide.models.events.store import open_store
from tests.redis_server import RedisServer


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def empty_redis(shared_redis):
    with shared_redis.client() as client:
        client.flushall()
    return shared_redis


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    url = request.getfixturevalue("empty_redis").url if request.param == "redis" else None
    with open_store(tmp_path / "events", url) as store:
        yield store


def views(*rows):
    """A table of (user, item, time in microseconds) rows."""
    records = [
        {"user_id": user, "item_id": item, "timestamp": time, "type": "view"}
        for user, item, time in rows
    ]
    return pa.Table.from_pylist(records, EVENT_SCHEMA)


def items_seen(store, user_id, session_id=None, limit=500):
    return [seen.item_id for seen in store.history(user_id, session_id, limit)]
