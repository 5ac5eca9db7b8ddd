"""Scores every item for a history: a transformer, counts, and a mixer that weighs the two."""
