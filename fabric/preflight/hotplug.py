"""Checks of whether the kernel can take GPUs in and out."""

import gzip
import os
from pathlib import Path

from gputide.fabric.findings import Outcome, failed, ok, skipped, warning
from gputide.fabric.hardware.bus import Device, hotplug_slots, read_text
from gputide.fabric.preflight.host import CheckedHost


def check_hotplug(host: CheckedHost) -> Outcome:
    slots = hotplug_slots(host.root)
    unwatched = [gpu.address for gpu in host.gpus if not _in_slot(gpu.device, slots)]
    if slots and not unwatched:
        return ok(f"The kernel watches {len(slots)} hot-plug slots.")
    what = f"The GPU at {', '.join(unwatched)} is in no" if slots else "There is no"
    detail = f"{what} hot-plug slot, so a GPU that arrives is found only by a rescan."
    options = read_text(host.root / "proc/cmdline").split()
    config = _kernel_config(host.root)
    if config and "CONFIG_HOTPLUG_PCI_PCIE=y" not in config:
        return warning(detail, "Use a kernel built with CONFIG_HOTPLUG_PCI_PCIE=y.")
    if "pcie_ports=compat" in options:
        return warning(detail, "Take `pcie_ports=compat` off the kernel's command line.")
    fix = "Enable hot-plug for this port in the firmware and in the chassis"
    if "pcie_ports=native" not in options:
        fix += ", or boot with `pcie_ports=native`"
    return warning(detail, f"{fix}.")


def check_bus_control(host: CheckedHost) -> Outcome:
    files = [host.root / "sys/bus/pci/rescan", *(gpu.device.path / "remove" for gpu in host.gpus)]
    if not host.is_root:
        return skipped("Only root can tell whether the agent may remove and rescan.")
    if closed := [str(file) for file in files if not os.access(file, os.W_OK)]:
        return failed(
            f"Missing or read-only: {', '.join(closed)}.",
            "Run the agent on the host itself, with /sys writable (no ProtectKernelTunables).",
        )
    return ok("Root may rescan the bus and remove its GPUs.")


def _in_slot(device: Device, slots: list[str]) -> bool:
    # A slot that holds a whole switch does not see that switch's GPUs come and go.
    return device.address[:-2] in slots


def _kernel_config(root: Path) -> str:
    release = read_text(root / "proc/sys/kernel/osrelease")
    try:
        return gzip.decompress((root / "proc/config.gz").read_bytes()).decode()
    except OSError:
        return read_text(root / f"boot/config-{release}")
