"""The GPUs as one host sees them: on its PCI bus, or through the simulator."""
