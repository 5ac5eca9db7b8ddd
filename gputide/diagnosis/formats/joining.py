"""Two tools' recordings of one run, as one."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from gputide.diagnosis.formats.iostat_samples import DAY_S
from gputide.recording.telemetry import Sample


def join(gpus: Sequence[Sample], hosts: Sequence[Sample], notes: list[str]) -> list[Sample]:
    """By the time of day where both have it. Else they are taken to cover the same stretch."""
    if not (gpus and hosts):
        return [*gpus, *hosts]
    gpu_times = [each.time for each in gpus if each.time is not None]
    host_times = [each.time for each in hosts if each.time is not None]
    if len(gpu_times) == len(gpus) > 1 and len(host_times) == len(hosts) > 1:
        days = round((gpu_times[0] - host_times[0]) / DAY_S)
        ends = [each + days * DAY_S for each in host_times]
        # A report is stamped at the end of the interval that it describes.
        start = ends[0] - (ends[1] - ends[0])
        joined = [
            _both(gpu, hosts[bisect_left(ends, time)])
            for gpu, time in zip(gpus, gpu_times, strict=True)
            if start <= time <= ends[-1]
        ]
        if joined:
            return joined
        notes.append("The GPUs' and the host's times do not overlap; they were taken as one run.")
    looks = max(len(gpus), len(hosts))
    return [
        _both(gpus[look * len(gpus) // looks], hosts[look * len(hosts) // looks])
        for look in range(looks)
    ]


def _both(gpu: Sample, host: Sample) -> Sample:
    return replace(gpu, host=host.host, job=host.job, disk_speed=host.disk_speed)
