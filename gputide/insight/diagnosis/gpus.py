"""Rules for the GPUs: how busy they are, and what their idleness and their PCIe links show.

They find stragglers, checkpoint stalls, and links that are full of batches or of gradients.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from gputide.fabric.telemetry.readings import GpuReading
from gputide.insight.diagnosis.findings import Finding, Level, mean, megabytes
from gputide.insight.diagnosis.runs import ACTIVE
from gputide.recording.telemetry import Sample

# MLPerf Storage passes most workloads at 90% and recommenders at 70%. Between them, at 80%, no
# fix could gain more than a quarter.
BUSY = 0.8
_SURELY_BUSY = 0.9
_LEAST_SAMPLES = 3
_SAMPLES_TO_BE_UNUSED = 10
_UNUSED_MEMORY_BYTES = 2**28  # less than a CUDA context
_APART = 0.25
_STRAGGLER_SHARE = 0.8
_HEAVY_WRITES_BYTES_PER_S = 10e6
EVEN_OUT = "Give all ranks equal work, and check the late one's shard, cores and GPU clocks."
RARER_CHECKPOINTS = "Write checkpoints less often, in the background, or to a faster disk."

# Bytes a second for one lane in one direction, by generation.
_LANE_BYTES_PER_S = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}
# Packet headers take about a fifth of a link, so this share of its raw speed is near its limit.
_LINK_FULL = 0.65
SMALLER_COPIES = "Copy less: compact types, pinned memory, and expand batches on the GPU."
FEWER_EXCHANGES = "Exchange less often or less: larger batches, accumulation, 16-bit gradients."


@dataclass(frozen=True)
class GpuUse:
    """The utilization of the GPUs that the job uses: for each sample, by UUID."""

    by_sample: Sequence[dict[str, float]]
    unused: int

    @property
    def readings(self) -> list[float]:
        return sorted(each for reading in self.by_sample for each in reading.values())

    @property
    def mean(self) -> float:
        return fmean(self.readings)

    @property
    def low(self) -> float:
        """The first decile. GPUs step together, so a mean alone would hide one that starves."""
        return self.readings[(len(self.readings) - 1) // 10]

    @property
    def fed(self) -> bool:
        return self.low >= BUSY or self.mean >= _SURELY_BUSY

    def finding(self) -> Finding:
        span = f"{self.readings[0]:.0%} to {self.readings[-1]:.0%}"
        text = f"The GPUs are busy {self.mean:.0%} of the time (readings from {span})."
        return Finding("gpu", Level.FULL if self.fed else Level.CLEAR, text)


def gpu_use(samples: Sequence[Sample]) -> GpuUse | None:
    seen = defaultdict(list)
    for sample in samples:
        for gpu in sample.gpus:
            seen[gpu.uuid].append(gpu)
    unused = {
        uuid
        for uuid, readings in seen.items()
        if len(readings) >= _SAMPLES_TO_BE_UNUSED
        and all(g.utilization == 0 and g.memory_used_bytes is not None for g in readings)
        and all((g.memory_used_bytes or 0) < _UNUSED_MEMORY_BYTES for g in readings)
    }
    unused = unused if len(unused) < len(seen) else set()
    readings = [
        {
            g.uuid: g.utilization
            for g in s.gpus
            if g.utilization is not None and g.uuid not in unused
        }
        for s in samples
    ]
    return GpuUse(readings, len(unused)) if any(readings) else None


def judge_straggler(use: GpuUse) -> Finding:
    """Looks for one GPU whose use stands apart from the others'.

    GPUs that wait for a straggler look busy under NCCL and idle under gloo, so either side counts.
    """
    readings = [reading for reading in use.by_sample if len(reading) > 1]
    if not readings:
        return Finding("straggler", Level.CLEAR, "One GPU waits for no other.")
    if len(readings) < _LEAST_SAMPLES:
        return Finding("straggler", Level.UNSEEN, "several looks at each GPU, to find a straggler")
    apart = Counter(filter(None, map(_odd_one, readings))).most_common(1)
    if not apart or apart[0][1] < _STRAGGLER_SHARE * len(readings):
        return Finding("straggler", Level.CLEAR, "No GPU's use stands apart from the others'.")
    odd = apart[0][0]
    own = mean(reading.get(odd) for reading in readings)
    rest = mean(each for reading in readings for uuid, each in reading.items() if uuid != odd)
    text = f"GPU {odd} is busy {own:.0%} of the time, look after look, and the others {rest:.0%}."
    return Finding("straggler", Level.POSSIBLE, text, advice=EVEN_OUT)


def _odd_one(reading: dict[str, float]) -> str | None:
    order = sorted(reading, key=reading.__getitem__)
    uses = sorted(reading.values())
    if uses[1] >= BUSY and uses[1] - uses[0] >= _APART:
        return order[0]
    others_alike = uses[-2] - uses[0] < _APART
    return order[-1] if others_alike and uses[-1] >= max(BUSY, uses[-2] + _APART) else None


def judge_checkpoint(samples: Sequence[Sample], use: GpuUse) -> Finding:
    """Checkpoints show as GPUs that stop whenever much is written, and only then."""
    readings = [
        (written, fmean(reading.values()))
        for sample, reading in zip(samples, use.by_sample, strict=True)
        if reading and (written := _written(sample)) is not None
    ]
    if len(readings) < _LEAST_SAMPLES:
        return Finding("checkpoint", Level.UNSEEN, "disk writes over time, to see checkpoints")
    writing = [reading for reading in readings if reading[0] >= _HEAVY_WRITES_BYTES_PER_S]
    between = mean(busy for written, busy in readings if written < _HEAVY_WRITES_BYTES_PER_S)
    if not writing:
        return Finding("checkpoint", Level.CLEAR, "Little is written.")
    if between is None or between <= ACTIVE:
        return Finding(
            "checkpoint", Level.UNSEEN, "step phases, to tell checkpoints from other writes"
        )
    during, share = fmean(busy for _, busy in writing), len(writing) / len(readings)
    text = (
        f"For {share:.0%} of the time {megabytes(fmean(each for each, _ in writing))} are written; "
        f"the GPUs are then {during:.0%} busy, and otherwise {between:.0%}."
    )
    lost, idle = share * (between - during), 1 - use.mean
    level = Level.LIKELY if lost >= max(idle / 2, 1 - _SURELY_BUSY) else Level.CLEAR
    return Finding("checkpoint", level, text, advice=RARER_CHECKPOINTS)


def _written(sample: Sample) -> float | None:
    if sample.job and sample.job.write_bytes_per_s is not None:
        return sample.job.write_bytes_per_s
    rates = [disk.write_bytes_per_s for disk in (sample.host.disks if sample.host else ())]
    return sum(filter(None, rates)) if any(each is not None for each in rates) else None


@dataclass(frozen=True)
class _Link:
    name: str
    speed: float  # bytes a second, each way
    more: float  # in its busier direction
    less: float


def judge_pcie(samples: Sequence[Sample], *, fixed: bool) -> Finding:
    """Looks for a link that is full of batches. In a chassis, all cross the host's one uplink."""
    gpus, uplinks = _gpu_links(samples), _port_links(samples, hosts=True)
    # Gradients flow equally both ways, so what a GPU receives beyond what it sends is batches.
    own = [_Link(f"the link of {g.name}", g.speed, g.more - g.less, 0) for g in gpus]
    shared = [replace(each, name=f"the uplink of {each.name}") for each in uplinks]
    assumed = []
    if len(own) > 1 and not (shared or fixed):
        name = "the host's uplink, if that is as fast as one GPU's link,"
        assumed = [_Link(name, max(g.speed for g in own), sum(g.more for g in own), 0)]
    narrow = _narrow(samples)
    advice = "Reseat the narrow link's card or cable." if narrow else SMALLER_COPIES
    if not (own or shared):
        if narrow:
            return Finding("pcie", Level.POSSIBLE, narrow, "measured", advice)
        source = "the GPUs" if fixed else "the switch's ports or the GPUs"
        return Finding("pcie", Level.UNSEEN, f"PCIe traffic, from {source}")
    link = max([*own, *shared, *assumed], key=lambda each: each.more / each.speed)
    text = f"Copies load {link.name} with {_load(link.more, link.speed)}. {narrow}".strip()
    # FULL leads to smaller loans, which relieve only a link that the GPUs share.
    full = Level.FULL if link in shared else Level.LIKELY
    level = full if link.more >= _LINK_FULL * link.speed else Level.CLEAR
    return Finding("pcie", level, text, "typical" if link in assumed else "measured", advice)


