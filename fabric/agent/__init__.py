"""The agent: one per host, it starts and ends leases and lets go of GPUs."""
