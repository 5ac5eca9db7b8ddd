"""What /sys and /proc show: the PCI bus, the GPUs on it, and the processes that have one open.

Nothing here writes, or opens a GPU. The one file whose reading calls a GPU is read by a child.
"""

import contextlib
import errno
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from gputide.base.errors import HostError
from gputide.fabric.errors import HeldError
from gputide.fabric.hardware.commands import OverdueError, Shell, real_shell
from gputide.fabric.telemetry.processes import descriptor_targets

_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_NVIDIA = b"0x10de"
_DISPLAY_CLASS = b"0x03"
_BRIDGE_CLASS = "0x0604"
_INFORMATION_S = 3

PERSISTENCED = "nvidia-persiste"  # the kernel keeps 15 characters of a name


def read_text(path: Path) -> str:
    """A file's text, or empty if unreadable: files under /sys and /proc vanish at any moment."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


@dataclass(frozen=True)
class Link:
    width: int | None
    max_width: int | None
    speed_gts: float | None
    max_speed_gts: float | None

    @property
    def down(self) -> bool:
        # An emulated device has no link at all, and so no greatest width.
        return self.width == 0 and bool(self.max_width)

    @property
    def narrow(self) -> bool:
        return 0 < (self.width or 0) < (self.max_width or 0)


@dataclass(frozen=True)
class Device:
    path: Path  # under /sys/devices, so its parents are the bridges above it

    @property
    def address(self) -> str:
        return self.path.name

    @property
    def present(self) -> bool:
        return self.path.exists()

    @property
    def is_bridge(self) -> bool:
        return read_text(self.path / "class").startswith(_BRIDGE_CLASS)

    @property
    def driver(self) -> str | None:
        try:
            return (self.path / "driver").readlink().name
        except OSError:
            return None

    @property
    def binding(self) -> tuple[int, int] | None:
        """A mark that changes whenever a driver is bound, and so with each GPU at this address."""
        try:
            link = (self.path / "driver").lstat()
        except OSError:
            return None
        return link.st_ino, link.st_mtime_ns

    @property
    def being_removed(self) -> bool:
        """Whether a removal has begun. The kernel deletes `remove` first, and the device last."""
        return not (self.path / "remove").exists()

    @property
    def answers(self) -> bool:
        """Whether the device is reachable. One that has fallen off the bus reads as all ones."""
        return self.config(2) != b"\xff\xff" and not self.link.down

    @property
    def link(self) -> Link:
        return Link(
            self._lanes("current_link_width"),
            self._lanes("max_link_width"),
            self._speed_gts("current_link_speed"),
            self._speed_gts("max_link_speed"),
        )

    @property
    def bridges(self) -> list["Device"]:
        """The bridges above it, from the root port down to its own port."""
        return [Device(up) for up in reversed(self.path.parents) if _ADDRESS.fullmatch(up.name)]

    @property
    def children(self) -> list["Device"]:
        return [Device(down) for down in entries(self.path) if _ADDRESS.fullmatch(down.name)]

    @property
    def other_functions(self) -> list["Device"]:
        """The card's other PCI functions, such as its sound device."""
        slot = self.address[:-1]
        beside = Device(self.path.parent).children
        return [other for other in beside if other.address[:-1] == slot and other != self]

    def config(self, size: int) -> bytes:
        """The start of its configuration space. Only root gets more than 64 bytes."""
        try:
            with (self.path / "config").open("rb", buffering=0) as file:
                return file.read(size)
        except OSError:
            return b""

    def _lanes(self, name: str) -> int | None:
        text = read_text(self.path / name)
        return int(text) if text.isdecimal() and int(text) <= 32 else None

    def _speed_gts(self, name: str) -> float | None:
        found = re.match(r"(\d+(?:\.\d+)?) GT/s", read_text(self.path / name))
        return float(found[1]) if found else None


def devices(root: Path) -> list[Device]:
    return [Device(link.resolve()) for link in entries(root / "sys/bus/pci/devices")]


def _nvidia_gpus(root: Path) -> list[Device]:
    """NVIDIA's GPUs. It raises OSError if it cannot read, which must not pass for an absence."""
    found = []
    for link in sorted((root / "sys/bus/pci/devices").iterdir()):
        try:
            is_nvidia = (link / "vendor").read_bytes().startswith(_NVIDIA)
            if is_nvidia and (link / "class").read_bytes().startswith(_DISPLAY_CLASS):
                found.append(Device(link.resolve(strict=True)))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENODEV):  # it has just left
                raise
    return found


