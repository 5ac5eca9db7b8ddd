"""The hardware side: chassis drivers, the chassis simulator and the host agent."""
