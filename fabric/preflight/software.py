"""Checks of the driver, its tools, and what else runs on the host."""

import re

from gputide.fabric.findings import Outcome, failed, ok, skipped, warning
from gputide.fabric.hardware.bus import (
    PERSISTENCED,
    command_name,
    describe,
    entries,
    find_holders,
    modeset_is_on,
    nodes_of,
    pids,
    read_text,
)
from gputide.fabric.hardware.commands import NOT_INSTALLED, OverdueError
from gputide.fabric.hardware.nvidia import MODESET_OFF
from gputide.fabric.preflight.host import OPEN_ALL_S, CheckedHost

_LEAST_DRIVER_BY_CUDA = {12: 525, 13: 580}
_INSTALL = "Install NVIDIA's data-centre driver with its tools, and restart the host."
# These open each GPU that they find, for as long as they run.
_MONITORS = ("nv-hostengine", "dcgm-exporter", "nvidia-cuda-mps", "nv-fabricmanage", "nvtop")
_DISPLAY_SERVERS = ("Xorg", "X", "Xwayland", "gnome-shell", "kwin_wayland")


def check_driver(host: CheckedHost) -> Outcome:
    text = read_text(host.root / "proc/driver/nvidia/version").partition("\n")[0]
    state = "loaded"
    if not text:
        installed = host.ask("modinfo", "-F", "version", "nvidia")
        if installed.code:
            return failed("NVIDIA's driver is not loaded, and modinfo does not find it.", _INSTALL)
        if host.gpus or not host.moves_gpus:
            return failed(
                "NVIDIA's driver is installed but not loaded.",
                "Run `modprobe nvidia`. If that fails, look for NVRM in the kernel's log.",
            )
        text, state = installed.out, "installed, and loads when a GPU arrives"
    if not (version := re.search(r"\b(\d{3,})\.\d+(\.\d+)?", text)):
        return skipped(f"NVIDIA's driver is {state}, but its version is unreadable.")
    least = _LEAST_DRIVER_BY_CUDA.get(host.cuda_major or 0, 0)
    if int(version[1]) < least:
        return failed(
            f"Driver {version[0]} is too old for the installed torch, which uses CUDA "
            f"{host.cuda_major}.",
            f"Install driver {least} or later, or a torch built for an older CUDA.",
        )
    return ok(f"Driver {version[0]} is {state}.")


def check_nvidia_smi(host: CheckedHost) -> Outcome:
    try:
        result = host.open_gpus(OPEN_ALL_S, "nvidia-smi", "-L")
    except OverdueError:
        return failed(
            f"nvidia-smi did not answer in {OPEN_ALL_S} s.",
            "Look for NVRM and Xid in the kernel's log, and restart the host.",
        )
    if result.code == NOT_INSTALLED:
        return failed("nvidia-smi is not installed.", _INSTALL)
    if result.code and not host.gpus:
        return skipped(f"nvidia-smi is installed, but there is no GPU to try: {result.complaint}.")
    if result.code:
        return failed(
            f"nvidia-smi failed: {result.complaint}.",
            "Make the driver and its tools the same version, and restart the host.",
        )
    return ok("nvidia-smi answers.")


def check_nvidia_modprobe(host: CheckedHost) -> Outcome:
    if host.ask("nvidia-modprobe", "--version").code:
        return failed(
            "nvidia-modprobe does not run, so a GPU that arrives gets no device nodes.",
            "Install the package nvidia-modprobe.",
        )
    return ok("nvidia-modprobe is installed.")


def check_gpus(host: CheckedHost) -> Outcome:
    if broken := [gpu for gpu in host.gpus if gpu.device.being_removed or not gpu.device.answers]:
        return failed(
            f"Lost, or stuck in removal: {', '.join(gpu.uuid or gpu.address for gpu in broken)}.",
            "End the processes that hold it. If it stays so, restart the host.",
        )
    nameless = ", ".join(
        f"{gpu.address} (driver: {gpu.device.driver or 'none'})"
        for gpu in host.gpus
        if gpu.uuid is None
    )
    if nameless:
        return warning(
            f"A GPU has no UUID at {nameless}, which can stop a release.",
            "Bind NVIDIA's driver to it and run `nvidia-smi`, or take it out of the host.",
        )
    # Whether one is missing, or only lent, takes the chassis to tell: see `tools.gpu_placement`.
    return ok(f"GPUs on the bus: {len(host.gpus)}, and none is lost.")


def check_holders(host: CheckedHost) -> Outcome:
    running = {pid: command_name(host.root, pid) for pid in pids(host.root)}
    nodes = [node for gpu in host.gpus for node in nodes_of(host.root, gpu)]
    holding = find_holders(host.root, nodes)
    lasting = {pid: name for pid, name in running.items() if name in _MONITORS}
    lasting |= {pid: name for pid, name in holding.items() if name in _DISPLAY_SERVERS}
    if lasting:
        return warning(
            f"These keep GPUs open, which stops a release: {describe(lasting)}.",
            "Disable them on this host. gputide reports GPU telemetry itself.",
        )
    if not host.is_root:
        return skipped("No known monitor runs. Only root can see what else has a GPU open.")
    detail = "No known monitor or display server holds a GPU."
    if others := {pid: name for pid, name in holding.items() if name != PERSISTENCED}:
        detail += f" A GPU is open now in {describe(others)}."
    return ok(detail)


def check_modeset(host: CheckedHost) -> Outcome:
    if (is_on := modeset_is_on(host.root)) is None:
        return skipped("nvidia_drm is loaded, and only root can read whether its modeset is on.")
    if is_on:
        return failed(
            "nvidia_drm has modeset on, and so holds every GPU inside the kernel. No GPU can "
            "leave while a console or a display keeps that module loaded.",
            MODESET_OFF,
        )
    return ok("nvidia_drm is not loaded, or has modeset off.")


def check_persistence(host: CheckedHost) -> Outcome:
    if any(command_name(host.root, pid) == PERSISTENCED for pid in pids(host.root)):
        return warning(
            "nvidia-persistenced runs. It knows only the GPUs that were here when it started, so "
            "one that arrives has no persistence, and takes seconds to open each time.",
            "Run `systemctl disable --now nvidia-persistenced`, and mask it if udev starts it "
            "again. gputide turns persistence on for each GPU that it admits.",
        )
    return ok("nvidia-persistenced does not run, so each GPU that arrives gets persistence.")


def check_gpudirect_storage(host: CheckedHost) -> Outcome:
    state = "loaded" if (host.root / "sys/module/nvidia_fs").exists() else "not loaded"
    return ok(f"GPUDirect Storage's module, nvidia_fs, is {state}. gputide does not need it.")


def check_rdma(host: CheckedHost) -> Outcome:
    adapters = ", ".join(entry.name for entry in entries(host.root / "sys/class/infiniband"))
    state = "loaded" if (host.root / "sys/module/nvidia_peermem").exists() else "not loaded"
    return ok(
        f"RDMA adapters: {adapters or 'none'}; nvidia_peermem is {state}. gputide needs neither."
    )


def check_clock_sync(host: CheckedHost) -> Outcome:
    result = host.ask("timedatectl", "show", "--property=NTPSynchronized", "--value")
    if result.code:
        return skipped(f"Cannot tell: {result.complaint}.")
    if result.out.strip() == "yes":
        return ok("The clock is synchronised.")
    return warning(
        "The clock is not synchronised, so hosts may disagree about when things happened.",
        "Run chrony, or `timedatectl set-ntp true`.",
    )
