"""A simulated PCIe chassis, served over HTTP so that the real drivers talk to it."""
