"""What a Redis server keeps on disk: all that it acknowledges, and nothing that was erased."""

import time

from gputide.models.events.redis.server import Server

_FIX = "set appendonly yes and appendfsync always in its configuration."
_REWRITE_WAIT_S = 2.0


def durability_warning(server: Server) -> str | None:
    if _setting(server, "appendonly") == "no":
        return f"{server.address} has appendonly off, so a crash loses acknowledged events; {_FIX}"
    if (fsync := _setting(server, "appendfsync")) not in (None, "always"):
        return (
            f"{server.address} has appendfsync {fsync}, so a crash can lose the newest "
            f"acknowledged events; {_FIX}"
        )
    if _setting(server, "no-appendfsync-on-rewrite") == "yes":
        return (
            f"{server.address} has no-appendfsync-on-rewrite yes, so a crash while it rewrites its "
            "log can lose acknowledged events; set that to no in its configuration."
        )
    policy = _setting(server, "maxmemory-policy") or ""
    if policy.startswith("allkeys") and _setting(server, "maxmemory") != "0":
        return (
            f"{server.address} has maxmemory-policy {policy}, so it drops events when it is full; "
            "set maxmemory-policy noeviction in its configuration."
        )
    return None


def start_log_rewrite(server: Server) -> None:
    """Deleted data stays in the append-only log until that is rewritten."""
    if b"aof_enabled:1" not in _persistence(server):
        return  # a rewrite would make a log
    # One that is under way began before the deletion, and Redis won't queue another behind it.
    deadline = time.monotonic() + _REWRITE_WAIT_S
    while b"aof_rewrite_in_progress:1" in _persistence(server) and time.monotonic() < deadline:
        time.sleep(0.02)
    server.command_if_allowed("BGREWRITEAOF")


def _persistence(server: Server) -> bytes:
    return server.command_if_allowed("INFO", "persistence") or b""


def _setting(server: Server, name: str) -> str | None:
    """None if the server won't tell."""
    reply = server.command_if_allowed("CONFIG", "GET", name)
    return str(reply[1].decode()) if reply else None