def judge_communication(samples: Sequence[Sample], gpus: int | None) -> Finding:
    """Looks for a link that is full of gradients, which travel equally in both directions."""
    if gpus == 1:
        return Finding("communication", Level.CLEAR, "One GPU exchanges nothing.")
    links = _gpu_links(samples)
    if not links:
        text = "traffic between the GPUs, or step phases: a GPU that waits in all-reduce looks busy"
        return Finding("communication", Level.UNSEEN, text)
    link = max(links, key=lambda each: each.less / each.speed)
    text = f"{link.name} sends and receives {_load(link.less, link.speed)}."
    # The link is full for half of the time or more, and its GPU looks busy meanwhile.
    level = Level.LIKELY if link.less >= _LINK_FULL / 2 * link.speed else Level.CLEAR
    return Finding("communication", level, text, "measured", FEWER_EXCHANGES)


def _gpu_links(samples: Sequence[Sample]) -> list[_Link]:
    links = []
    for uuid, seen in _by_gpu(samples).items():
        # An idle link drops to a lower generation, to save power.
        speed = max(
            _LANE_BYTES_PER_S.get(g.link_generation or 0, 0) * (g.link_width or 0) for g in seen
        )
        rx, tx = (
            mean(g.pcie_rx_bytes_per_s for g in seen),
            mean(g.pcie_tx_bytes_per_s for g in seen),
        )
        if speed and rx is not None:
            links.append(_Link(f"GPU {uuid}", speed, max(rx, tx or 0), min(rx, tx or 0)))
    return _port_links(samples, hosts=False) or links


