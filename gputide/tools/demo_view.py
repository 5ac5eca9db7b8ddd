"""Shows the demo: live on a terminal, as plain lines anywhere else, and its result at the end."""

import contextlib
import shutil
import sys
import textwrap
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TextIO

from pydantic import BaseModel, computed_field
from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from gputide.api.status import Status
from gputide.base.wording import count
from gputide.loadtest.report import LoadReport
from gputide.tools import text

_COLOURS = {"serving": "green", "training": "magenta", "moving": "yellow", "quarantined": "red"}
_BARS = " ▁▂▃▄▅▆▇█"
_LINE_EVERY_S = 10
_SECONDS_PER_BAR = 5
_MOST_BARS = 40
# The panel's borders and the column of names.
_JOB_LINE_MARGIN = 14


class DayResult(BaseModel):
    simulated: bool = True
    shop: str
    events: int
    gpus: int
    hosts: int
    chassis: bool
    lendable_gpus: int
    # From the shoppers' side.
    requests: int
    failed: int
    degraded: int
    slo_attainment: float
    slo_target: float
    slo_threshold_ms: float
    p50_ms: float | None
    p99_ms: float | None
    sources: dict[str, int]
    live_events: int
    model_before: str
    model_after: str
    # From the chassis, or with none, from the status.
    max_training_gpus: int
    gpus_home: int
    violations: int
    # From the journal and the job.
    lends: int
    lends_refused: int
    recalls: int
    training: dict[str, Any] | None
    job_reason: str
    # From the machine, to judge the latencies by.
    duration_s: float
    cpu_steal: float

    @computed_field  # type: ignore[prop-decorator]
    @property
    def slo_met(self) -> bool:
        return self.slo_attainment >= self.slo_target

    @computed_field  # type: ignore[prop-decorator]
    @property
    def problems(self) -> list[str]:
        """What failed. A missed SLO does not count, as a busy machine alone can cause one."""
        violated = (
            f"the chassis recorded {count(self.violations, 'violation')}"
            if self.chassis
            else f"{count(self.violations, 'fixed GPU')} changed host"
        )
        checks = [
            (self.failed == 0, f"{self.failed:,} requests failed"),
            (self.lends_refused > 0, "the gate never refused a lend"),
            (
                self.max_training_gpus >= self.lendable_gpus,
                f"only {self.max_training_gpus} of {self.lendable_gpus} GPUs trained",
            ),
            (self.model_after != self.model_before, f"no new model went live ({self.job_reason})"),
            (self.recalls > 0, "no GPU was recalled"),
            (self.gpus_home == self.gpus, f"only {self.gpus_home} of {self.gpus} GPUs came home"),
            (self.violations == 0, violated),
        ]
        return [problem for holds, problem in checks if not holds]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not self.problems


@dataclass(frozen=True)
class Frame:
    phase: str
    recent: LoadReport
    status: Status
    # Where a GPU can be: on a host, or for None, in the chassis's switch.
    places: Sequence[str | None]
    # Where each GPU is.
    owners: Mapping[str, str | None]
    job_line: str
    # Its address, and where its token is.
    console: str

    def traffic(self) -> str:
        answered = {source: n for source, n in self.recent.sources.items() if n}
        return (
            f"{self.recent.offered_rps:.0f} req/s, p99 {text.milliseconds(self.recent.p99_ms)}, "
            f"{self.recent.failed} failed, answered by {' and '.join(answered) or '-'}"
        )


class View(Protocol):
    def say(self, line: str) -> None: ...

    def show(self, frame: Frame) -> None: ...


class PlainView:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._started = self._shown_at = time.monotonic()

    def say(self, line: str) -> None:
        print(f"{_elapsed(self._started)}  {line}", file=self._stream, flush=True)

    def show(self, frame: Frame) -> None:
        if frame.recent.requests and time.monotonic() - self._shown_at >= _LINE_EVERY_S:
            self._shown_at = time.monotonic()
            uses = {use: sum(gpu.use == use for gpu in frame.status.gpus) for use in _COLOURS}
            self.say(f"        {frame.traffic()}; GPUs: {text.tally(uses)}")


