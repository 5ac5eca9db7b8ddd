"""The HTTP side of a gateway."""
