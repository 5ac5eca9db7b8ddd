"""What one table of events adds to another."""

import numpy as np
import pyarrow as pa

from gputide.models.events.duck import scratch_database

_NEW_POSITIONS = """
    WITH numbered AS (
        SELECT *, row_number() OVER (
            PARTITION BY user_id, item_id, timestamp, type, order_id ORDER BY position
        ) AS copy
        FROM events
    ), counted AS (
        SELECT *, count(*) AS copies FROM known GROUP BY ALL
    )
    SELECT position FROM numbered AS e LEFT JOIN counted AS k
        ON e.user_id = k.user_id AND e.item_id = k.item_id AND e.timestamp = k.timestamp
        AND e.type = k.type AND e.order_id IS NOT DISTINCT FROM k.order_id
    WHERE copy > coalesce(copies, 0)
    ORDER BY position
"""


def without_known(events: pa.Table, known: pa.Table) -> pa.Table:
    """The events that `known` lacks, in their order.

    Equal rows are counted, not merged: two views within one tick of a coarse clock are two
    events, and only as many of them are dropped as `known` has.
    """
    if events.num_rows == 0 or known.num_rows == 0:
        return events
    positions = pa.array(np.arange(events.num_rows))
    with scratch_database() as database:
        database.register("events", events.append_column("position", positions))
        database.register("known", known)
        return events.take(database.execute(_NEW_POSITIONS).fetchnumpy()["position"])