def _port_links(samples: Sequence[Sample], *, hosts: bool) -> list[_Link]:
    ports = defaultdict(list)
    for sample in samples:
        for port in () if sample.simulated else sample.ports:
            if port.speed_gbps and (port.gpu is None) == hosts:
                ports[(port.host or port.id) if hosts else f"GPU {port.gpu}"].append(port)
    links = []
    for name, seen in ports.items():
        rx, tx = mean(p.rx_bytes_per_s for p in seen), mean(p.tx_bytes_per_s for p in seen)
        if rx is not None or tx is not None:
            speed = max(port.speed_gbps or 0 for port in seen) * 1e9 / 8
            links.append(_Link(name, speed, max(rx or 0, tx or 0), min(rx or 0, tx or 0)))
    return links


def _narrow(samples: Sequence[Sample]) -> str:
    for uuid, seen in _by_gpu(samples).items():
        width = max(gpu.link_width or 0 for gpu in seen)
        if 0 < width < (most := max(gpu.max_link_width or 0 for gpu in seen)):
            return f"GPU {uuid} is linked at x{width} of x{most}."
    return ""


def _by_gpu(samples: Sequence[Sample]) -> dict[str, list[GpuReading]]:
    readings = defaultdict(list)
    for sample in samples:
        for gpu in sample.gpus:
            readings[gpu.uuid].append(gpu)
    return readings


def _load(rate: float, speed: float) -> str:
    return f"{rate / 1e9:.1f} of {speed / 1e9:.1f} GB/s"
