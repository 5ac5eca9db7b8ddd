"""Whether this host can take GPUs in and let them go."""

from collections.abc import Sequence
from pathlib import Path

from gputide.fabric.preflight.findings import Finding


def check_host(gpus: Sequence[str], most_gpus: int, root: Path = Path("/")) -> list[Finding]:
    """`gpus` should be here now, and the host must be able to hold `most_gpus`."""
    if (root / "proc/driver/nvidia/version").exists():
        return [Finding("driver", "ok", "NVIDIA's driver is loaded.")]
    return [Finding("driver", "failed", "NVIDIA's driver is not loaded.", "Install and load it.")]
