"""What `doctor` checks on a host. Everything here only reads."""
