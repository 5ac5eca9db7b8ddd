"""Brings a GPU into service after an attach, and takes it off the PCI bus before a detach.

A GPU counts as released only once the kernel has dropped the device. See docs/hardware.md.
"""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from gputide.base.errors import HostError
from gputide.fabric.hardware import nvidia
from gputide.fabric.hardware.bus import (
    PERSISTENCED,
    Gpu,
    command_name,
    device_node,
    devices,
    entries,
    find_holders,
    held,
    hotplug_slots,
    nodes_of,
)
from gputide.fabric.hardware.commands import BusyError, OverdueError, Shell
from gputide.fabric.hardware.ledger import HotplugState, Location

log = logging.getLogger(__name__)

# A rescan that races native hot-plug can leave BARs unassigned.
NATIVE_HOTPLUG_S = 10
# After a release, the chassis may take the GPU away at any moment for this long.
DETACH_WINDOW_S = 90
_RESCAN_EVERY_S = 5
_LEAST_FOR_A_TRY_S = 10

# How long a holder is waited for. A brief one, such as `ray start`, has let go by then.
_PASSING_HOLDER_S = 2
_LEAST_FOR_REMOVAL_S = 5
_VANISH_S = 2
_UNDO_S = 5


class Arrival:
    """One call to admit one GPU. It holds no lock while it waits for the kernel."""

    def __init__(self, host: HotplugState, uuid: str) -> None:
        self._host = host
        self._uuid = uuid

    def wait_and_settle(self, shell: Shell) -> None:
        host = self._host
        host.ledger.note_wanted(self._uuid, [gpu.address for gpu in host.gpus()])
        rescan_at_s = shell.clock() + (NATIVE_HOTPLUG_S if hotplug_slots(host.root) else 0)
        while not self.settle(shell):
            if shell.left_s < _LEAST_FOR_A_TRY_S:
                raise HostError(self._why_missing(shell.clock()))
            if shell.clock() >= rescan_at_s:
                self._rescan(shell)
                rescan_at_s = shell.clock() + _RESCAN_EVERY_S
            else:
                shell.sleep(0.5)

    def settle(self, shell: Shell) -> bool:
        """Makes the GPU fit for a lease, if it is on the bus."""
        host, uuid = self._host, self._uuid
        if not any(gpu.uuid in (uuid, None) for gpu in host.gpus()):
            return False
        with host.driver_lock.held(shell, shell.left_s - _LEAST_FOR_A_TRY_S) as locked:
            if not host.find(uuid):
                nvidia.identify_new_gpus(host, locked)
            if not (gpu := host.find(uuid)):
                return False
            self._check_link(gpu)
            nvidia.put_in_service(host, locked, gpu)
            view = nvidia.ask_nvml(locked, [gpu]).get(gpu.address)
            if view is None or view.reading.get("lost"):
                raise HostError(
                    f"{uuid} is on the bus at {gpu.address}, but NVML cannot open it; "
                    "look for NVRM lines in the kernel's log."
                )
            nvidia.try_persistence(locked, uuid)
            host.ledger.note_wanted(uuid, [gpu.address])
        return True

    def _check_link(self, gpu: Gpu) -> None:
        where = f"{self._uuid} at {gpu.address}"
        if gpu.device.being_removed:
            raise BusyError(f"{where} is still being removed; try again when that has ended.")
        if not gpu.device.answers:
            raise HostError(f"The PCIe link of {where} is down; check its slot and cable.")
        if (link := gpu.device.link).narrow:
            log.warning("%s has only %s of its %s PCIe lanes", where, link.width, link.max_width)

    def _rescan(self, shell: Shell) -> None:
        host = self._host
        with (
            host.driver_lock.held(shell, shell.left_s - _LEAST_FOR_A_TRY_S) as locked,
            host.rescan_lock.held(locked, locked.left_s) as alone,
        ):
            for file in self._safe_rescans(shell.clock()):
                alone.trigger(file)

    def _safe_rescans(self, now_s: float) -> list[Path]:
        """The rescan files to trigger. None may bring back a GPU that the chassis is pulling."""
        root = self._host.root
        ports = set(self._leaving(now_s).values())
        if not ports:
            return [root / "sys/bus/pci/rescan"]
        if None in ports:
            return []
        # Through each empty port's bus: the port's own `rescan` file covers its neighbours too.
        return [
            bus / "rescan"
            for port in devices(root)
            if port.is_bridge and not port.children and str(port.path) not in ports
            for bus in entries(port.path / "pci_bus")
        ]

    def _leaving(self, now_s: float) -> dict[str, str | None]:
        """The port of each GPU that may be being detached, where it is known."""
        return {
            uuid: location.port
            for uuid, location in self._host.ledger.places.items()
            if location.released_at_s is not None
            and now_s - location.released_at_s < DETACH_WINDOW_S
        }

    def _why_missing(self, now_s: float) -> str:
        missing = f"{self._uuid} did not appear on this host."
        if nameless := [gpu.address for gpu in self._host.gpus() if gpu.uuid is None]:
            return (
                f"{missing} NVIDIA's driver did not start the GPU at {', '.join(nameless)}, "
                "often for want of BAR space; run `gputide doctor` here."
            )
        if leaving := self._leaving(now_s):
            return (
                f"{missing} Some ports were not rescanned, as {', '.join(leaving)} may still be "
                f"being detached; try again in {DETACH_WINDOW_S} s."
            )
        return f"{missing} Check that the chassis has attached it, and run `gputide doctor` here."


