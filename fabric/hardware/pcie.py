"""A real host's GPUs, on its PCI bus."""

from gputide.fabric.hardware.nvml import NvmlHardware


class PcieHardware(NvmlHardware):
    """Implements `Hardware`."""
