"""`telemetry.jsonl`: a job's host and GPUs, one sample a line. docs/diagnose.md has the format."""

import contextlib
import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from gputide.fabric.telemetry.disks import DiskSpeed
from gputide.fabric.telemetry.processes import JobReading
from gputide.fabric.telemetry.readings import GpuReading, HostReading, PortReading
from gputide.recording.lines import append_line, spread_lines

FILE_NAME = "telemetry.jsonl"
VERSION = 1
_MOST_BYTES = 4_000_000


@dataclass(frozen=True, kw_only=True)
class Sample:
    time: float | None = None  # seconds since 1970
    attempt: int = 1
    # How many GPUs the job has, which is 0 on the CPU. Simulated ones have no readings here.
    num_gpus: int | None = None
    simulated: bool = False
    # If they are fixed in their hosts, how many each has. `host` and `job` are of the first.
    gpus_by_host: tuple[int, ...] = ()
    # What NCCL chose between those hosts.
    transport: Literal["rdma", "sockets"] | None = None
    gpus: tuple[GpuReading, ...] = ()
    host: HostReading | None = None
    job: JobReading | None = None
    # The switch ports of the training host and of the job's GPUs.
    ports: tuple[PortReading, ...] = ()
    # The measured speed of the disk that holds the data.
    disk_speed: DiskSpeed | None = None


def append_sample(path: Path, sample: Sample) -> None:
    """Adds a line. A simulated switch's figures are left out, as nothing follows from them."""
    if sample.simulated:
        sample = dataclasses.replace(sample, ports=())
    append_line(path, {"version": VERSION, **_brief(sample)})


def read_samples(path: Path) -> list[Sample]:
    """Reads the file, evenly thinned if it is long. Damaged lines are skipped."""
    samples = []
    with contextlib.suppress(FileNotFoundError):
        for line in spread_lines(path, _MOST_BYTES):
            with contextlib.suppress(ValueError, msgspec.MsgspecError):
                record = msgspec.json.decode(line, type=dict)
                if record.get("version") == VERSION:
                    samples.append(msgspec.convert(record, Sample))
    return samples


def _brief(value: Any) -> Any:
    """The value without defaults and needless digits: a night has tens of thousands of lines."""
    if dataclasses.is_dataclass(value):
        given = ((each, getattr(value, each.name)) for each in dataclasses.fields(value))
        return {each.name: _brief(found) for each, found in given if found != each.default}
    if isinstance(value, tuple | list):
        return [_brief(each) for each in value]
    if isinstance(value, float):
        return round(value, 3) if math.isfinite(value) else None
    return value
