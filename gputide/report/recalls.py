"""Each recall with its reason and its times, read back from the history."""

import re
from collections.abc import Iterable

from gputide.controller.journal import Entry
from gputide.report.figures import Recall
from gputide.report.spans import moment

# Only this entry has the deadline that applied, and the recalls that ended in a quarantine.
_DONE = re.compile(
    r"(\d+) of (\d+) GPUs? serving (\d+) s after the recall; the deadline is (\S+) s"
)
_PHASE = re.compile(r"[(,] ?([^(,]+) ([\d.]+) s")
# The entry's seconds are rounded, and the history's clock is not the timer's.
_SLACK_S = 2


def read_recalls(entries: Iterable[Entry]) -> list[Recall]:
    """Oldest first."""
    under_way: list[Entry] = []
    recalls = []
    for entry in entries:
        if entry.action == "recall":
            under_way.append(entry)
        elif entry.code == "recall_done" and (done := _DONE.match(entry.reason)):
            recalls.append(_finish(entry, done, under_way))
    recalls += [Recall(time=entry.time, reason=entry.reason) for entry in under_way]
    return sorted(recalls, key=lambda recall: recall.time)


def _finish(entry: Entry, done: re.Match[str], under_way: list[Entry]) -> Recall:
    serving, gpus, deadline_s = int(done[1]), int(done[2]), float(done[4])
    began, reason = entry.time.timestamp() - int(done[3]), "taken over from an earlier controller"
    nearest = min(under_way, key=lambda each: abs(each.time.timestamp() - began), default=None)
    if nearest and abs(nearest.time.timestamp() - began) <= _SLACK_S:
        under_way.remove(nearest)
        began, reason = nearest.time.timestamp(), nearest.reason
    took_s = round(entry.time.timestamp() - began, 2)
    return Recall(
        time=moment(began),
        reason=reason,
        gpus=gpus,
        serving=serving,
        took_s=took_s,
        deadline_s=deadline_s,
        on_time=serving == gpus and took_s <= deadline_s,
        phases_s={name: float(s) for name, s in _PHASE.findall(entry.reason, done.end())},
    )
