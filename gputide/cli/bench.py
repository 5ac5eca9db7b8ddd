"""`bench serving`, `bench training` and `bench storage`."""

import importlib.util
import math
import tempfile
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gputide.base.errors import GputideError, HostError, UsageError
from gputide.base.wording import count
from gputide.cli.common import Context, interrupt_on_signals
from gputide.cli.diagnose import job_folder
from gputide.fabric.telemetry.disks import SMALL_FILE_BYTES, DiskSpeed, measure_disk
from gputide.insight.diagnosis.diagnose import mb_per_busy_gpu
from gputide.insight.diagnosis.runs import job_runs
from gputide.tools import text

if TYPE_CHECKING:
    from gputide.tools.bench.training import Memory, Speed

_SERVERS = ("gputide", "serve_stock", "serve_tuned", "mosec", "model")
_ITEMS = range(100, 10_000_001)
# Any other section could point the benchmark's site at a shop's real store or chassis.
_PASSED_ON = ("slo.", "ranker.")

# A default batch has 21 rows, and the plain loop cannot do with a worker that has none.
_MOST_WORKERS = 16

# In H3 Platform's published run, eight GPUs that were about 88% busy read 231 MB/s.
_USUAL_MB_PER_GPU = 33
_MOST_SECONDS = 600


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


def serving(
    context: Context,
    servers: Annotated[
        str | None, typer.Option(metavar="A,B", help=f"Some of {', '.join(_SERVERS)}.")
    ] = None,
    items: Annotated[
        str, typer.Option(metavar="N,N", help="The catalogue's size; several for the model alone.")
    ] = "12101",
    device: Annotated[
        Device, typer.Option(help="cuda times the model alone, with the CPU beside it.")
    ] = Device.CPU,
    seconds: Annotated[float, typer.Option(min=0.2, max=600, help="A round's length.")] = 3,
    rounds: Annotated[int, typer.Option(min=1, max=99, help="For each server.")] = 3,
    peer_replicas: Annotated[
        int, typer.Option(min=1, max=64, help="Copies of the model in each peer.")
    ] = 1,
    quick: Annotated[
        bool, typer.Option("--quick", help="Leave out the search for the highest rate in the SLO.")
    ] = False,
    hold: Annotated[
        float | None,
        typer.Option(metavar="S", min=1, help="For a profiler: load one server, and print pids."),
    ] = None,
) -> None:
    """Compare gputide with Ray Serve, mosec and the model alone, on a synthetic shop."""
    sizes = _catalogue_sizes(items)
    names = _server_names(
        servers, alone=len(sizes) > 1 or device is Device.CUDA, held=hold is not None
    )
    missing = [name for name in names if name == "mosec" and not importlib.util.find_spec(name)]
    if missing == names:
        raise GputideError("mosec is not installed; `pip install mosec` adds it")

    from gputide.tools.bench.serving.comparison import Options, compare, keep_under_load
    from gputide.tools.bench.serving.report import Hardware, ServingReport, StealMeter
    from gputide.tools.bench.serving.result import ModelFigures

    slo = context.config.slo
    settings = {key: value for key, value in context.settings.items() if key.startswith(_PASSED_ON)}
    options = Options(
        servers=[name for name in names if name not in ("model", *missing)],
        models=_models(device) if "model" in names else {},
        seconds=seconds,
        rounds=rounds,
        peer_replicas=peer_replicas,
        slo=None if quick else slo,
        settings={**settings, "slo.threshold_ms": slo.threshold_ms},
    )
    steal = StealMeter()
    interrupt_on_signals()
    try:
        if hold:
            results = [keep_under_load(options, sizes[0], hold, context.say)]
        else:
            results = [compare(options, size, context.say) for size in sizes]
    except KeyboardInterrupt:
        raise GputideError("the benchmark was stopped before it was over") from None
    report = ServingReport(
        items=sizes[0],
        servers=results[0],
        catalogues=[one for each in results for one in each.values() if type(one) is ModelFigures],
        missing=missing,
        slo=slo,
        seconds=seconds,
        peer_replicas=peer_replicas,
        hardware=Hardware.here(),
        cpu_steal=steal.share(),
    )
    context.report(report, str(report))
    if not report.same_items:
        raise GputideError(f"{' and '.join(report.disagreeing())} returned other items")


