"""The checks that `doctor` makes on a host: can it use its GPUs, take them in and let them go?

They cover the driver and its tools, CUDA, the kernel's hot-plug, and the PCIe paths.
"""

import os
import re
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from gputide.base.errors import HostError
from gputide.base.processes.account import Account
from gputide.fabric.findings import Finding, Outcome
from gputide.fabric.hardware.commands import CommandRunner, real_shell, run_command
from gputide.fabric.preflight.bar_space import check_bar_space, check_kernel_log
from gputide.fabric.preflight.cuda import check_cuda, check_gpu_modes, check_listed_gpus
from gputide.fabric.preflight.host import CheckedHost
from gputide.fabric.preflight.hotplug import check_bus_control, check_hotplug
from gputide.fabric.preflight.software import (
    check_clock_sync,
    check_driver,
    check_gpudirect_storage,
    check_gpus,
    check_holders,
    check_modeset,
    check_nvidia_modprobe,
    check_nvidia_smi,
    check_persistence,
    check_rdma,
)
from gputide.fabric.preflight.topology import check_acs, check_iommu, check_links, check_topology


def _torch_cuda_major() -> int | None:
    """The CUDA version of torch, from its dependencies, as importing it takes seconds."""
    try:
        found = re.search(r"nvidia-\S+-cu(\d+)", " ".join(metadata.requires("torch") or []))
    except metadata.PackageNotFoundError:
        return None
    return int(found[1]) if found else None


def check_host(
    gpus: Sequence[str],
    most_gpus: int,
    root: Path = Path("/"),
    run: CommandRunner = run_command,
    is_root: bool | None = None,
    cuda_major: Callable[[], int | None] = _torch_cuda_major,
    *,
    moves_gpus: bool = True,
    account: Account | None = None,
) -> list[Finding]:
    """Runs every check. `gpus` serve here, and the host must be able to hold `most_gpus`.

    CUDA is started as `account`. It changes nothing and never raises. Its commands take 170 s at
    the very most.
    """
    host = CheckedHost(
        root=root,
        expected=gpus,
        most_gpus=most_gpus,
        moves_gpus=moves_gpus,
        account=account,
        is_root=os.geteuid() == 0 if is_root is None else is_root,
        cuda_major=cuda_major(),
        shell=real_shell(run),
    )
    checks = CHECKS if moves_gpus else FIXED_CHECKS
    return [_finding(name, check, host) for name, check in checks.items()]


def _finding(name: str, check: Callable[[CheckedHost], Outcome], host: CheckedHost) -> Finding:
    try:
        return Finding(name, *check(host))
    except HostError as error:
        return Finding(name, "skipped", str(error))
    except Exception as error:  # an odd host must not cost the operator the other checks
        return Finding(name, "skipped", f"Cannot tell: {type(error).__name__}: {error}")


CHECKS: dict[str, Callable[[CheckedHost], Outcome]] = {
    "driver": check_driver,
    "nvidia-smi": check_nvidia_smi,
    "nvidia-modprobe": check_nvidia_modprobe,
    "gpus": check_gpus,
    "gpu-modes": check_gpu_modes,
    "cuda": check_cuda,
    "hotplug": check_hotplug,
    "bus-control": check_bus_control,
    "bar-space": check_bar_space,
    "kernel-log": check_kernel_log,
    "acs": check_acs,
    "iommu": check_iommu,
    "topology": check_topology,
    "links": check_links,
    "holders": check_holders,
    "modeset": check_modeset,
    "persistence": check_persistence,
    "gpudirect-storage": check_gpudirect_storage,
    "rdma": check_rdma,
    "clock-sync": check_clock_sync,
}
# Where GPUs stay in their host, nothing is hot-plugged, and others may have a GPU open.
FIXED_CHECKS: dict[str, Callable[[CheckedHost], Outcome]] = {
    "driver": check_driver,
    "gpus": check_listed_gpus,
    "gpu-modes": check_gpu_modes,
    "cuda": check_cuda,
    "acs": check_acs,
    "iommu": check_iommu,
    "links": check_links,
    "gpudirect-storage": check_gpudirect_storage,
    "rdma": check_rdma,
    "clock-sync": check_clock_sync,
}