def hotplug_slots(root: Path) -> list[str]:
    """The address, less its function, of each slot that a hot-plug driver watches."""
    slots = entries(root / "sys/bus/pci/slots")
    return [read_text(slot / "address") for slot in slots if (slot / "adapter").exists()]


def module_is_loaded(root: Path, module: str) -> bool:
    return (root / "sys/module" / module).exists()


def modeset_is_on(root: Path) -> bool | None:
    """Whether `nvidia_drm` holds every GPU inside the kernel. None if only root could tell."""
    if not module_is_loaded(root, "nvidia_drm"):
        return False
    setting = read_text(root / "sys/module/nvidia_drm/parameters/modeset")
    return setting == "Y" if setting else None


@dataclass(frozen=True)
class Gpu:
    """A GPU on the bus. The bus says that it is present, and NVIDIA's driver what it is called."""

    device: Device
    uuid: str | None  # None with no driver, or until the driver has started the GPU once
    minor: int | None

    @property
    def address(self) -> str:
        return self.device.address

    @property
    def working(self) -> bool:
        device = self.device
        return device.driver == "nvidia" and not device.being_removed and device.answers


def gpu_devices(root: Path) -> list[Device]:
    try:
        return _nvidia_gpus(root)
    except OSError as error:
        raise HostError(
            f"Cannot list the PCI bus at {error.filename} ({error.strerror}); "
            "run gputide on the host itself, with sysfs mounted."
        ) from error


def list_gpus(root: Path, shell: Shell | None = None) -> list[Gpu]:
    return [identify(root, device, shell or real_shell()) for device in gpu_devices(root)]


def device_node(root: Path, minor: int) -> Path:
    return root / f"dev/nvidia{minor}"


def identify(root: Path, device: Device, shell: Shell) -> Gpu:
    """Asks the driver for a GPU's UUID and minor number. A GPU that hangs has neither.

    From driver 580 on, reading its `information` file calls the GPU, so a child does that.
    """
    file, text = root / "proc/driver/nvidia/gpus" / device.address / "information", ""
    if file.exists():
        with contextlib.suppress(OverdueError):
            text = shell.within(_INFORMATION_S).attempt("cat", str(file)).out
    fields = {k: v.strip() for k, _, v in (line.partition(":") for line in text.splitlines())}
    uuid, minor = fields.get("GPU UUID", ""), fields.get("Device Minor", "")
    return Gpu(
        device,
        uuid=uuid if uuid and "?" not in uuid else None,
        minor=int(minor) if minor.isdecimal() else None,
    )


def nodes_of(root: Path, gpu: Gpu) -> list[Path]:
    own = [] if gpu.minor is None else [device_node(root, gpu.minor)]
    return own + [root / "dev/dri" / node.name for node in entries(gpu.device.path / "drm")]


def find_holders(root: Path, nodes: Collection[Path]) -> dict[int, str]:
    """The names of the processes that have these device nodes open, by pid.

    NVML would list only those that compute or draw, and miss monitors. Only root sees other users'
    processes.
    """
    if not nodes:
        return {}
    # By the path's end, as a container may have the node under another root.
    paths = "|".join(re.escape(str(node.resolve())) for node in nodes)
    is_node = re.compile(rf"(?:{paths})(?: \(deleted\))?$", re.MULTILINE)
    return {
        pid: command_name(root, pid)
        for pid in pids(root)
        if is_node.search("\n".join(descriptor_targets(root / f"proc/{pid}")))
        # A mapping holds the device after its descriptor is closed.
        or is_node.search(read_text(root / f"proc/{pid}/maps"))
    }


def pids(root: Path) -> list[int]:
    return [int(entry.name) for entry in entries(root / "proc") if entry.name.isdecimal()]


def command_name(root: Path, pid: int) -> str:
    """A process's name. Its arguments are left out, as they may hold secrets."""
    name = read_text(root / f"proc/{pid}/comm")
    return "".join(c if c.isprintable() else "?" for c in name) or "a process"


def describe(holders: Mapping[int, str]) -> str:
    return ", ".join(f"{name} (pid {pid})" for pid, name in sorted(holders.items()))


def held(uuid: str, holders: Mapping[int, str]) -> HeldError:
    return HeldError(
        f"{uuid} is still held by {describe(holders)}; it cannot be detached until "
        f"{'they have' if len(holders) > 1 else 'that has'} ended.",
        holders,
    )
