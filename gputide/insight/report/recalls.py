"""Joins each decision to recall with its times, and with the jobs whose GPUs it took."""

from collections.abc import Iterable

from gputide.api.report import RecallFigures
from gputide.controller.journal.entries import JournalEntry
from gputide.controller.journal.events import Decided, JobStarted, RecallTimed
from gputide.insight.report.period import moment

# The codes of a job's entries that end an attempt.
ATTEMPT_ENDS = ("queued", "succeeded", "failed", "cancelled")
# 0.3.0 rounded a recall's seconds, and the history's clock is not the timer's.
_SLACK_S = 2


def read_recalls(entries: Iterable[JournalEntry]) -> list[RecallFigures]:
    """Each recall with its reason and its times, oldest first. Several can be under way at once."""
    under_way: list[RecallFigures] = []
    ended, borrowers = [], _Borrowers()
    for entry in entries:
        if isinstance(event := entry.event, Decided) and event.action == "recall":
            jobs, gpus = borrowers.losing(event.gpu_ids), list(event.gpu_ids)
            under_way.append(
                RecallFigures(time=entry.time, reason=entry.reason, jobs=jobs, gpu_ids=gpus)
            )
        elif isinstance(event, RecallTimed) and event.ended:
            ended.append(_timed(entry.time.timestamp(), event, under_way))
        else:
            borrowers.follow(entry)
    return sorted([*ended, *under_way], key=lambda recall: recall.time)


class _Borrowers:
    """Which running job has which GPU, as the journal goes on."""

    def __init__(self) -> None:
        # By job: the GPUs that it is to start on, and those that it runs on.
        self._lent: dict[str | None, set[str]] = {}
        self._held: dict[str, set[str]] = {}

    def follow(self, entry: JournalEntry) -> None:
        event = entry.event
        if isinstance(event, Decided) and event.action == "lend":
            self._lent[event.job_id] = {*event.gpu_ids}
        elif isinstance(event, JobStarted):
            self._held[event.job_id] = self._lent.pop(event.job_id, set())
        elif entry.job_id and entry.action == "job" and entry.code in ATTEMPT_ENDS:
            self._held.pop(entry.job_id, None)

    def losing(self, gpus: tuple[str, ...]) -> list[str]:
        """The running jobs that have any of these. 0.3.0 named no GPU, and ran one job."""
        return [job for job, held in self._held.items() if not held or held.intersection(gpus)]


def _timed(end_s: float, done: RecallTimed, under_way: list[RecallFigures]) -> RecallFigures:
    """The recall that has ended, which it takes out of `under_way`."""

    def apart_s(recall: RecallFigures) -> float:
        return abs(recall.time.timestamp() - (end_s - done.took_s))

    alike = (each for each in under_way if {*each.gpu_ids} == {*done.gpu_ids})
    if (recall := min(alike, key=apart_s, default=None)) and apart_s(recall) <= _SLACK_S:
        under_way.remove(recall)
    else:
        recall = RecallFigures(
            time=moment(end_s - done.took_s),
            reason="taken over from an earlier controller",
            gpu_ids=list(done.gpu_ids),
        )
    took_s = round(end_s - recall.time.timestamp(), 2)
    times = done.model_dump(include={"gpus", "serving", "deadline_s", "phases_s"})
    on_time = done.serving == done.gpus and took_s <= done.deadline_s
    return recall.model_copy(update={**times, "took_s": took_s, "on_time": on_time})
