"""Whether a Redis server keeps what it acknowledges."""

from gputide.models.events.redis.server import Server

_FIX = "set appendonly yes and appendfsync always in its configuration."


def durability_warning(server: Server) -> str | None:
    if _setting(server, "appendonly") == "no":
        return f"{server.address} has appendonly off, so a crash loses acknowledged events; {_FIX}"
    if (fsync := _setting(server, "appendfsync")) not in (None, "always"):
        return (
            f"{server.address} has appendfsync {fsync}, so a crash can lose the newest "
            f"acknowledged events; {_FIX}"
        )
    policy = _setting(server, "maxmemory-policy") or ""
    if policy.startswith("allkeys") and _setting(server, "maxmemory") != "0":
        return (
            f"{server.address} has maxmemory-policy {policy}, so it drops events when it is full; "
            "set maxmemory-policy noeviction in its configuration."
        )
    return None


def _setting(server: Server, name: str) -> str | None:
    """None if the server won't tell."""
    reply = server.command_if_allowed("CONFIG", "GET", name)
    return str(reply[1].decode()) if reply else None
