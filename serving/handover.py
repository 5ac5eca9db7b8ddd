"""A gateway's side of the door at which its host's agent lends it the listening socket."""

import asyncio
import socket
from pathlib import Path

from gputide.serving.assembly import ReadyGateway


async def serve_until_dismissed(gateway: ReadyGateway, door: Path) -> None:
    """The agent takes the open connection for a gateway that serves, and its end for a drain."""
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect(str(door))
        _, descriptors, _, _ = socket.recv_fds(agent, 1, 1)
        agent.setblocking(False)
        dismissed = asyncio.get_running_loop().sock_recv(agent, 1)
        await gateway.serve(socket.socket(fileno=descriptors[0]), until=dismissed)
