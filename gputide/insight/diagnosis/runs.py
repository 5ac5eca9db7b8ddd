"""What a diagnosis is made from: a run, which is one attempt of a job on one number of GPUs.

A run has telemetry samples and, if the job timed its steps, each rank's totals. `job_runs` reads
them from a job's folder.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gputide.api.diagnosis import RankSplit
from gputide.recording import step_files
from gputide.recording.step_files import OTHER, PHASES, StepWindow, TimeSpent
from gputide.recording.telemetry import FILE_NAME, Sample, read_samples

# Caches fill and kernels are tuned for some steps after the first.
_WARM_UP_SHARE = 0.1
_LONGEST_WARM_UP_S = 30
_LEAST_STEPS = 5

ACTIVE = 0.02  # A GPU that reads above this has done something.
# Making a CUDA context shows as a blip or two, long before the first step.
_MOST_BLIPS = 3
_SAMPLES_AHEAD = 5
# Where no GPU shows when training began: Ray Train and torch take about this long to start.
_START_UP_S = 30


_MOST_STEP_FILES = 128


@dataclass(frozen=True)
class Rank:
    """One rank's steps, added up without start-up."""

    rank: int
    world_size: int
    start: float
    end: float
    seconds: float
    steps: int
    samples: int
    # These three are shares of the rank's time. The phases add up to 1.
    phases: Mapping[str, TimeSpent]
    background: Mapping[str, TimeSpent]
    all_reduce_floor: float
    # The CPU time of its whole process.
    cores: float

    def __getitem__(self, phase: str) -> TimeSpent:
        return self.phases.get(phase) or TimeSpent()

    def split(self) -> RankSplit:
        """The step's phases in percent, rounded by largest remainder to add up to 100."""
        exact = {name: 100 * self[name].wall_s for name in (*PHASES, OTHER)}
        percent = {name: int(each) for name, each in exact.items()}
        spare = 100 - sum(percent.values())
        for name in sorted(exact, key=lambda name: percent[name] - exact[name])[:spare]:
            percent[name] += 1
        return RankSplit(rank=self.rank, step_ms=1000 * self.seconds / self.steps, percent=percent)


def rank_of(windows: Sequence[StepWindow]) -> Rank | None:
    """Adds up one rank's windows. None if there are too few steps to judge."""
    steady = [each for each in windows if not each.first]
    if not steady:
        return None
    warm_up_s = min(_LONGEST_WARM_UP_S, _WARM_UP_SHARE * (steady[-1].end - steady[0].start))
    warm = [each for each in steady if each.start >= steady[0].start + warm_up_s]
    steady = warm if sum(each.steps for each in warm) >= _LEAST_STEPS else steady
    on_host = _total(each.phases for each in steady)
    phases = _as_the_gpu_saw_them(on_host) if steady[0].cuda else on_host
    seconds = sum(each.wall_s for each in on_host.values())
    whole = sum(each.wall_s for each in phases.values())
    steps = sum(each.steps for each in steady)
    if steps < _LEAST_STEPS or min(seconds, whole) <= 0:
        return None
    background = _total(each.background for each in steady)
    return Rank(
        steady[0].rank,
        steady[0].world_size,
        steady[0].start,
        steady[-1].end,
        seconds,
        steps,
        sum(each.samples for each in steady),
        {name: each.times(1 / whole) for name, each in phases.items()},
        {name: each.times(1 / seconds) for name, each in background.items()},
        sum(each.all_reduce_floor_s for each in steady) / whole,
        sum(each.running_s + each.other_threads_s for each in on_host.values()) / seconds,
    )


def _total(parts: Iterable[Mapping[str, TimeSpent]]) -> dict[str, TimeSpent]:
    total: dict[str, TimeSpent] = defaultdict(TimeSpent)
    for part in parts:
        for name, spent in part.items():
            total[name if name in PHASES else OTHER] += spent
    return total


def _as_the_gpu_saw_them(phases: Mapping[str, TimeSpent]) -> dict[str, TimeSpent]:
    """Each phase's time on the GPU's timeline.

    In the host's phases the GPU idles, so that time is split as the host thread's was.
    """
    return {
        name: each.times(each.on_gpu_s / each.wall_s)
        if each.wall_s and name not in ("copy", "compute", "all_reduce")
        else TimeSpent(each.on_gpu_s)
        for name, each in phases.items()
    }


