"""How gputide starts Ray: every flag and variable, with its reason. Imports no Ray."""

import contextlib
import json
import os
import re
import shutil
import socket
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from gputide.base.logs.log import Limits, Log, last_words
from gputide.base.logs.ray_folder import read_logs, rotation_variables, trim
from gputide.base.processes.account import Account
from gputide.base.processes.kept import KeptProcess, python_module
from gputide.fabric.telemetry.processes import descriptor_targets

# The one address at which Ray's processes do not listen on all interfaces.
LOOPBACK = "127.0.0.1"

# About the least that Ray takes. Serving puts nothing in it.
SMALL_OBJECT_STORE_BYTES = 80_000_000

_LOG_BYTES_IN_MEMORY = 500_000
_TRIM_LOGS_S = 60
_POLL_S = 0.5
_POLL_JOIN_S = 0.05
# Left to pick one of these itself, a raylet waits for its agent to name the port, and aborts after
# a fixed 15 s. On a busy machine that agent's imports take longer.
_AGENT_PORTS = (
    "--dashboard-agent-grpc-port",
    "--dashboard-agent-listen-port",
    "--metrics-export-port",
    "--runtime-env-agent-port",
)
# Ray titles a worker after its task or actor. These are its own.
_HELPER_TITLES = ("ray::IDLE", "ray::DashboardAgent", "ray::RuntimeEnvAgent")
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

_RAYLET_LOGS = ("raylet.err", "raylet.out")
_TAIL_BYTES = 200_000
# A failed check, an agent's death, or any other line of the level C, after which a raylet exits.
_RAYLET_FATAL = re.compile(
    r"(?:Check failed: (?:\S+has_value\(\) )?|The raylet exited immediately because "
    r"| C \d+ \d+\] \(raylet\) \S+ (?!.*Check failed: ))(.{1,300})"
)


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


class ReservedPort:
    """A free port that is held: only a server that asks for that number can get it."""

    def __init__(self) -> None:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("", 0))  # It never listens.
        self.number: int = self._socket.getsockname()[1]

    def close(self) -> None:
        self._socket.close()


class RayNode(KeptProcess):
    """One `ray start`. `folder` is its alone: nodes that share one crash on each other.

    It ends as soon as its raylet dies. `ray start` would wait two minutes for one that dies while
    starting, and for ever after one that exits with 0.
    """

    def __init__(
        self,
        flags: Sequence[str],
        env: Mapping[str, str],
        *,
        folder: Path,
        log: Path | Log,
        account: Account | None = None,
        log_account: Account | None = None,
        store: ObjectStore = ObjectStore(),
        python: Path | None = None,
        grace_s: float = 3,
    ) -> None:
        """`python` is run only as `account`, so it may be a job's own."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        folder.chmod(0o750)
        if account:
            account.give(folder)
        self.folder = folder
        self.joined = False
        self._cause: str | None = None
        self._stopped = threading.Event()
        self._ports = {flag: ReservedPort() for flag in _AGENT_PORTS}
        own_python, *arguments = python_module(
            "gputide.base.ray_start",
            "start",
            "--block",
            *flags,
            f"--temp-dir={folder}",
            f"--object-store-memory={store.size_bytes}",
            *([f"--plasma-directory={folder}"] if store.on_disk else []),
            # The kernel picks the ports, so nodes and clusters can share a machine.
            *(f"{flag}={port.number}" for flag, port in self._ports.items()),
            "--min-worker-port=0",
            "--max-worker-port=0",
        )
        command = [str(python or own_python), *arguments]
        super().__init__(
            command,
            log=log,
            cwd=folder,
            env=env,
            account=account,
            log_account=log_account,
            grace_s=grace_s,
        )
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        threading.Thread(target=self._wait_until_joined, daemon=True).start()
        if isinstance(log, Log):
            threading.Thread(target=self._trim_logs, args=(log.limits,), daemon=True).start()

    def stop(self) -> None:
        super().stop()
        self._stopped.set()
        for port in self._ports.values():
            port.close()

    @property
    def problem(self) -> str | None:
        """Why it has died, as a clause for people. None while it lives."""
        if self._cause or (code := self.exit_code) is None:
            return self._cause
        self._watcher.join(2 * _POLL_S)  # It reads the cause from a log, whose disk may hang.
        return self._cause or f"`ray start` exited with code {code}"

    def _wait_until_joined(self) -> None:
        """Sets `joined`, so that asking for it touches no disk."""
        # The last thing that `ray start` does.
        while not os.path.lexists(self.folder / "ray_current_cluster"):
            if self._stopped.wait(_POLL_JOIN_S) or self.exit_code is not None:
                return
        self.joined = True

    def _watch(self) -> None:
        raylet = None
        while not self._stopped.wait(_POLL_S):
            if (raylet := raylet or _find_raylet(self.pids())) and _is_dead(raylet):
                self.begin_stop()
                self._cause = cause_of_death(self.folder)
                return
            if (code := self.exit_code) is not None:
                time.sleep(_POLL_S / 2)  # Its keeper writes the last lines after it has exited.
                words = last_words(self.log, self.started_s) or "it logged nothing"
                self._cause = f"`ray start` exited with code {code}: {words}"
                return

    def _trim_logs(self, limits: Limits) -> None:
        """Trims Ray's logs now and then. `stop` does not, as a job's many could delay a recall."""
        while not self._stopped.wait(_TRIM_LOGS_S):
            in_use = {path for pid in self.pids() for path in descriptor_targets(f"/proc/{pid}")}
            # Ray may not yet have passed a worker's last lines on to its job.
            trim(self.folder, limits, in_use, since_s=time.time() - _TRIM_LOGS_S)
        # The next node may be in the folder by now.
        trim(self.folder, limits, since_s=time.time())

    def worker_pids(self) -> set[int]:
        """The processes that run a task or an actor, and those that they have started."""
        workers: set[int] = set()
        for pid in self.pids():  # Parents come first.
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                title = "".join(process.cmdline()[:1])
                works = title.startswith("ray::") and not title.startswith(_HELPER_TITLES)
                if works or process.ppid() in workers:
                    workers.add(pid)
        return workers


def _find_raylet(pids: Iterable[int]) -> psutil.Process | None:
    """The raylet among these processes. A dead one is found too, until `ray start` reaps it."""
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(pid)).name() == "raylet":
                return process
    return None


def _is_dead(raylet: psutil.Process) -> bool:
    try:
        return raylet.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def cause_of_death(node_folder: Path) -> str:
    """Why the node's raylet died, by its own logs, as a clause for an error message."""
    tails = [
        tail.decode(errors="replace")
        for name in _RAYLET_LOGS
        for tail in read_logs(node_folder, name, _TAIL_BYTES, from_end=True)
    ]
    if not (fatal := _RAYLET_FATAL.search("\n".join(tails))):
        return "its raylet died and logged no cause, as when it is killed"
    return f"its raylet died: {''.join(filter(str.isprintable, fatal[1])).strip()}"
