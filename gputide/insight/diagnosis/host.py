"""Rules for the host: is the data's disk at its limit, and has the job enough cores?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gputide.fabric.telemetry.disks import DiskSpeed
from gputide.fabric.telemetry.readings import DiskKind, DiskReading
from gputide.insight.diagnosis.findings import Finding, Level, mean, megabytes
from gputide.recording.telemetry import Sample

# Where disks top out, in bytes a second: from several readers at once to one long read. A hard
# disk that seeks for 12 ms before each megabyte gives 50 MB/s. An unknown disk may be one.
_TYPICAL: dict[DiskKind, tuple[float, float]] = {
    "hdd": (50e6, 200e6),
    "unknown": (50e6, 550e6),
    "ssd": (350e6, 550e6),
    "nvme": (1500e6, 7000e6),
}
_KINDS = {"hdd": "hard disk", "ssd": "SSD", "nvme": "NVMe", "unknown": "kind unknown"}
# Queues grow steeply beyond this share of a limit.
_NEAR_LIMIT = 0.8
# What seeking between several readers leaves of a hard disk's speed with one.
_SEEKING = 1 / 3
_HARD_DISK_SEEKS_PER_S = 80
_IDLE_BYTES_PER_S = 0.5e6
_STAGING_HINT = "GPUTIDE_DATA_DIR goes to the fastest folder in agent.data_dirs"

_CPU_FULL = 0.9
_CPU_NEARLY_FULL = 0.85
# Threads that queue for a quarter of the time that they run are a fifth slower for it.
_QUEUEING = 0.25
_LEAST_CORES_AWAITED = 0.5
MORE_CORES = "Give the job more cores, or stop what else runs on them."
MORE_READERS = "Read ahead with more readers at once, from larger files on a local NVMe."
LESS_WORK = "Prepare the data once, ahead of training, or in parallel loader processes."


def judge_storage(samples: Sequence[Sample]) -> Finding:
    """Judges whether the disk that holds the data is at its limit."""
    disks = _average_disks(samples)
    jobs = [each.job for each in samples if each.job]
    name, kind = (jobs[-1].data_disk, jobs[-1].data_disk_kind) if jobs else (None, "unknown")
    # The job's open files name its disk, but that is wrong if it reads far more than the disk gave.
    holders = [disk for disk in disks if disk.name == name]
    from_disks = mean(job.disk_read_bytes_per_s for job in jobs) or 0
    elsewhere = from_disks > 2 * sum(d.read_bytes_per_s or 0 for d in holders) + _IDLE_BYTES_PER_S
    if kind == "memory" and not elsewhere:
        return Finding("storage", Level.CLEAR, "The data is in a memory file system.")
    if kind == "network":
        return _judge_network(samples)
    holders = disks if elsewhere or not holders else holders
    holders = [d for d in holders if d.read_bytes_per_s is not None or d.busy is not None]
    if not holders:
        return Finding("storage", Level.UNSEEN, "disk throughput, as from `iostat -x 1`")
    speed = next((s.disk_speed for s in reversed(samples) if s.disk_speed), None)
    busiest = max(holders, key=lambda disk: disk.read_bytes_per_s or 0)
    findings = {
        disk: _judge_disk(disk, speed if speed and _measures(speed, disk, busiest) else None)
        for disk in holders
    }
    disk = max(holders, key=lambda disk: (findings[disk].level, disk is busiest))
    return _with_advice(findings[disk], disk, disks)


def _average_disks(samples: Sequence[Sample]) -> list[DiskReading]:
    readings: dict[str, list[DiskReading]] = defaultdict(list)
    for sample in samples:
        for disk in sample.host.disks if sample.host else ():
            readings[disk.name].append(disk)
    return [
        DiskReading(
            name,
            "nvme" if name.startswith("nvme") and seen[-1].kind == "unknown" else seen[-1].kind,
            mean(each.read_bytes_per_s for each in seen),
            mean(each.write_bytes_per_s for each in seen),
            mean(each.reads_per_s for each in seen),
            mean(each.busy for each in seen),
        )
        for name, seen in readings.items()
    ]


def _measures(speed: DiskSpeed, disk: DiskReading, busiest: DiskReading) -> bool:
    return speed.uncached and speed.mb_per_s > 0 and (speed.disk or busiest.name) == disk.name


def _judge_disk(disk: DiskReading, speed: DiskSpeed | None) -> Finding:
    read, what = disk.read_bytes_per_s, _called(disk)
    if read is not None and read < max(_IDLE_BYTES_PER_S, (disk.write_bytes_per_s or 0) / 4):
        seeking = (disk.busy or 0) >= _NEAR_LIMIT and read > (disk.write_bytes_per_s or 0)
        if not seeking:
            text = f"{what} reads only {megabytes(read)}: the data is cached, or from elsewhere."
            return Finding("storage", Level.CLEAR, text)
    # No disk moves data in no time: such a 0 stands for a figure that was not known.
    busy = disk.busy or (None if read else 0.0)
    facts = [f"reads {megabytes(read)}"] if read is not None else []
    facts += [f"is busy {busy:.0%} of the time"] if busy is not None else []
    if speed:
        near = speed.mb_per_s * 1e6 * (_SEEKING if disk.kind == "hdd" else _NEAR_LIMIT)
        ceiling = f"it was measured at {megabytes(speed.mb_per_s * 1e6)} with one reader"
    else:
        near, top = _TYPICAL.get(disk.kind, _TYPICAL["unknown"])
        ceiling = f"such disks top out at {near / 1e6:,.0f} to {megabytes(top)}"
    level = _level(disk, busy, at_ceiling=(read or 0) >= near, measured=bool(speed))
    text = f"{what} {' and '.join(facts)}; {ceiling}."
    return Finding("storage", level, text, "measured" if speed else "typical")


def _level(disk: DiskReading, busy: float | None, *, at_ceiling: bool, measured: bool) -> Level:
    if busy is None:
        seeks = disk.kind == "hdd" and (disk.reads_per_s or 0) >= _HARD_DISK_SEEKS_PER_S
        return Level.LIKELY if at_ceiling or seeks else Level.CLEAR
    if busy >= _NEAR_LIMIT:
        # Flash serves many requests at once, so being always busy is not yet being full.
        if disk.kind == "hdd" or (at_ceiling and measured):
            return Level.FULL
        return Level.LIKELY if at_ceiling or disk.kind == "unknown" else Level.POSSIBLE
    # Readers that take turns with the GPU leave the disk idle for part of the time.
    return Level.POSSIBLE if at_ceiling and busy >= 0.5 else Level.CLEAR


def _with_advice(finding: Finding, disk: DiskReading, disks: Sequence[DiskReading]) -> Finding:
    if finding.level is Level.CLEAR:
        return finding
    floor = _TYPICAL.get(disk.kind, _TYPICAL["unknown"])[0]
    faster = [each for each in disks if each.kind in _TYPICAL and _TYPICAL[each.kind][0] > floor]
    if not faster:
        own = "Read larger files with more readers at once, or add NVMe drives."
        return replace(
            finding, advice=own if disk.kind == "nvme" else f"Add an NVMe. {_STAGING_HINT}."
        )
    best = max(faster, key=lambda each: (_TYPICAL[each.kind], -(each.read_bytes_per_s or 0)))
    load = (best.read_bytes_per_s or 0) + (best.write_bytes_per_s or 0)
    state = "is idle" if load < 2 * _IDLE_BYTES_PER_S else f"carries {megabytes(load)}"
    return replace(
        finding,
        text=f"{finding.text} {_called(best)} {state}.",
        advice=f"Move the data to the {_KINDS[best.kind]}, {best.name}. {_STAGING_HINT}.",
        headroom=_TYPICAL[best.kind][0] / disk.read_bytes_per_s if disk.read_bytes_per_s else None,
    )


def _judge_network(samples: Sequence[Sample]) -> Finding:
    waiting = mean(each.job.threads_in_io for each in samples if each.job) or 0
    if waiting < 0.5:
        return Finding("storage", Level.UNSEEN, "the load on the data's network file system")
    text = f"The data is on a network file system, and {waiting:.1f} threads wait in I/O."
    return Finding(
        "storage", Level.LIKELY, text, advice=f"Copy it to a local NVMe. {_STAGING_HINT}."
    )


def _called(disk: DiskReading) -> str:
    return f"{disk.name} ({_KINDS.get(disk.kind, disk.kind)})"


def judge_cpu(samples: Sequence[Sample], gpus: int | None) -> Finding:
    """Judges whether the job has the cores that it needs."""
    jobs = [each.job for each in samples if each.job]
    used, allowed = mean(job.cores_used for job in jobs), mean(job.cpus for job in jobs)
    awaited = mean(job.cores_awaited for job in jobs) or 0
    host = mean(
        s.host.cpu + (s.host.steal or 0) for s in samples if s.host and s.host.cpu is not None
    )
    facts, load = [], host
    if host is not None:
        facts.append(f"the host's CPU is {host:.0%} busy")
    if used is not None and allowed:
        facts.append(f"the job uses {used:.1f} of its {allowed:.3g} cores")
        load = max(load or 0, used / allowed)
    if load is None:
        return Finding("cpu", Level.UNSEEN, "CPU use, as in the avg-cpu lines of `iostat -x 1`")
    queueing = awaited >= max(_LEAST_CORES_AWAITED, _QUEUEING * (used or 0))
    if queueing:
        facts.append(f"{awaited:.1f} of its threads wait for a core")
    level, advice = Level.CLEAR, f"{LESS_WORK} {MORE_CORES}"
    if load >= _CPU_FULL:
        level = Level.FULL
    elif load >= _CPU_NEARLY_FULL or queueing:
        level = Level.LIKELY
    elif gpus and (used or 0) >= _CPU_FULL * gpus:
        # A rank spins only while its GPU works. Busy while the GPU idles, it is doing work.
        facts.append("that is a whole core or more for each GPU")
        level, advice = Level.POSSIBLE, LESS_WORK
    text = "; ".join(facts)
    return Finding("cpu", level, f"{text[0].upper()}{text[1:]}.", "measured", advice)
