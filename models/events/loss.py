"""Tells the operator that the store has lost its data."""

import time
from datetime import UTC, datetime

# Long enough to be seen after a night, and short enough not to become noise.
_TOLD_FOR_S = 24 * 3600


def loss_notice(lost_at: float | None) -> str | None:
    if lost_at is None or time.time() - lost_at > _TOLD_FOR_S:
        return None
    return (
        f"Redis was found empty at {datetime.fromtimestamp(lost_at, UTC):%Y-%m-%d %H:%M} UTC. Live "
        "events and logins are lost, and so is the catalogue unless a gateway was running: send it "
        "again. Imported histories are restored from Parquet."
    )
