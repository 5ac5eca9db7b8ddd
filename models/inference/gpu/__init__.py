"""Scoring on a GPU: fixed shapes, and no waiting for the device until the answer is copied back."""
