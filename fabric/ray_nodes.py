"""How gputide starts Ray: the flags and variables of each node, and why. Imports no Ray."""

import json
import os
import re
import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gputide.base.logs.log import Limits
from gputide.base.logs.ray_folder import rotation_variables

# The one address at which Ray's processes do not listen on all interfaces.
LOOPBACK = "127.0.0.1"

# About the least that Ray takes. Serving puts nothing in it.
SMALL_OBJECT_STORE_BYTES = 80_000_000

_LOG_BYTES_IN_MEMORY = 500_000
# A provider's prefix and a secret's name. Regions, endpoints and CA bundles do not match.
_CLOUD_CREDENTIAL = re.compile(
    r"(AWS|S3|MINIO|R2|B2|AZURE|ARM|MSI|IDENTITY|GOOGLE|GCP|GCS|GCLOUD|CLOUDSDK|OCI|OS|IBMCLOUD"
    r"|ALIBABA|ALICLOUD|OSS|TENCENTCLOUD|DIGITALOCEAN|HCLOUD|SCW|CLOUDFLARE)_"
    r".*(KEY|SECRET|TOKEN|PASSWORD|CREDENTIAL|CONNECTION_STRING|CLIENT_CERTIFICATE|HEADER)",
    re.IGNORECASE,
)

_EVERY_NODE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    # Ray's reporter would keep every GPU of the host open, and removing an open GPU can hang.
    "RAY_enable_gpu_metrics_collection": "0",
    # Ray does not hide GPUs from actors that asked for none. A lease overrides this.
    "CUDA_VISIBLE_DEVICES": "",
    # The controller has moved the work away before it ends a node.
    "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
    # An idle worker costs a second of imports, and most nodes run a single actor.
    "RAY_enable_worker_prestart": "0",
    # Nodes start at background priority, so on a busy machine they are slow, not broken.
    "RAY_agent_register_timeout_ms": "120000",
    "RAY_worker_register_timeout_seconds": "240",
    "RAY_raylet_start_wait_time_s": "120",
    # After a cut in the network, a gateway hears of new rankers only once a ping has shown that its
    # connection to Serve's controller is dead. Ray would ping every five minutes.
    "RAY_grpc_client_keepalive_time_ms": "60000",
    # Ray would kill a gateway or a ranker when a job fills the host. The agent ends the job.
    "RAY_memory_monitor_refresh_ms": "0",
    # Serve's throughput settings, less direct ingress: that would open ports on all interfaces
    # and make each ranker take 30 s to stop.
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0",
}

_ON_LOOPBACK = {
    # Without this, drivers and workers would swap 127.0.0.1 for the machine's outward address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # The same for the ports over which a job's workers exchange gradients.
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}

_REQUEST_PATH = {
    # Ray would run replicas at nice 15.
    "RAY_worker_niceness": "0",
    # Ray would make its workers the kernel's first choice when memory runs out.
    "RAY_worker_oom_score_adjustment": "0",
    # Keep answering when the head is gone.
    "RAY_gcs_rpc_server_reconnect_timeout_s": "3600",
}


@dataclass(frozen=True)
class RayCluster:
    """What a process needs in order to join."""

    address: str
    token_path: Path
    # Holds Unix sockets, whose paths are limited to 107 bytes: keep it short.
    scratch: Path
    # A second such folder, in memory, for serving nodes: Ray cannot start one on a full disk.
    memory: Path | None = None

    @property
    def serving_scratch(self) -> Path:
        return self.memory or self.scratch

    @property
    def on_loopback(self) -> bool:
        """Whether all of its nodes are on this machine, and closed to any other."""
        return self.address.startswith(f"{LOOPBACK}:")

    def head_is_up(self) -> bool:
        """Whether the head's port takes a connection, as it does even when the head is slow."""
        ip, port = self.address.split(":")
        try:
            socket.create_connection((ip, int(port)), timeout=2).close()
        except OSError:
            return False
        return True

    def environment(self) -> dict[str, str]:
        """This process's environment, pointed at this cluster and at no other.

        It holds none of the site's secrets, as a job inherits it.
        """
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("RAY_AUTH", "RAY_API_SERVER", "RAY_REDIS", "GPUTIDE_"))
            and not _CLOUD_CREDENTIAL.match(name)
        }
        return {
            **inherited,
            **_EVERY_NODE,
            **(_ON_LOOPBACK if self.on_loopback else {}),
            "RAY_ADDRESS": self.address,
            "RAY_AUTH_TOKEN_PATH": str(self.token_path),
            "RAY_TMPDIR": str(self.scratch / "tmp"),
            # A job's `python` and `torchrun` must match the cluster's.
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.getenv("PATH", "")]),
        }


