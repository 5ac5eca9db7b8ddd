"""Which whole disk holds a path, and of what kind it is."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from gputide.fabric.telemetry.readings import DiskKind

_MEMORY = {"tmpfs", "ramfs", "devtmpfs", "hugetlbfs"}
_NETWORK = re.compile(
    r"nfs4?|cifs|smb3|ceph|lustre|gpfs|beegfs|glusterfs|wekafs|9p|virtiofs"
    r"|fuse\.(sshfs|s3fs|gcsfuse|rclone|juicefs|glusterfs|ceph-fuse|mountpoint-s3)"
)
SLOWEST_FIRST: tuple[DiskKind, ...] = ("hdd", "network", "unknown", "ssd", "nvme", "memory")


@dataclass(frozen=True)
class _Mount:
    point: Path
    file_system: str
    source: str


class Disks:
    """This host's block devices. `root` is where `sys` and `proc` are."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._block = root / "sys/class/block"

    def names(self) -> list[str]:
        """Whole disks, without partitions, loops and what is built on other disks."""
        return sorted(each.parent.name for each in self._root.glob("sys/block/*/device"))

    def kind(self, name: str) -> DiskKind:
        if name.startswith("nvme"):
            return "nvme"
        if name.startswith(("zram", "ram", "pmem")):
            return "memory"
        if name.startswith(("rbd", "nbd")):
            return "network"
        # A virtual disk claims to rotate, whatever is behind it.
        if name.startswith(("vd", "xvd", "loop")):
            return "unknown"
        rotational = _text(self._block / name / "queue/rotational").strip()
        return "hdd" if rotational == "1" else "ssd" if rotational == "0" else "unknown"

    def locate(self, path: Path) -> tuple[str | None, DiskKind]:
        """Of the several disks under a volume or an array, the slowest stands for all."""
        try:
            path = Path(os.path.realpath(path))
            device = next(each for each in (path, *path.parents) if each.exists()).stat().st_dev
        except OSError:
            return None, "unknown"
        mount = self._mount_of(path)
        if mount.file_system in _MEMORY:
            return None, "memory"
        if _NETWORK.fullmatch(mount.file_system):
            return None, "network"
        node = self._root / f"sys/dev/block/{os.major(device)}:{os.minor(device)}"
        if not node.exists():  # btrfs invents device numbers.
            node = self._block / (Path(os.path.realpath(mount.source)).name or "none")
        if not node.exists():
            return None, "unknown"
        name = min(self._beneath(node), key=lambda each: SLOWEST_FIRST.index(self.kind(each)))
        return name, self.kind(name)

    def _beneath(self, node: Path) -> list[str]:
        node = node.resolve()
        if (node / "partition").exists():
            node = node.parent
        lower = sorted(node.glob("slaves/*"))
        return [name for each in lower for name in self._beneath(each)] or [node.name]

    def _mount_of(self, path: Path) -> _Mount:
        found = _Mount(Path("/"), "", "none")
        for line in _text(self._root / "proc/self/mounts").splitlines():
            source, point, file_system, *_ = line.split(" ")
            point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point)
            # A later mount hides an earlier one at the same point.
            if path.is_relative_to(point) and Path(point).is_relative_to(found.point):
                found = _Mount(Path(point), file_system, source)
        return found


def disk_of(path: Path | str) -> str | None:
    """Such as `sda`; None for network and memory file systems. The path need not exist yet."""
    return Disks().locate(Path(path))[0]


def kind_of(path: Path | str) -> DiskKind:
    return Disks().locate(Path(path))[1]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
