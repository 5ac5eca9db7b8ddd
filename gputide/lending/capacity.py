"""From what the devices can score to what the site can hold within the SLO."""

import math
from typing import NamedTuple

from gputide.serving.settings import SloSettings


class Capacity(NamedTuple):
    """What serving has besides its rankers, as the gateways measure it."""

    cpu_rps: float = 0.0
    gateway_rps: float = math.inf
    # The latency of a request that waits for no other.
    lone_s: float = 0.0
    # Work that a device takes in at once without delay. Only pacing has any.
    burst_s: float = 0.0

    def latency_s(self, rps: float, rankers_rps: float, slo: SloSettings) -> float:
        """At the SLO's percentile, for chance arrivals at a steady server (an M/D/1 queue)."""
        most = self._most_rps(rankers_rps)
        if rps >= most:
            return math.inf
        wait_s = _tail(slo) * rps / (2 * most * (most - rps))
        return self.lone_s + max(0.0, wait_s - self.burst_s)

    def holds_rps(self, rankers_rps: float, slo: SloSettings) -> float:
        """The rate at which `latency_s` reaches the threshold."""
        most, slack_s = self._most_rps(rankers_rps), slo.threshold_ms / 1000 - self.lone_s
        if slack_s <= 0:
            return 0.0
        room = 2 * most * (slack_s + self.burst_s) / _tail(slo)
        return most * room / (1 + room)

    def _most_rps(self, rankers_rps: float) -> float:
        return min(self.cpu_rps + rankers_rps, self.gateway_rps)


def _tail(slo: SloSettings) -> float:
    return -math.log(1 - slo.target)
