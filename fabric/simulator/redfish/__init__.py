"""The simulated chassis as a Redfish service."""
