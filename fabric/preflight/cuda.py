"""Checks of whether CUDA starts: each GPU's modes, and one real start."""

from gputide.base.errors import HostError
from gputide.fabric.findings import Outcome, failed, ok, skipped, warning
from gputide.fabric.hardware.commands import OverdueError
from gputide.fabric.preflight.host import CheckedHost, GpuModes

_NO_GPU = "NVML shows no GPU of this site here."
_START_S = 60  # torch's first import from a cold disk is slow


def check_listed_gpus(host: CheckedHost) -> Outcome:
    """The `gpus` check where GPUs are fixed. It asks NVML, which a container has too."""
    fix = "Compare `nvidia-smi -L` with the config, and look for NVRM and Xid in the kernel's log."
    try:
        listed = [gpu.uuid for gpu in host.modes]
    except HostError as error:
        return failed(str(error), "Mend NVIDIA's driver until `nvidia-smi -L` lists the GPUs.")
    if missing := [uuid for uuid in host.expected if uuid not in listed]:
        return failed(f"NVML does not list {', '.join(missing)}.", fix)
    if not listed:
        return failed("NVML lists no GPU.", fix)
    return ok(f"NVML lists {', '.join(listed)}.")


def check_gpu_modes(host: CheckedHost) -> Outcome:
    if not host.modes:
        return skipped(_NO_GPU)
    if not (faults := [fault for gpu in host.modes for fault in _faults(gpu)]):
        return ok("MIG is off, the compute mode is the default, and no ECC error is uncorrected.")
    judge = failed if any(gpu.is_barred for gpu in host.modes) else warning
    details, commands = zip(*faults, strict=True)
    return judge(
        f"{'; '.join(details)}.", f"As root, while the GPU is idle: {'; '.join(commands)}."
    )


def check_cuda(host: CheckedHost) -> Outcome:
    if not host.modes:
        return skipped(_NO_GPU)
    # A new context takes hundreds of MB, which a running job may need.
    if not (idle := [gpu for gpu in host.modes if not gpu.in_use]):
        return skipped("Every GPU is in use by CUDA already, so none was disturbed.")
    uuid, account = min(idle, key=lambda gpu: gpu.is_barred).uuid, host.account
    where = f"on {uuid} as {account.name if account else 'this user'}"
    try:
        result = host.probe(_START_S, "start", uuid, account.packed() if account else "")
    except OverdueError:
        return failed(
            f"CUDA did not start {where} within {_START_S} s.",
            "Look for NVRM and Xid in the kernel's log.",
        )
    if result.code:
        return failed(
            f"CUDA did not start {where}: {result.complaint}.",
            "Mend what `driver`, `torch` and `gpu-modes` found. Check that this user may open "
            "/dev/nvidia*, and that torch's build supports this GPU.",
        )
    return ok(f"torch ran a CUDA kernel {where}.")


def _faults(gpu: GpuModes) -> list[tuple[str, str]]:
    """What is wrong with a GPU, each with the command that mends it."""
    found = {
        (f"{gpu.uuid} has MIG on, and gputide uses only whole GPUs", "-mig 0"): gpu.mig,
        (f"{gpu.uuid} prohibits compute", "-c DEFAULT"): gpu.compute == "prohibited",
        (f"{gpu.uuid} admits only one process, and a job may need more", "-c DEFAULT"): (
            gpu.compute == "exclusive"
        ),
        (f"{gpu.uuid} has had {gpu.ecc_errors} uncorrected ECC errors", "-r"): gpu.ecc_errors > 0,
    }
    return [
        (detail, f"`nvidia-smi -i {gpu.uuid} {flags}`")
        for (detail, flags), applies in found.items()
        if applies
    ]
