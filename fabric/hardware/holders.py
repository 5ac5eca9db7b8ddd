"""Who has a GPU open. NVML lists only those that compute or draw, and misses monitors."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from gputide.fabric.errors import HeldError
from gputide.fabric.hardware.bus import entries, read_text
from gputide.fabric.hardware.gpus import Gpu, device_node
from gputide.fabric.telemetry.processes import descriptor_targets

PERSISTENCED = "nvidia-persiste"  # the kernel keeps 15 characters of a name


def nodes_of(root: Path, gpu: Gpu) -> list[Path]:
    own = [] if gpu.minor is None else [device_node(root, gpu.minor)]
    return own + [root / "dev/dri" / node.name for node in entries(gpu.device.path / "drm")]


def find_holders(root: Path, nodes: Collection[Path]) -> dict[int, str]:
    """Command names by pid. Only root sees other users' processes."""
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
    """Never its arguments, which may hold secrets."""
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
