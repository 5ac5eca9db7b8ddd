"""DMTF Redfish: a thin client, and the two ways in which a chassis may assign GPUs."""
