"""Scoring on one CPU thread. NumPy does the small steps, as its calls cost less than torch's."""
