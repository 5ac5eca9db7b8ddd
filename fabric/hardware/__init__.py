"""The GPUs as one host sees them: through NVML, or through the simulator."""
