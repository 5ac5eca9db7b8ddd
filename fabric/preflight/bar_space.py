"""Checks of whether the kernel has addresses for every GPU that may come to this host."""

import re
from typing import NamedTuple

from gputide.fabric.findings import Outcome, failed, ok, skipped, warning
from gputide.fabric.hardware.bus import Device, devices, entries, hotplug_slots, read_text
from gputide.fabric.preflight.host import CheckedHost

_MEMORY, _PREFETCHABLE, _UNSET = 0x200, 0x2000, 0x2000_0000
_BARS_OF_A_GPU = 3  # registers, and two windows on its memory
_MIB, _GIB = 2**20, 2**30


class _Space(NamedTuple):
    """Bytes of address space. A bridge has a window of each kind, and a GPU needs both."""

    prefetchable: int
    # Below 4 GiB, for the GPU's registers.
    low: int

    def holds(self, gpu: "_Space") -> int:
        return min(have // max(need, 1) for have, need in zip(self, gpu, strict=True))

    def __str__(self) -> str:
        return (
            f"{self.prefetchable / _GIB:.0f} GiB and {self.low / _MIB:.0f} MiB that is not "
            "prefetchable"
        )


# It stands for the GPUs while none is here to be measured.
_A100_40GB = _Space(64 * _GIB + 32 * _MIB, 16 * _MIB)


def check_bar_space(host: CheckedHost) -> Outcome:
    if not host.gpus:
        return _check_empty_ports(host)
    bars = {gpu.address: _memory(_resources(gpu.device)[:6]) for gpu in host.gpus}
    each = max(map(_space, bars.values()))
    if starved := [address for address, found in bars.items() if len(found) < _BARS_OF_A_GPU]:
        fix = _more_space(each if len(starved) < len(bars) else None)
        return failed(f"The GPU at {', '.join(starved)} has a BAR without an address.", fix)
    if host.most_gpus > len(host.gpus):
        return _check_room_for_more(host, each)
    detail = f"Every BAR has an address, and no more than {len(host.gpus)} GPUs come here."
    if not _sets_room_aside(read_text(host.root / "proc/cmdline")):
        return warning(
            f"{detail} But if the host boots while a GPU is lent, the kernel gives the empty port "
            "2 MiB, and the GPU cannot come home unless the firmware sets more aside.",
            _more_space(each),
        )
    return ok(detail)


def check_kernel_log(host: CheckedHost) -> Outcome:
    result = host.ask("dmesg")
    if result.code:
        return skipped(f"Cannot read the kernel's log: {result.complaint}.")
    # Bridges often lack I/O ports, which no GPU needs.
    lines = [line for line in result.out.splitlines() if "[mem " in line]
    if refusals := [line for line in lines if re.search(r"no space for|assign; no space", line)]:
        return warning(
            f"The kernel ran out of PCI addresses; it may have found some on a later pass. "
            f"The last of {len(refusals)} lines: {refusals[-1].strip()}",
            _more_space(None),
        )
    return ok("The kernel's log shows no want of PCI addresses.")


def _check_room_for_more(host: CheckedHost, each: _Space) -> Outcome:
    tops = {gpu.device.bridges[0] for gpu in host.gpus if gpu.device.bridges}
    if not tops or not each.prefetchable:
        return skipped("The GPUs are behind no bridge whose window could be measured.")
    # Those that have a GPU, and the empty ones under the same root ports.
    ports = {port for gpu in host.gpus for port in gpu.device.bridges[-1:]}
    ports |= {port for port in _empty_ports(host) if tops & set(port.bridges)}
    needed = _Space(*(host.most_gpus * size for size in each))
    windows = _Space(*map(sum, zip(*map(_window, tops), strict=True)))
    sizes = f"{host.most_gpus} GPUs need {needed}. The root ports above the GPUs have {windows}"
    if sum(_window(top).holds(each) for top in tops) < host.most_gpus:
        return failed(f"{sizes}.", _more_space(each))
    roomy = sum(_window(port).holds(each) > 0 for port in ports)
    if roomy < host.most_gpus:
        return warning(
            f"{sizes}, but only {roomy} ports have room for a GPU set aside.", _more_space(each)
        )
    return ok(f"{sizes}; {roomy} ports have room for one.")


def _check_empty_ports(host: CheckedHost) -> Outcome:
    """Checks a host whose GPUs are all away, as when it has booted while they were lent."""
    ports = _empty_ports(host)
    watched = {slot.rpartition(":")[0] for slot in hotplug_slots(host.root)}
    slots = [p for p in ports if watched & {bus.name for bus in entries(p.path / "pci_bus")}]
    if not ports:
        return skipped("There is no GPU here, and no empty port to measure.")
    roomy = sum(_window(port).holds(_A100_40GB) > 0 for port in slots or ports)
    detail = (
        f"No GPU is here to be measured. An A100 40GB needs {_A100_40GB}; {roomy} empty ports "
        f"have that set aside, and up to {host.most_gpus} GPUs come here."
    )
    return warning(detail, _more_space(None)) if roomy < host.most_gpus else ok(detail)


def _more_space(gpu: _Space | None) -> str:
    # A port's window is aligned to the largest BAR, so the next power of two is what it takes.
    high, low = (2 ** (size - 1).bit_length() for size in gpu or _A100_40GB)
    sizes = f"hpmmiosize={max(low // _MIB, 2)}M,hpmmioprefsize={max(high // _GIB, 1)}G"
    return (
        "In the firmware, enable above-4G decoding and enlarge the high MMIO window. Then boot "
        f"with `pci=realloc,{sizes}`{'' if gpu else ', which suits an A100 40GB'}."
    )


def _sets_room_aside(command_line: str) -> bool:
    given = set(re.findall(r"\b(hp\w+size)=", command_line))
    return "hpmemsize" in given or given >= {"hpmmiosize", "hpmmioprefsize"}


def _empty_ports(host: CheckedHost) -> list[Device]:
    return [device for device in devices(host.root) if device.is_bridge and not device.children]


def _resources(device: Device) -> list[list[int]]:
    """Start, end and flags: six BARs first, and a bridge's four windows last."""
    lines = read_text(device.path / "resource").splitlines()
    return [[int(number, 16) for number in line.split()] for line in lines]


def _memory(resources: list[list[int]]) -> list[tuple[int, int]]:
    """The size and flags of each range that has an address."""
    return [
        (end - start + 1, flags)
        for start, end, flags in resources
        if start and flags & _MEMORY and not flags & _UNSET
    ]


def _space(ranges: list[tuple[int, int]]) -> _Space:
    prefetchable = sum(size for size, flags in ranges if flags & _PREFETCHABLE)
    return _Space(prefetchable, sum(size for size, _ in ranges) - prefetchable)


def _window(bridge: Device) -> _Space:
    return _space(_memory(_resources(bridge)[-4:]))
