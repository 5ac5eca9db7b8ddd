"""The permanent, GPU-less Ray node that hosts this host's gateway."""

import contextlib
import logging
import socket
import threading
import time
from pathlib import Path

from gputide.fabric import ray_nodes
from gputide.fabric.agent.lease import Host
from gputide.fabric.errors import HostError

log = logging.getLogger(__name__)

_POLL_S = 1


def keep_gateway_node(host: Host, resource: str, listener: socket.socket, handover: Path) -> None:
    """Runs the node in the background, and lends `listener` to whoever connects to `handover`.

    As the agent holds the listening socket, connections wait instead of being refused while a
    gateway is replaced.
    """
    handover.unlink(missing_ok=True)
    door = socket.create_server(str(handover), family=socket.AF_UNIX)
    threading.Thread(target=_hand_over, args=(door, listener), daemon=True).start()
    threading.Thread(target=_keep_running, args=(host, resource), daemon=True).start()


def _hand_over(door: socket.socket, listener: socket.socket) -> None:
    while True:
        gateway, _ = door.accept()
        with gateway, contextlib.suppress(ConnectionError):
            socket.send_fds(gateway, [b"\0"], [listener.fileno()])


def _keep_running(host: Host, resource: str) -> None:
    while True:
        try:
            code = _run_node(host, resource)
            log.warning("the gateway's node exited with code %s; starting it again", code)
        except (HostError, OSError) as error:
            log.warning("the gateway's node did not start (%s); trying again", error)
            time.sleep(_POLL_S)


def _run_node(host: Host, resource: str) -> int:
    node = ray_nodes.RayNode(
        ray_nodes.serving_flags(host.cluster, host.ip, resource),
        ray_nodes.serving_environment(host.cluster),
        folder=host.node_folder(f"gw-{host.name}"),
        log=host.logs / f"gateway-node-{host.name}.log",
    )
    while (code := node.exit_code) is None:
        time.sleep(_POLL_S)
    node.stop()
    return code
