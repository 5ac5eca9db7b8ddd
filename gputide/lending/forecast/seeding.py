"""Turns a trace into a history that reaches up to now."""

import math

from gputide.lending.forecast.season import DAY_SLOTS, KEPT_SLOTS, SLOT_S
from gputide.traces import Trace


def seed_history(trace: Trace, now_s: float) -> dict[int, float]:
    """Repeats it by whole weeks, so that weekdays stay in place; a shorter one, by days."""
    known = _by_slot(trace)
    period = 7 * DAY_SLOTS if len(known) >= 7 * DAY_SLOTS else DAY_SLOTS
    now, newest = int(now_s // SLOT_S), max(known)
    history = {}
    for slot in range(now - KEPT_SLOTS, now):
        source = slot if slot in known else slot - period * math.ceil((slot - newest) / period)
        if source in known:
            history[slot] = known[source]
    return history


def _by_slot(trace: Trace) -> dict[int, float]:
    requests: dict[int, float] = {}
    seconds: dict[int, float] = {}
    parts = math.ceil(trace.step_s / SLOT_S)
    for step, count in enumerate(trace.counts):
        for part in range(parts):
            slot = int((trace.start_s + (step + (part + 0.5) / parts) * trace.step_s) // SLOT_S)
            requests[slot] = requests.get(slot, 0) + count / parts
            seconds[slot] = seconds.get(slot, 0) + trace.step_s / parts
    return {slot: requests[slot] / seconds[slot] for slot in requests}