def _catalogue_sizes(spelled: str) -> list[int]:
    try:
        sizes = list(dict.fromkeys(map(int, spelled.split(","))))
    except ValueError:
        sizes = []
    if not sizes or not all(size in _ITEMS for size in sizes):
        raise UsageError(
            f"--items {spelled!r} must be whole numbers from {_ITEMS[0]} to {_ITEMS[-1]}; "
            "write it like 10000,100000"
        )
    return sizes


def _server_names(spelled: str | None, *, alone: bool, held: bool) -> list[str]:
    if spelled is None:
        names = ["model"] if alone else ["gputide"] if held else list(_SERVERS)
    else:
        names = list(dict.fromkeys(part.strip() for part in spelled.split(",")))
    if unknown := [name for name in names if name not in _SERVERS]:
        raise UsageError(f"--servers has {unknown[0]!r}; choose from {', '.join(_SERVERS)}")
    if alone and names != ["model"]:
        raise UsageError(
            f"--servers is {spelled}, but --device cuda and several --items are for the model "
            "alone; leave it out"
        )
    if held and (len(names) > 1 or names == ["model"]):
        raise UsageError(
            f"--hold loads one server, not {', '.join(names)}; write it like --servers gputide, "
            "with one size and no --device"
        )
    return names


def _models(device: Device) -> dict[str, str]:
    if device is Device.CPU:
        return {"model": "cpu"}

    import torch

    if not torch.cuda.is_available():
        raise UsageError(
            f"--device cuda needs a GPU, and torch {torch.__version__} finds none; run it on a "
            "GPU host with a CUDA build of torch, or leave it out"
        )
    return {"model": "cuda", "model_cpu": "cpu"}


def training(
    context: Context,
    workers: Annotated[str, typer.Option(metavar="N,N", help="Worker counts to time.")] = "1,2",
    events: Annotated[
        int,
        typer.Option(metavar="N", min=100_000, help="Memory is measured at N and 10N events."),
    ] = 500_000,
) -> None:
    """Time the training loop beside a plain DistributedDataParallel one, and measure memory."""
    counts = _worker_counts(workers)

    import torch

    from gputide.tools.bench.training import Bench, misses

    gpus = torch.cuda.device_count()
    if 0 < gpus < max(counts):
        raise UsageError(
            f"--workers {workers} needs {max(counts)} GPUs, and this machine has {gpus}; "
            "ask for fewer"
        )
    device = torch.cuda.get_device_name() if gpus else "CPU"
    interrupt_on_signals()
    with tempfile.TemporaryDirectory(prefix="gputide-bench-") as scratch:
        context.say(f"Making {events:,} and {10 * events:,} synthetic events")
        bench, speeds = Bench(Path(scratch), events), []
        for number in counts:
            context.say(f"Timing {count(number, 'worker')} on the {device}")
            speeds.append(bench.speed(number))
        context.say("Measuring memory over whole runs")
        memory = bench.memory()
    missed = misses(speeds, memory)
    result = {
        "device": device,
        "synthetic": True,
        "speed": speeds,
        "memory": {**vars(memory), "growth": memory.growth},
        "passed": not missed,
    }
    context.report(result, _training_text(speeds, memory))
    if missed:
        raise GputideError(f"{'; '.join(missed)}. Other work on this machine can cause that.")


def _worker_counts(spelled: str) -> list[int]:
    allowed = {str(number): number for number in range(1, _MOST_WORKERS + 1)}
    try:
        return list(dict.fromkeys(allowed[part.strip()] for part in spelled.split(",")))
    except KeyError:
        raise UsageError(
            f"--workers {spelled!r} must be numbers from 1 to {_MOST_WORKERS}; write it like 1,2,4"
        ) from None


def _training_text(speeds: "list[Speed]", memory: "Memory") -> str:
    by_workers = [("Workers", "Samples/s", "Plain loop", "Ratio", "Each round")] + [
        (
            str(speed.workers),
            f"{speed.samples_per_s:,.0f}",
            f"{speed.plain_samples_per_s:,.0f}",
            f"{speed.ratio:.2f}",
            " ".join(f"{ratio:.2f}" for ratio in speed.ratios),
        )
        for speed in speeds
    ]
    peaks = [
        (f"{memory.events:,}", memory.peak_mb),
        (f"{10 * memory.events:,}", memory.tenfold_peak_mb),
        (f"{10 * memory.events:,}, only read whole", memory.tenfold_in_memory_mb),
    ]
    by_events = [("Events", "Peak memory", "Ratio")] + [
        (name, f"{peak_mb:,.0f} MB", f"{peak_mb / memory.peak_mb:.2f}") for name, peak_mb in peaks
    ]
    return f"\n{text.table(by_workers)}\n\n{text.table(by_events)}"


