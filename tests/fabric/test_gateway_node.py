"""The agent keeps its gateway's node running, and lends it the listening socket."""

import socket
import threading
from pathlib import Path
from types import SimpleNamespace

from gputide.fabric import ray_nodes
from gputide.fabric.agent import gateway_node
from gputide.fabric.agent.lease import Host
from gputide.fabric.errors import HostError


def host_in(folder):
    cluster = ray_nodes.RayCluster("127.0.0.10:1", folder / "ray.token", folder)
    return Host("host-1", "127.0.0.11", cluster, folder)


def test_the_node_comes_back_and_each_gateway_gets_the_waiting_connections(tmp_path, monkeypatch):
    running = threading.Event()
    failures = [HostError("cannot start"), OSError("the disk is full")]
    exits = [SimpleNamespace(exit_code=1, stop=lambda: None)]

    def start_node(*_, **__):
        if failures:
            raise failures.pop()
        if exits:
            return exits.pop()
        running.set()
        return threading.Event().wait()

    monkeypatch.setattr(ray_nodes, "RayNode", start_node)
    monkeypatch.setattr(gateway_node, "_POLL_S", 0)
    monkeypatch.chdir(tmp_path)  # A socket's path may have only 107 bytes.
    handover = Path("handover.sock")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        gateway_node.keep_gateway_node(host_in(tmp_path), "gateway", listener, handover)
        assert running.wait(60)

        for _ in ("first gateway", "its replacement"):
            with (
                socket.create_connection(listener.getsockname()) as shopper,
                socket.socket(socket.AF_UNIX) as door,
            ):
                door.connect(str(handover))
                (descriptor,) = socket.recv_fds(door, 1, 1)[1]
                with socket.socket(fileno=descriptor) as lent:
                    connection, address = lent.accept()
                    connection.close()
                assert address == shopper.getsockname()