@dataclass(frozen=True)
class Run:
    """One attempt on one number of GPUs, with what was recorded of it."""

    name: str
    samples: Sequence[Sample] = ()
    ranks: Sequence[Rank] = ()
    notes: Sequence[str] = ()
    # False if the GPUs' and the host's readings are not known to be of the same moments.
    aligned: bool = True

    @property
    def simulated(self) -> bool:
        return any(each.simulated for each in self.samples)

    @property
    def on_cpu(self) -> bool:
        """Whether it had no GPU, not even a simulated one."""
        return any(each.num_gpus == 0 and not each.gpus for each in self.samples)

    @property
    def gpus_by_host(self) -> tuple[int, ...]:
        """Empty unless its GPUs are known to be fixed in their hosts."""
        return next((each.gpus_by_host for each in self.samples if each.gpus_by_host), ())

    @property
    def spans_hosts(self) -> bool:
        return len(self.gpus_by_host) > 1

    @property
    def share_on_head(self) -> float:
        """The share of its GPUs on the one host whose disks and cores were recorded."""
        return self.gpus_by_host[0] / (sum(self.gpus_by_host) or 1) if self.spans_hosts else 1

    @property
    def transport(self) -> str | None:
        return next((each.transport for each in reversed(self.samples) if each.transport), None)

    @property
    def gpus(self) -> int | None:
        if self.on_cpu:
            return 0
        given = max((each.num_gpus or 0 for each in self.samples), default=0)
        seen = max((len(each.gpus) for each in self.samples), default=0)
        return given or seen or (self.ranks[0].world_size if self.ranks else None)

    def steady(self) -> Sequence[Sample]:
        """The samples between start-up and wind-down. Outside them, idle GPUs are no fault."""
        if self.ranks:
            start, end = min(r.start for r in self.ranks), max(r.end for r in self.ranks)
            return [each for each in self.samples if each.time and start < each.time <= end]
        if any(gpu.utilization is not None for each in self.samples for gpu in each.gpus):
            return _while_gpus_work(self.samples)
        if (self.simulated or self.on_cpu) and (began := self.samples[0].time):
            return [each for each in self.samples if (each.time or 0) >= began + _START_UP_S]
        return self.samples

    def seconds(self) -> float | None:
        if self.ranks:
            return min(each.seconds for each in self.ranks)
        times = [each.time for each in self.steady() if each.time is not None]
        return max(times) - min(times) if len(times) > 1 else None

    def samples_per_s(self) -> float | None:
        rates = [each.samples / each.seconds for each in self.ranks]
        return sum(rates) / len(rates) * self.ranks[0].world_size if any(rates) else None


def _while_gpus_work(samples: Sequence[Sample]) -> Sequence[Sample]:
    working = [any((gpu.utilization or 0) > ACTIVE for gpu in each.gpus) for each in samples]
    active = [index for index, each in enumerate(working) if each]
    if not active:
        return samples
    for first in active[: _MOST_BLIPS + 1]:
        if sum(working[first : first + _SAMPLES_AHEAD]) > _SAMPLES_AHEAD / 2:
            return samples[first : active[-1] + 1]
    return samples[active[0] : active[-1] + 1]


def job_runs(job_folder: Path) -> list[Run]:
    """Reads a job's attempts from its folder, oldest first. There is always at least one."""
    ranks = _attempts_with_steps(job_folder / "run" / step_files.FOLDER)
    return runs_of(job_folder.name, read_samples(job_folder / FILE_NAME), ranks)


def runs_of(
    name: str, samples: Sequence[Sample], timed: Sequence[Sequence[Rank]] = ()
) -> list[Run]:
    """Splits samples into runs by attempt, and gives each the ranks that overlap it in time."""
    attempts: dict[tuple[int, int | None], list[Sample]] = defaultdict(list)
    for sample in samples:
        attempts[sample.attempt, sample.num_gpus].append(sample)
    runs, unplaced = [], list(timed)
    for (attempt, _), own in attempts.items():
        times = [each.time for each in own if each.time] or [0]
        within = [r for r in unplaced if r[0].start <= max(times) and min(times) <= r[0].end]
        unplaced = [each for each in unplaced if each not in within]
        # A script may train twice, or Ray Train start its workers again.
        ranks = max(within, key=lambda each: each[0].seconds, default=())
        runs.append(Run(f"{name}, attempt {attempt}" if len(attempts) > 1 else name, own, ranks))
    # Steps at whose time no sample was taken are still of the same kind of site.
    kind = Sample(
        simulated=any(each.simulated for each in samples),
        num_gpus=0 if samples and all(each.num_gpus == 0 for each in samples) else None,
    )
    runs += [Run(name, [] if kind == Sample() else [kind], ranks) for ranks in unplaced]
    runs.sort(key=lambda run: run.ranks[0].start if run.ranks else run.samples[0].time or 0)
    return runs or [Run(name)]


def _attempts_with_steps(folder: Path) -> list[list[Rank]]:
    """Groups the step files by attempt. Those of one attempt overlap in time."""
    newest = sorted(folder.glob("*.jsonl"))[-_MOST_STEP_FILES:]
    ranks = filter(None, (rank_of(step_files.read_windows(path)) for path in newest))
    attempts: list[list[Rank]] = []
    for rank in sorted(ranks, key=lambda each: each.start):
        peers = attempts[-1] if attempts else []
        if peers and all(_belong_together(peer, rank) for peer in peers):
            peers.append(rank)
        else:
            attempts.append([rank])
    return [sorted(each, key=lambda rank: rank.rank) for each in attempts]


def _belong_together(earlier: Rank, later: Rank) -> bool:
    same_world = earlier.world_size == later.world_size and earlier.rank != later.rank
    return same_world and later.start < earlier.end
