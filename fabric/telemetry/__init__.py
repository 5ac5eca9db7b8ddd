"""What GPUs, switch ports and hosts report of themselves."""
