"""What is known of each gateway, and what is assumed of one that gives no counts.

Such a gateway may still serve its shoppers behind a cut network, or they may be about to arrive at
the others. So its load is assumed to go on, on top of all that the others count.
"""

import math
from collections.abc import Collection, Sequence
from typing import Literal

from gputide.serving.control import Counts

# A reading or a probe's answer that is this late is not waited for: load is assumed in its place.
_LATE_S = 1.5
# How long a balancer may take to send a cordoned gateway's shoppers to the others.
HANDOVER_S = 60
# A gateway's own rate forgets this fast.
_MEMORY_S = 2.5

Fault = Literal["silent", "frozen"]


class GatewayRecord:
    """One gateway's last counts, and its rate."""

    def __init__(self) -> None:
        # When it last gave counts that followed from the ones before.
        self.counted_at_s = -math.inf
        # When it was last seen to answer a request.
        self.moved_at_s = -math.inf
        # When it last started, came back or was cordoned. No answer is expected from before.
        self.excused_at_s = -math.inf
        # The rate that is taken for its own while it gives no counts.
        self.assumed_rps = 0.0
        self.cordoned = False
        self._counts: Counts | None = None
        self._read_at_s = -math.inf
        # The first probe since it last answered a request.
        self._probed_at_s = math.inf
        # Its arrivals and the time that they took, both fading.
        self._arrivals = self._seconds = 0.0
        self._rps_when_moved = 0.0
        # Until when its load has been counted or assumed.
        self._covered_to_s = math.inf
        # The arrivals assumed since its last reading, and the others' highest rate in that time.
        self._assumed = self._others_peak_rps = 0.0

    @property
    def rps(self) -> float:
        return self._arrivals / self._seconds if self._seconds else 0.0

    def probed(self, now_s: float) -> None:
        self._probed_at_s = min(self._probed_at_s, now_s)

    def fault(self, now_s: float, limit_s: float) -> Fault | None:
        if now_s - self.counted_at_s > limit_s:
            return "silent"
        return "frozen" if now_s - self._probed_at_s > limit_s else None

    def is_unbroken(self, now_s: float, max_gap_s: float) -> bool:
        return self.counted_at_s == self._read_at_s >= now_s - max_gap_s

    def is_stuck(self, now_s: float) -> bool:
        return now_s - self._probed_at_s > _LATE_S

    def is_late(self, now_s: float) -> bool:
        return now_s - self.counted_at_s > _LATE_S or self.is_stuck(now_s)

    def read(self, now_s: float, new: Counts, max_gap_s: float) -> tuple[int, ...] | None:
        """What it adds to each count of a `Window`. None after a gap or a restart.

        What it did in a gap is left out, as it would all seem to have happened just now.
        """
        old, seconds = self._counts, now_s - self._read_at_s
        self._counts, self._read_at_s = new, now_s
        if self.cordoned:
            self.excused_at_s = now_s
        if not (old and seconds <= max_gap_s and new.continues(old)):
            self.excused_at_s, self._probed_at_s = now_s, math.inf
            if not old:
                self.moved_at_s = now_s
            return None
        arrivals, fading = new.arrivals - old.arrivals, math.exp(-seconds / _MEMORY_S)
        self._arrivals = fading * self._arrivals + arrivals
        self._seconds = fading * self._seconds + seconds
        if new.good + new.missed > old.good + old.missed:
            self.moved_at_s, self._probed_at_s, self._rps_when_moved = now_s, math.inf, self.rps
        self.counted_at_s, foreseen = now_s, 0
        if not self.is_late(now_s):
            foreseen = min(arrivals, int(self._assumed))
            self._covered_to_s = now_s
            self.assumed_rps = self._assumed = self._others_peak_rps = 0.0
        return (
            arrivals - foreseen,
            new.shoppers - old.shoppers,
            new.good - old.good,
            new.missed - old.missed,
            new.probes - old.probes,
            new.tests - old.tests,
            -foreseen,
        )

    def assume(self, now_s: float, others_rps: Sequence[float], max_gap_s: float) -> int:
        """The arrivals that stand for its own since those were last counted or assumed.

        Its last rate falls as the others' does, and it is taken to be no less busy than their mean.
        """
        last_rps = self._rps_when_moved if self.is_stuck(now_s) else self.rps
        all_rps = sum(others_rps)
        self._others_peak_rps = max(self._others_peak_rps, all_rps)
        if self.cordoned:
            self.assumed_rps = last_rps if now_s - self.moved_at_s <= HANDOVER_S else 0.0
        elif all_rps:
            fallen_rps = last_rps * all_rps / self._others_peak_rps
            self.assumed_rps = max(fallen_rps, all_rps / len(others_rps))
        else:
            self.assumed_rps = 0.0 if self._others_peak_rps else last_rps
        seconds, before = min(max(0.0, now_s - self._covered_to_s), max_gap_s), int(self._assumed)
        self._covered_to_s = now_s
        self._assumed += self.assumed_rps * seconds
        return int(self._assumed) - before


class Gateways:
    """The records of all gateways. The site sees while it hears at least half of them."""

    def __init__(self, max_gap_s: float) -> None:
        self.records: list[GatewayRecord] = []
        self._max_gap_s = max_gap_s

    def cordon(self, numbers: Collection[int]) -> None:
        """Stops counting on those. If that leaves none, they are still all that the site has."""
        for number, record in enumerate(self.records):
            record.cordoned = number in numbers and len(numbers) < len(self.records)

    def counted_on(self, now_s: float) -> list[int]:
        """The gateways that give evidence and capacity."""
        return [
            number
            for number, record in enumerate(self.records)
            if not (record.cordoned or record.fault(now_s, self._max_gap_s))
        ]

    @property
    def observed_at_s(self) -> float:
        """Since when at least half have given counts."""
        return _of_half([each.counted_at_s for each in self.records if not each.cordoned])

    def moved_at_s(self, now_s: float) -> float:
        """Since when at least half have answered a request, and every one that is counted on."""
        expected = [each for each in self.records if not each.cordoned]
        sound = (each for each in expected if not each.fault(now_s, self._max_gap_s))
        of_half_s = _of_half([each.moved_at_s for each in expected])
        return min([of_half_s, *(max(each.moved_at_s, each.excused_at_s) for each in sound)])

    def read(self, now_s: float, counts: Sequence[Counts | None]) -> list[tuple[int, ...]]:
        """What each gateway adds to the counts. `counts` has None for those that gave none."""
        if len(counts) != len(self.records):
            self.records = [GatewayRecord() for _ in counts]
        return [
            added
            for record, each in zip(self.records, counts, strict=True)
            if each and (added := record.read(now_s, each, self._max_gap_s))
        ]

    def are_unbroken(self, now_s: float) -> bool:
        """Whether any gateway's counts run on from earlier ones."""
        return any(record.is_unbroken(now_s, self._max_gap_s) for record in self.records)

    def assume(self, now_s: float) -> int:
        """The arrivals that stand for those of the gateways that are late."""
        if not (late := [record for record in self.records if record.is_late(now_s)]):
            return 0
        others_rps = [r.rps for r in self.records if not (r.cordoned or r.is_late(now_s))]
        return sum(record.assume(now_s, others_rps, self._max_gap_s) for record in late)


def _of_half(times_s: Sequence[float]) -> float:
    """The latest time that at least half of these have reached."""
    return sorted(times_s)[len(times_s) // 2] if times_s else -math.inf
