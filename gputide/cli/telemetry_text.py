"""Telemetry as tables."""

from gputide import text
from gputide.controller.telemetry import Telemetry
from gputide.fabric.telemetry.readings import GpuReading, HostReading, PortReading


def tables(found: Telemetry) -> str:
    gpus = [(gpu.id, *_gpu(gpu.telemetry or GpuReading(gpu.uuid))) for gpu in found.gpus]
    hosts = [(h.name, *_host(h.telemetry or HostReading()), h.problem or "") for h in found.hosts]
    names = {gpu.uuid: gpu.id for gpu in found.gpus}
    ports = [(p.id, p.host or names.get(p.gpu or "", "-"), *_port(p)) for p in found.ports]
    sections = [
        ("GPU USE MEMORY POWER TEMPERATURE IN OUT LINK REPLAYS", gpus),
        ("PORT TO LINK IN OUT ERRORS", ports),
        ("HOST CPU MEMORY READ WRITTEN PROBLEM", hosts),
    ]
    shown = [text.table([header.split(), *rows]) for header, rows in sections if rows]
    note = ["The GPUs and the switch are simulated, and measure nothing."] * found.simulated
    return "\n\n".join([*shown, *note])


def _gpu(gpu: GpuReading) -> tuple[str, ...]:
    return (
        "lost" if gpu.lost else _shown(gpu.utilization, "{:.0%}"),
        _gigabytes(gpu.memory_used_bytes),
        _shown(gpu.power_w, "{:.0f} W"),
        _shown(gpu.temperature_c, "{:.0f} C"),
        _rate(gpu.pcie_rx_bytes_per_s),
        _rate(gpu.pcie_tx_bytes_per_s),
        _shown(gpu.link_width, "x{}"),
        _shown(gpu.replays),
    )


def _port(port: PortReading) -> tuple[str, ...]:
    link = "down" if port.link_up is False else _shown(port.width, "x{}")
    return link, _rate(port.rx_bytes_per_s), _rate(port.tx_bytes_per_s), _shown(port.errors)


def _host(host: HostReading) -> tuple[str, ...]:
    read = sum(disk.read_bytes_per_s or 0 for disk in host.disks) if host.disks else None
    written = sum(disk.write_bytes_per_s or 0 for disk in host.disks) if host.disks else None
    return (
        _shown(host.cpu, "{:.0%}"),
        _gigabytes(host.memory_used_bytes),
        _rate(read),
        _rate(written),
    )


def _rate(bytes_per_s: float | None) -> str:
    return "-" if bytes_per_s is None else f"{bytes_per_s / 1e6:,.1f} MB/s"


def _gigabytes(size: int | None) -> str:
    return "-" if size is None else f"{size / 1e9:.1f} GB"


def _shown(value: float | None, form: str = "{}") -> str:
    return "-" if value is None else form.format(value)
