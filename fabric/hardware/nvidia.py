"""The commands that steer NVIDIA's driver."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from gputide.base.errors import HostError
from gputide.fabric.hardware import nvml_probe
from gputide.fabric.hardware.bus import Gpu, device_node, modeset_is_on, module_is_loaded
from gputide.fabric.hardware.commands import Shell
from gputide.fabric.hardware.ledger import HotplugState

log = logging.getLogger(__name__)

MODESET_OFF = (
    "Stop any display server, put `options nvidia_drm modeset=0` in "
    "/etc/modprobe.d/zz-gputide.conf, take `nvidia-drm.modeset=1` off the kernel's command line, "
    "rebuild the initramfs, and restart the host."
)
_CONTROL_MINOR = 255


class NvmlView(msgspec.Struct):
    reading: dict[str, Any]
    pids: list[int]


def ask_nvml(shell: Shell, gpus: Sequence[Gpu]) -> dict[str, NvmlView]:
    """NVML's view of each GPU, by address. Asking starts them, so the driver learns their UUIDs."""
    result = shell.attempt(sys.executable, "-P", nvml_probe.__file__, *(g.address for g in gpus))
    if result.code:
        raise HostError(f"{result.complaint}; check `nvidia-smi` on this host.")
    try:
        # The library may print warnings of its own first.
        return msgspec.json.decode(result.out.strip().split("\n")[-1], type=dict[str, NvmlView])
    except msgspec.DecodeError as error:
        raise HostError(f"NVML's answer is unreadable ({error}); check `nvidia-smi`.") from error


def is_draining(shell: Shell, gpu: Gpu) -> bool:
    result = shell.attempt("nvidia-smi", "drain", "-p", gpu.address, "-q")
    return not result.code and "draining" in result.out and "not draining" not in result.out


def set_draining(shell: Shell, gpu: Gpu, *, on: bool) -> None:
    shell.run("nvidia-smi", "drain", "-p", gpu.address, "-m", str(int(on)))


def try_persistence(shell: Shell, uuid: str, *, on: bool = True) -> None:
    """Goes on if it fails, as it does for a GPU that came after nvidia-persistenced started."""
    result = shell.attempt("nvidia-smi", "-i", uuid, "-pm", str(int(on)))
    if result.code and on:
        log.warning("%s works, but starts slowly without persistence: %s", uuid, result.complaint)
    elif result.code:
        log.info("The persistence of %s was not turned off: %s", uuid, result.complaint)


def unload_drm(host: HotplugState, shell: Shell, *, last: bool) -> None:
    """Unloads `nvidia_drm`, which holds a host's last GPU, and with modeset every GPU.

    It is not loaded again: CUDA does not need it.
    """
    if not module_is_loaded(host.root, "nvidia_drm"):
        return
    holds = last or modeset_is_on(host.root) is not False
    result = shell.attempt("rmmod", "nvidia_drm")  # `modprobe -r` would take the main module along
    if result.code and holds:
        raise HostError(
            f"nvidia_drm holds the GPU inside the kernel, and did not unload: {result.complaint}. "
            f"{MODESET_OFF}"
        )


def unload_uvm(host: HotplugState, shell: Shell) -> None:
    """Unloads `nvidia_uvm`, which keeps the host's last GPU open."""
    if module_is_loaded(host.root, "nvidia_uvm"):
        shell.run("rmmod", "nvidia_uvm")


def identify_new_gpus(host: HotplugState, shell: Shell) -> None:
    """Has the driver start each GPU whose UUID it does not know yet."""

    def nameless() -> list[Gpu]:
        return [gpu for gpu in host.gpus() if gpu.uuid is None]

    # The module does not load on a host that boots with no GPU.
    unbound = any(gpu.device.driver is None for gpu in nameless())
    if unbound and not module_is_loaded(host.root, "nvidia"):
        shell.attempt("modprobe", "nvidia")
    if startable := [gpu for gpu in nameless() if gpu.working]:
        for gpu in startable:
            if is_draining(shell, gpu):  # left at this address by the GPU that was here before
                set_draining(shell, gpu, on=False)
        ask_nvml(shell, startable)


def job_nodes(root: Path, minor: int) -> list[Path]:
    """The device nodes that a job needs, and cannot make for itself unless it is root."""
    return [device_node(root, minor), root / "dev/nvidiactl", root / "dev/nvidia-uvm"]


def put_in_service(host: HotplugState, shell: Shell, gpu: Gpu) -> None:
    """Undoes each step of a release that keeps CUDA away, whichever of them were taken."""
    if not module_is_loaded(host.root, "nvidia_uvm"):
        shell.run("modprobe", "nvidia_uvm")
    if gpu.minor is not None and not device_node(host.root, gpu.minor).exists():
        shell.run("nvidia-modprobe", "-c", str(gpu.minor))
    if not (host.root / "dev/nvidiactl").exists():
        shell.run("nvidia-modprobe", "-c", str(_CONTROL_MINOR))
    # Even if the node exists: the module's major number can change with each load.
    shell.run("nvidia-modprobe", "-u", "-c", "0")
    if is_draining(shell, gpu):
        set_draining(shell, gpu, on=False)
