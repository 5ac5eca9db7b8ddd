"""The interface and the transport of a job that spans hosts. The lines have NCCL's formats."""

import mmap
import os
import socket
from types import SimpleNamespace

import psutil
import pytest

from gputide.fabric.agent.collectives import (
    NcclLog,
    interface_variables,
    remove_leaked_memory,
    transport_in,
)

# NCCL names the network that it would use even where all ranks share a host.
ON_ONE_HOST = b"""
gpu-1:7:7 [0] NCCL INFO Using network IB
gpu-1:7:7 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM
"""


def via(network, provider=None):
    chosen = f"gpu-1:7:7 [0] NCCL INFO NET/OFI Selected Provider is {provider}\n" * bool(provider)
    channel = "gpu-1:7:9 [0] NCCL INFO Channel 01/0 : 1[1] -> 2[0] [send]"
    return f"{chosen}{channel} via NET/{network}\n".encode()


@pytest.mark.parametrize(
    ("logs", "transport"),
    [
        ([ON_ONE_HOST], None),
        ([ON_ONE_HOST, via("Socket/0")], "sockets"),
        ([via("IB/0")], "rdma"),
        ([via("IBext_v10/2(3)/GDRDMA")], "rdma"),
        ([via("IB/0/GDRDMA"), via("Socket/1/Shared")], "sockets"),
        ([via("AWS Libfabric/0", provider="efa")], "rdma"),
        ([via("Libfabric/0", provider="tcp")], "sockets"),
        ([via("Unheard-of/0")], None),
    ],
)
def test_the_transport_is_the_slowest_over_which_nccl_connected(logs, transport):
    assert transport_in(logs) == transport


def test_a_link_or_a_pipe_in_the_place_of_nccls_log_is_not_read(tmp_path):
    (logs := tmp_path / "node" / "session_2026" / "logs").mkdir(parents=True)
    (tmp_path / "elsewhere").write_bytes(via("Socket/0"))
    (logs / "nccl-1.log").symlink_to(tmp_path / "elsewhere")
    os.mkfifo(logs / "nccl-2.log")
    (logs / "nccl-3.log").write_bytes(via("IB/0"))
    assert NcclLog(tmp_path / "node", {}).read(None) == "rdma"


@pytest.mark.parametrize("own", [{"NCCL_DEBUG": "WARN"}, {"NCCL_DEBUG_FILE": "mine.log"}])
def test_a_jobs_own_logging_stays_as_it_is(tmp_path, own):
    assert NcclLog(tmp_path, own).variables() == {}


def test_ranks_use_the_interface_that_has_the_hosts_address(monkeypatch):
    addresses = {"docker0": "172.17.0.1", "eth10": "10.0.0.110", "eth1": "10.0.0.11"}
    interfaces = {
        name: [SimpleNamespace(family=socket.AF_INET, address=ip)] for name, ip in addresses.items()
    }
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    assert interface_variables("10.0.0.11") == {
        "GLOO_SOCKET_IFNAME": "eth1",
        "NCCL_SOCKET_IFNAME": "=eth1",
    }


def test_only_the_shared_memory_that_the_leases_dead_ranks_left_is_removed(tmp_path):
    kept = {"nccl-opened", "nccl-mapped", "nccl-older", "a-data-set"}
    for name in (*kept, "nccl-leaked"):
        (tmp_path / name).write_bytes(bytes(4096))
    os.utime(tmp_path / "nccl-older", (1, 1))
    with (tmp_path / "nccl-mapped").open("r+b") as file:
        memory = mmap.mmap(file.fileno(), 0)
    with memory, (tmp_path / "nccl-opened").open():
        remove_leaked_memory(os.geteuid() + 1, since_s=2, folder=tmp_path)
        assert (tmp_path / "nccl-leaked").exists()
        remove_leaked_memory(os.geteuid(), since_s=2, folder=tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == kept
