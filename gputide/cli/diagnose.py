"""`diagnose`, and how a diagnosis reads on a terminal."""

import math
import shutil
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from gputide.api.diagnosis import CauseEvidence, Diagnosis, Fix, RunFigures
from gputide.base.errors import UsageError
from gputide.base.wording import count
from gputide.cli.common import Context, check_chart_format
from gputide.fabric.telemetry.readings import DiskKind
from gputide.insight.diagnosis.chart import draw_chart, figure_text, heights
from gputide.insight.diagnosis.diagnose import compare, diagnose_job, side_by_side
from gputide.tools.text import printable, table

_KINDS: dict[str, DiskKind] = {"hdd": "hdd", "ssd": "ssd", "nvme": "nvme"}

_BAR_COLUMNS = 24
_LABEL_COLUMNS = 14


def diagnose(
    context: Context,
    jobs: Annotated[
        list[str] | None, typer.Argument(metavar="[JOB]...", help="Such as job-1.")
    ] = None,
    telemetry: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="In place of a job: gputide's JSON Lines, saved nvidia-smi or iostat output, "
            "or a folder of them. May be repeated.",
        ),
    ] = None,
    chart: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the runs: .png, .svg or .pdf.")
    ] = None,
    data_disk: Annotated[
        str | None, typer.Option(metavar="NAME", help="Holds the data. [default: the most loaded]")
    ] = None,
    disk_kind: Annotated[
        list[str] | None, typer.Option(metavar="NAME=KIND", help="Such as sda=hdd; ssd or nvme.")
    ] = None,
    disk_mb_per_s: Annotated[
        float | None, typer.Option(help="The data disk's speed, from `bench storage`.")
    ] = None,
) -> None:
    """Say what limited a run, and whether one more GPU would help. Several runs are compared."""
    check_chart_format(chart)
    if chart and (chart.is_dir() or not chart.parent.is_dir()):
        raise UsageError(f"cannot write to {chart}; name a file in a folder that exists")
    if telemetry:
        from gputide.insight.diagnosis.formats.files import read_telemetry, with_disk_options

        # `--telemetry *.csv` leaves all but the first file as arguments.
        if stray := [each for each in jobs or () if not Path(each).exists()]:
            raise UsageError(f"{stray[0]} is no file; give either jobs or --telemetry")
        if disk_mb_per_s is not None and not 0 < disk_mb_per_s < math.inf:
            raise UsageError(f"--disk-mb-per-s {disk_mb_per_s:g} must be a number above 0")
        runs = read_telemetry([*telemetry, *map(Path, jobs or ())])
        found = compare(with_disk_options(runs, _kinds(disk_kind or []), data_disk, disk_mb_per_s))
    elif not jobs:
        raise UsageError("name a job, as in `gputide diagnose job-1`, or give --telemetry FILE")
    elif data_disk or disk_kind or disk_mb_per_s:
        raise UsageError("a job records its own disks; the disk options go with --telemetry")
    else:
        found = side_by_side([_of_job(context, job) for job in jobs])
    if chart:
        draw_chart(chart, found)
    context.report(found, _diagnosis_text(found))


def job_folder(context: Context, job_id: str) -> Path:
    """The folder of a known job. If the job has not started, the folder does not exist yet."""
    folder = context.state.jobs / job_id
    if not job_id.replace("-", "").isalnum():
        raise UsageError(f"there is no job {job_id!r}; for a file, use --telemetry")
    if not folder.is_dir():
        if not context.state.journal.exists():
            raise UsageError(f"there is no job {job_id} in the state folder {context.state.root}")
        context.site_or_folder().job(job_id)  # It refuses an unknown one.
    return folder


def _of_job(context: Context, job_id: str) -> Diagnosis:
    if context.admin_url:
        return context.site().diagnosis(job_id)
    return diagnose_job(job_folder(context, job_id))


def _kinds(given: list[str]) -> dict[str, DiskKind]:
    kinds = {}
    for each in given:
        name, _, kind = each.partition("=")
        if kind.lower() not in _KINDS:
            raise UsageError(f"--disk-kind {each} must be NAME=KIND, with {', '.join(_KINDS)}")
        kinds[name.removeprefix("/dev/")] = _KINDS[kind.lower()]
    return kinds


def _diagnosis_text(found: Diagnosis) -> str:
    size = found.gpus and count(found.gpus, "simulated GPU" if found.simulated else "GPU")
    size = "on the CPU" if size == 0 else size
    speed = found.samples_per_s and f"{figure_text(found.samples_per_s)} samples/s"
    stretch = found.seconds and f"{found.seconds:,.0f} s judged"
    verdict: dict[str, list[str]] = {
        "Run": [", ".join(each for each in (found.name, size, speed, stretch) if each)],
        "Limit": [f"{found.bottleneck}: {found.summary}"],
        "Second": [found.second] if found.second else [],
        "Fix": list(map(_fix, found.fixes)),
        "One more GPU": [found.one_more_gpu],
    }
    reasons = {
        "Evidence": list(map(_evidence, found.evidence)),
        "Ruled out": [f"{each.cause}: {_evidence(each)}" for each in found.ruled_out],
        "Missing": found.missing,
        "Note": found.notes,
    }
    parts = [_labelled(verdict), _labelled(reasons), _ranks(found), _bars(found.sizes)]
    return "\n\n".join(filter(None, parts))


def _labelled(sections: dict[str, list[str]]) -> str:
    width = max(60, min(120, shutil.get_terminal_size((100, 0)).columns))
    return "\n".join(
        textwrap.fill(
            printable(text),
            width,
            initial_indent=("" if index else label).ljust(_LABEL_COLUMNS),
            subsequent_indent=" " * (_LABEL_COLUMNS + 2),
            break_on_hyphens=False,
        )
        for label, texts in sections.items()
        for index, text in enumerate(texts)
    )


def _fix(fix: Fix) -> str:
    return fix.advice + (f" Up to {fix.speedup:.3g} times as fast." if fix.speedup else "")


def _evidence(each: CauseEvidence) -> str:
    return each.text + (" (A typical ceiling, not measured.)" if each.ceiling == "typical" else "")


def _ranks(found: Diagnosis) -> str:
    if not found.ranks:
        return ""
    header = ["RANK", "STEP", *(phase.upper() for phase in found.ranks[0].percent)]
    rows = [
        [each.rank, f"{each.step_ms:,.1f} ms", *(f"{share}%" for share in each.percent.values())]
        for each in found.ranks
    ]
    return table([header, *rows])


def _bars(sizes: Sequence[RunFigures]) -> str:
    if not sizes:
        return ""
    unit, values = heights(sizes)
    most = max(each or 0 for each in values) or 1
    rows = [
        (
            size.name,
            "-" if size.gpus is None else size.gpus,
            size.bottleneck,
            figure_text(value),
            "█" * round(_BAR_COLUMNS * (value or 0) / most),
        )
        for size, value in zip(sizes, values, strict=True)
    ]
    return table([("RUN", "GPUS", "LIMIT", unit.upper(), ""), *rows])
