"""How much load to be ready for."""