@dataclass(frozen=True)
class ObjectStore:
    size_bytes: int = SMALL_OBJECT_STORE_BYTES
    # In the node's folder instead of /dev/shm. What does not fit is spilled there in any case.
    on_disk: bool = False


SMALL_STORE = ObjectStore()


def private_home(parent: Path) -> Path:
    """Makes a home folder that keeps a head from calling cloud metadata.

    Ray's head calls those addresses unless its home holds `ray_bootstrap_config.yaml`.
    """
    home = parent / "home"
    home.mkdir(parents=True, exist_ok=True)
    (file := home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    home.chmod(0o755)  # Whatever the umask, as a loan's head runs as the job's user.
    file.chmod(0o644)
    return home


def head_environment(cluster: RayCluster) -> dict[str, str]:
    """The environment of the site's head."""
    environment = {**cluster.environment(), "HOME": str(private_home(cluster.scratch))}
    # Packages installed with `pip --user` are found through the real home folder.
    environment.setdefault("PYTHONUSERBASE", str(Path.home() / ".local"))
    del environment["RAY_ADDRESS"]
    return environment


def serving_environment(
    cluster: RayCluster, limits: Limits, gpus: Sequence[str] = ()
) -> dict[str, str]:
    """The environment of a serving node. Its Ray logs are in memory, and so are rotated early."""
    rotation = rotation_variables(Limits(min(limits.max_bytes, _LOG_BYTES_IN_MEMORY), keep=1))
    return {**cluster.environment(), **_REQUEST_PATH, **rotation, **visible_devices(gpus)}


def visible_devices(gpus: Sequence[str]) -> dict[str, str]:
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}


def head_flags(cluster: RayCluster, dashboard_port: int) -> list[str]:
    ip, port = cluster.address.split(":")
    return [
        "--head",
        f"--port={port}",
        f"--dashboard-host={ip}",
        f"--dashboard-port={dashboard_port}",
        "--disable-usage-stats",
        *_offer(cluster, ip, cpus=0, gpus=0),
    ]


def serving_flags(cluster: RayCluster, ip: str, resource: str) -> list[str]:
    """The flags of a node that only the replica which asks for `resource` can land on."""
    return [
        f"--address={cluster.address}",
        f"--resources={json.dumps({resource: 1})}",
        "--include-log-monitor=false",
        *_offer(cluster, ip, cpus=0, gpus=0),
    ]


def training_flags(
    loan: RayCluster, host: str, ip: str, cpus: int, gpus: int, head_home: Path | None
) -> list[str]:
    """The flags of a node in a loan's own cluster. Its head is the one with a `private_home`."""
    role = [f"--address={loan.address}"]
    if head_home:
        role = [
            "--head",
            f"--port={loan.address.rpartition(':')[2]}",
            f"--dashboard-host={ip}",
            "--dashboard-port=0",
            "--disable-usage-stats",
            # The autoscaler, which has nothing to scale.
            "--no-monitor",
            f"--loan-head-home={head_home}",
        ]
    return [*role, f"--node-name={host}", *_offer(loan, ip, cpus=cpus, gpus=gpus)]


def _offer(cluster: RayCluster, ip: str, *, cpus: int, gpus: int) -> list[str]:
    ip = LOOPBACK if cluster.on_loopback else ip
    return [f"--node-ip-address={ip}", f"--num-cpus={cpus}", f"--num-gpus={gpus}"]