def storage(
    context: Context,
    folders: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FOLDER]...",
            exists=True,
            file_okay=False,
            help="[default: agent.data_dirs, or else the state folder]",
        ),
    ] = None,
    seconds: Annotated[float, typer.Option(help="For each folder.")] = 8,
    mb_per_gpu: Annotated[
        float | None,
        typer.Option(help=f"MB/s that a busy GPU reads. [default: {_USUAL_MB_PER_GPU}]"),
    ] = None,
    job: Annotated[
        str | None, typer.Option("--job", metavar="JOB", help="Take that rate from a job.")
    ] = None,
) -> None:
    """Measure uncached reads on this machine's disks, and how many GPUs each can feed."""
    if not 0 < seconds <= _MOST_SECONDS:
        raise UsageError(f"--seconds {seconds:g} must be above 0 and at most {_MOST_SECONDS}")
    rate, source = _rate(context, mb_per_gpu, job)
    if not (folders := folders or list(context.config.agent.data_dirs)):
        context.state.create()
        folders = [context.state.root]
    speeds, failed = {}, {}
    for folder in folders:
        try:
            speeds[folder] = measure_disk(folder, seconds)
        except HostError as error:
            failed[folder] = str(error)
    disks = [
        {"folder": str(folder), **asdict(speed), **_fed(speed, rate)}
        for folder, speed in speeds.items()
    ]
    if speeds:
        result = {"mb_per_gpu": rate, "disks": disks, "errors": list(failed.values())}
        context.report(result, _storage_text(speeds, rate, source))
    if failed:
        raise HostError("\n".join(failed.values()))


def _rate(context: Context, mb_per_gpu: float | None, job: str | None) -> tuple[float, str]:
    if job is None:
        if mb_per_gpu is None:
            return _USUAL_MB_PER_GPU, "assumed; set it with --mb-per-gpu or --job"
        if not 0.001 <= mb_per_gpu < math.inf:
            raise UsageError(f"--mb-per-gpu {mb_per_gpu:g} must be a number of at least 0.001")
        return mb_per_gpu, "as given"
    if mb_per_gpu is not None:
        raise UsageError("give either --mb-per-gpu or --job")
    if not (rate := mb_per_busy_gpu(job_runs(job_folder(context, job)))):
        raise UsageError(
            f"{job} has no record of both its reads and its GPUs' use; give --mb-per-gpu"
        )
    return rate, f"as in {job}"


def _fed(speed: DiskSpeed, mb_per_gpu: float) -> dict[str, int]:
    small_mb_per_s = (speed.small_files_per_s or 0) * SMALL_FILE_BYTES / 1e6
    return {
        "gpus_fed": int(speed.mb_per_s / mb_per_gpu),
        "gpus_fed_from_small_files": int(small_mb_per_s / mb_per_gpu),
    }


def _storage_text(speeds: dict[Path, DiskSpeed], rate: float, source: str) -> str:
    header = ("FOLDER", "DISK", "KIND", "MB/S", "FEEDS GPUS", "SMALL FILES/S", "FEED GPUS")
    rows = []
    for folder, speed in speeds.items():
        large, small = _fed(speed, rate).values()
        figures = (f"{speed.mb_per_s:,.0f}", large, f"{speed.small_files_per_s:,.0f}", small)
        rows.append((folder, speed.disk or "-", speed.kind, *figures))
    notes = [
        f"A busy GPU reads {round(rate, 3):g} MB/s ({source}).",
        f"One reader; small files have {SMALL_FILE_BYTES // 1024} KiB.",
        *(
            f"In {text.printable(str(folder))} the cache cannot be bypassed: "
            "these may be the speeds of memory."
            for folder, speed in speeds.items()
            if not speed.uncached
        ),
    ]
    return "\n".join([text.table([header, *rows]), "", *notes])
