"""A simulated PCIe chassis, served over Redfish so that the real driver talks to it."""
