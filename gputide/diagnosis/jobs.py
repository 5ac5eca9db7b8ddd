"""The diagnosis of a job, from its folder."""

from pathlib import Path
from statistics import fmean

from gputide.diagnosis.report import Diagnosis
from gputide.recording.telemetry import FILE_NAME, read_samples


def diagnose_job(job_folder: Path) -> Diagnosis:
    samples = read_samples(job_folder / FILE_NAME)
    uses = [gpu.utilization for s in samples for gpu in s.gpus if gpu.utilization is not None]
    if uses and fmean(uses) >= 0.9:
        return Diagnosis(bottleneck="gpu", summary="The GPUs are busy.", gpu_use=fmean(uses))
    return Diagnosis(bottleneck="unknown", summary="Busy GPUs were not seen.")
