"""A quiet night gives the gate too few requests to judge by, so the controller sends its own."""

from collections.abc import Mapping

from gputide.lending.snapshot import Snapshot

PROBES_PER_S = 5
_QUIET_S = 1


def gateways_to_probe(
    snapshot: Snapshot, moved_at_s: Mapping[int, float], now_s: float
) -> list[int]:
    """A trial or a waiting job needs answers soon. A loan only needs signs of life."""
    pool = snapshot.pool
    if not pool.jobs:
        return []
    hurried = bool(pool.waiting or pool.at("trial"))
    if hurried and snapshot.evidence.rps < PROBES_PER_S:
        return list(moved_at_s)
    return [gateway for gateway, at_s in moved_at_s.items() if now_s - at_s >= _QUIET_S]


def may_need_probes(rps: float, moved_at_s: Mapping[int, float], now_s: float) -> bool:
    """False while all gateways are busy, which spares the caller a snapshot."""
    return rps < PROBES_PER_S or now_s - min(moved_at_s.values(), default=now_s) >= _QUIET_S