class Removal:
    """One call to release one GPU. Each step looks before it acts, so any may be repeated."""

    def __init__(self, host: HotplugState, uuid: str) -> None:
        self._host = host
        self._uuid = uuid

    def confirm_gone(self, shell: Shell) -> bool:
        """Whether the GPU is off the bus. If so, rescans skip its port while it is detached."""
        host = self._host
        with host.rescan_lock.held(shell, shell.left_s):
            gpus = host.gpus()
            if _suspects(self._uuid, gpus, host.ledger.places.get(self._uuid)):
                return False
            nameless = [gpu.address for gpu in gpus if gpu.uuid is None]
            host.ledger.note_gone(self._uuid, shell.clock(), nameless)
            return True

    def refuse_if_stuck(self) -> None:
        gpu = self._host.find(self._uuid)
        if gpu and gpu.device.being_removed:
            if holders := self._holders(gpu):
                raise held(self._uuid, holders)
            raise HostError(
                f"The removal of {self._uuid} at {gpu.address} is stuck in the kernel, so it must "
                "not be detached. Look for `non-zero usage count` in the kernel's log, and "
                "restart the host if it does not end."
            )

    def carry_out(self, shell: Shell) -> None:
        """Takes the GPU off the bus, or undoes the attempt. Call it with the driver's lock."""
        if gpu := self._locate(shell):
            others = [other for other in self._host.gpus() if other.address != gpu.address]
            nameless = [other.address for other in others if other.uuid is None]
            self._host.ledger.note_leaving(self._uuid, shell.clock(), nameless)
            last = not any(other.device.driver == "nvidia" for other in others)
            try:
                self._take_off_bus(shell, gpu, last=last)
            except OverdueError:
                # The kernel may finish it at any moment, so nothing can safely be undone.
                self.refuse_if_stuck()
                raise
            except HostError:
                self._undo(shell.within(_UNDO_S), gpu)
                raise
        if not self.confirm_gone(shell):
            raise HostError(f"{self._uuid} may be back on the PCI bus; release it again.")

    def _locate(self, shell: Shell) -> Gpu | None:
        host, uuid = self._host, self._uuid
        if not host.find(uuid):
            nvidia.identify_new_gpus(host, shell)
        gpus = host.gpus()
        location = host.ledger.places.get(uuid)
        candidates = _suspects(uuid, gpus, location)
        for gpu in candidates:
            if gpu.uuid == uuid or (location and location.address == gpu.address):
                if gpu.device.driver not in ("nvidia", None):
                    raise HostError(
                        f"{uuid} at {gpu.address} is bound to {gpu.device.driver}, whose users "
                        "gputide cannot see; unbind it first."
                    )
                return gpu
        if candidates:
            raise HostError(
                f"The driver does not list {uuid}, but it may be the GPU without a name at "
                f"{', '.join(gpu.address for gpu in candidates)}. Bind NVIDIA's driver to that, "
                "or take it off the bus by hand; `gputide doctor` says more."
            )
        return None

    def _take_off_bus(self, shell: Shell, gpu: Gpu, *, last: bool) -> None:
        # A GPU that is lost or has no driver takes no commands; the kernel can still remove it.
        steerable = gpu.working and gpu.uuid is not None
        must_drain = steerable and not nvidia.is_draining(shell, gpu)
        drained = must_drain and self._drain(shell, gpu, last=last)
        # Also catches one that opened it just before the drain.
        self._require_no_holder(shell, gpu, last=last)
        if not drained:
            nvidia.unload_drm(self._host, shell, last=last)
        if gpu.minor is not None:
            _delete_node(self._host, gpu.minor)
        if last:
            nvidia.unload_uvm(self._host, shell)
        if shell.left_s < _LEAST_FOR_REMOVAL_S:
            raise BusyError(f"Too little time was left to remove {self._uuid}; try again.")
        for function in gpu.device.other_functions:
            shell.trigger(function.path / "remove")
        # Not `nvidia-smi drain -r`, which also shuts down the port's link for the next GPU.
        if gpu.device.present and not gpu.device.being_removed:
            shell.trigger(gpu.device.path / "remove")
        if not shell.wait_for(lambda: not gpu.device.present, _VANISH_S):
            raise HostError(
                f"{self._uuid} is still on the bus at {gpu.address} after its removal; "
                "look for NVRM and pcieport lines in the kernel's log."
            )

    def _drain(self, shell: Shell, gpu: Gpu, *, last: bool) -> bool:
        """Puts the GPU in NVIDIA's drain state. Returns False if NVML cannot reach it."""
        view = nvidia.ask_nvml(shell, [gpu]).get(gpu.address)
        if view is None or view.reading.get("lost"):
            return False
        if view.pids:
            holders = self._holders(gpu, view.pids)
            # The daemon would let go in the next step.
            raise held(self._uuid, {pid: n for pid, n in holders.items() if n != PERSISTENCED})
        nvidia.try_persistence(shell, self._uuid, on=False)
        self._require_no_holder(shell, gpu, last=False)
        nvidia.unload_drm(self._host, shell, last=last)
        nvidia.set_draining(shell, gpu, on=True)
        return True

    def _require_no_holder(self, shell: Shell, gpu: Gpu, *, last: bool) -> None:
        nodes = nodes_of(self._host.root, gpu)
        if last:
            nodes.append(self._host.root / "dev/nvidia-uvm")  # or its module will not unload
        if shell.wait_for(lambda: not find_holders(self._host.root, nodes), _PASSING_HOLDER_S):
            return
        if holders := find_holders(self._host.root, nodes):
            raise held(self._uuid, holders)

    def _holders(self, gpu: Gpu, known: Collection[int] = ()) -> dict[int, str]:
        root = self._host.root
        named = {pid: command_name(root, pid) for pid in known}
        return named | find_holders(root, nodes_of(root, gpu))

    def _undo(self, shell: Shell, gpu: Gpu) -> None:
        if not gpu.working:
            return
        try:
            nvidia.put_in_service(self._host, shell, gpu)
            nvidia.try_persistence(shell, self._uuid)
            self._host.ledger.note_wanted(self._uuid, [gpu.address])
        except HostError as error:
            log.warning("%s stays out of service until it is admitted: %s", self._uuid, error)


def _suspects(uuid: str, gpus: Sequence[Gpu], location: Location | None) -> list[Gpu]:
    """The devices that are, or may be, this GPU. That the driver omits a UUID proves nothing."""
    cleared = location.bystanders if location else ()
    named = [gpu for gpu in gpus if gpu.uuid == uuid]
    return named or [gpu for gpu in gpus if gpu.uuid is None and gpu.address not in cleared]


def _delete_node(host: HotplugState, minor: int) -> None:
    node = device_node(host.root, minor)
    try:
        node.unlink(missing_ok=True)
    except OSError as error:
        raise HostError(f"Cannot delete {node} ({error.strerror}); run as root.") from error