class LiveView:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._started = self._sampled_at = time.monotonic()
        self._rates: deque[float] = deque(maxlen=_MOST_BARS)

    def say(self, line: str) -> None:
        style = "bold" if line.startswith(("==", "lend", "recall")) else ""
        row = Table.grid(padding=(0, 2))
        row.add_column(style="dim", no_wrap=True)
        row.add_column(style=style, overflow="fold")
        row.add_row(_elapsed(self._started), Text(line))
        self._live.console.print(row)

    def show(self, frame: Frame) -> None:
        if time.monotonic() - self._sampled_at >= _SECONDS_PER_BAR:
            self._sampled_at = time.monotonic()
            self._rates.append(frame.recent.offered_rps)
        status, top = frame.status, max([1, *self._rates])
        facts = Table.grid(padding=(0, 2))
        facts.add_column(style="bold", no_wrap=True)
        facts.add_column(overflow="fold")
        bars = "".join(_BARS[-int(-rate / top * 8 // 1)] for rate in self._rates)
        for name, value in (
            ("Console", frame.console),
            ("Traffic", frame.traffic()),
            (f"Per {_SECONDS_PER_BAR} s", bars and f"{bars}  0 to {top:.0f} req/s"),
            ("Model", str(status.model_version)),
            ("Decision", f"{status.decision.action}: {status.decision.reason}"),
        ):
            facts.add_row(name, Text(value))
        if frame.job_line:  # On one line, or the panel would jump.
            line = Text(text.printable(Text.from_ansi(frame.job_line).plain), "dim")
            line.truncate(self._live.console.width - _JOB_LINE_MARGIN, overflow="ellipsis")
            facts.add_row("Job", line)
        title = f"gputide, simulated hardware: {frame.phase}, {_elapsed(self._started)}"
        self._live.update(Panel(Group(facts, "", _hosts(frame)), title=title), refresh=True)


def _hosts(frame: Frame) -> Table:
    """A row for each host, with the GPUs that it has."""
    rows = Table.grid(padding=(0, 2))
    gpus = frame.status.gpus
    for host in frame.places:
        held = [gpu for gpu in gpus if frame.owners.get(gpu.id) == host]
        chips = Text(" ").join(Text(gpu.id, f"reverse {_COLOURS[gpu.use]}") for gpu in held)
        doing = ", ".join(dict.fromkeys(text.gpu_detail(gpu) or gpu.use for gpu in held))
        rows.add_row(host or "switch", Text.assemble(chips, " ", (doing, "dim")))
    return rows


@contextlib.contextmanager
def open_view(*, to_stderr: bool) -> Iterator[View]:
    stream = sys.stderr if to_stderr else sys.stdout
    if not stream.isatty():
        yield PlainView(stream)
        return
    with Live(console=Console(file=stream), auto_refresh=False, transient=True) as live:
        yield LiveView(live)


def summary(day: DayResult) -> str:
    slo = (
        f"{'met' if day.slo_met else 'MISSED'}: {day.slo_attainment:.2%} good within "
        f"{day.slo_threshold_ms:g} ms, against a target of {day.slo_target:.2%}"
    )
    latency = f"median {text.milliseconds(day.p50_ms)}, p99 {text.milliseconds(day.p99_ms)}"
    rows = [
        ("Requests", f"{day.requests:,}: {day.failed:,} failed, {day.degraded:,} degraded"),
        ("Answered by", text.tally(day.sources)),
        ("Latency", f"{latency} (CPU steal on this machine: {day.cpu_steal:.0%})"),
        ("SLO", slo),
        ("Lends", f"{day.lends} made, {day.lends_refused} refused, {day.recalls} recalled"),
        ("Training", f"on {day.max_training_gpus} of {day.gpus} GPUs; {day.job_reason}"),
        ("Model", f"{day.model_before} in the morning, {day.model_after} the next morning"),
        ("Violations", day.violations),
    ]
    verdict = "The day went as planned." if day.passed else f"FAILED: {'; '.join(day.problems)}."
    if not day.slo_met:
        verdict = f"The SLO was missed. {'All else went as planned.' if day.passed else verdict}"
    heading = f"A day at {day.shop}, on simulated hardware, in {day.duration_s:.0f} s"
    indent = max(len(name) for name, _ in rows) + 2
    table = [_wrapped(line, indent) for line in text.table(rows).splitlines()]
    return "\n".join(["", _wrapped(heading), *table, _wrapped(verdict)])


def _wrapped(line: str, indent: int = 0) -> str:
    """Wraps a line between words, where a terminal would break it at its last column."""
    return textwrap.fill(
        line,
        shutil.get_terminal_size().columns,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _elapsed(since: float) -> str:
    minutes, seconds = divmod(int(time.monotonic() - since), 60)
    return f"{minutes:02}:{seconds:02}"
