"""Keeps verified copies of jobs' data on the training host's fastest disk."""
