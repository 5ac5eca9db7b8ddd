"""Waiting for real processes."""

import time

import psutil


def wait_for(happened):
    """The deadline is only there to end a test that has failed."""
    give_up_at_s = time.monotonic() + 60
    while not (result := happened()):
        assert time.monotonic() < give_up_at_s, "it never happened"
        time.sleep(0.01)
    return result


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
