"""One pool of GPUs serves recommendations by day and trains by night."""
