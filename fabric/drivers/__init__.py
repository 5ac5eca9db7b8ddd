"""Chassis drivers: one interface, and a module for each protocol."""
