"""The former name of PcieHardware."""

from gputide.fabric.hardware.pcie import PcieHardware

NvmlHardware = PcieHardware
