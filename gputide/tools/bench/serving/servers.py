"""The servers that are compared: gputide and its peers, mosec and Ray Serve.

Each runs under a keeper process, so that none outlives the benchmark.
"""

import contextlib
import json
import os
import shutil
import signal
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import httpx
import msgspec
import psutil

from gputide.base.errors import GputideError
from gputide.base.processes.kept import KeptProcess, python_module
from gputide.config.credentials import new_token
from gputide.fabric import ray_nodes, ray_process
from gputide.loadtest.client import Reply, Target
from gputide.runtime.sockets import free_ports
from gputide.tools.bench.serving.client import FULL
from gputide.tools.bench.serving.workload import FOLDER_VARIABLE, Batching, Workload

_LOCALHOST = "127.0.0.1"
_START_TIMEOUT_S = 300

_read_gateway_reply = msgspec.json.Decoder(Reply).decode

# Ray would swap 127.0.0.1 for the machine's outward address.
_RAY_IP = "127.0.0.10"


class Server(ABC):
    """A server that the benchmark can start, reach, pause and stop."""

    process: KeptProcess
    addresses: Sequence[tuple[str, int]]

    def __init__(self, name: str, workload: Workload, bodies: Sequence[bytes]) -> None:
        self.name = name
        self._workload = workload
        self.bodies = bodies

    @property
    def targets(self) -> list[Target]:
        urls = (f"http://{ip}:{port}" for ip, port in self.addresses)
        return [Target(url, read=self.read, test_traffic=False) for url in urls]

    @abstractmethod
    def start(self) -> None: ...

    @staticmethod
    @abstractmethod
    def read(body: bytes) -> Reply: ...

    def pause(self) -> None:
        signal_all(self.process, signal.SIGSTOP)

    def resume(self) -> None:
        signal_all(self.process, signal.SIGCONT)

    def stop(self) -> None:
        if hasattr(self, "process"):
            self.resume()
            self.process.stop()

    def attempts(self, what: str) -> Iterator[None]:
        """Yields until its caller has had enough, and raises if the server dies or is too slow."""
        give_up_s = time.monotonic() + _START_TIMEOUT_S
        while self.process.exit_code is None and time.monotonic() < give_up_s:
            yield
            time.sleep(0.2)
        raise _failure(f"{self.name} did not {what}", self.process)


class Gputide(Server):
    """`gputide up`, with one simulated GPU that is not paced."""

    def __init__(self, workload: Workload, settings: Mapping[str, object]) -> None:
        super().__init__("gputide", workload, workload.bodies_by_id())
        self._settings = {**settings, "sim.pacing": False}

    def start(self) -> None:
        [port] = free_ports(_LOCALHOST, 1)
        self.addresses = [(_LOCALHOST, port)]
        flags = [f"--state-dir={self._workload.state.root}", f"--port={port}", "--admin-port=0"]
        for key, value in self._settings.items():
            flags.append(f"--set={key}={json.dumps(value, default=str)}")
        up = ["gputide", "up", "--simulate", "--gpus=1"]
        self.process = _start_module(self._workload, self.name, *up, *flags)
        for _ in self.attempts("start"):
            if self._workload.state.site_record.exists():
                return

    @staticmethod
    def read(body: bytes) -> Reply:
        reply = _read_gateway_reply(body)
        if reply.source == "gpu" and not reply.degraded:
            return FULL
        return Reply("degraded" if reply.degraded else reply.source, degraded=True)


class Peer(Server):
    """A server that gputide is compared with. Requests bring the history, so it needs no store."""

    def __init__(self, name: str, workload: Workload, replicas: int, batching: Batching) -> None:
        super().__init__(name, workload, workload.bodies_with_history())
        self._replicas = replicas
        self.batching = batching

    def retune(self, batching: Batching) -> None:
        if batching != self.batching:
            self.batching = batching
            self._apply_batching()

    @abstractmethod
    def _apply_batching(self) -> None: ...

    @staticmethod
    def read(body: bytes) -> Reply:
        return FULL if b'"item_id"' in body else Reply("empty", degraded=True)


class Mosec(Peer):
    def start(self) -> None:
        [port] = free_ports(_LOCALHOST, 1)
        self.addresses = [(_LOCALHOST, port)]
        batching = self.batching
        self.process = _start_module(
            self._workload,
            self.name,
            f"{__package__}.mosec_app",
            *(batching.size, batching.wait_ms, int(batching.apart), self._replicas),
            f"--address={_LOCALHOST}",
            f"--port={port}",
            f"--path={self._workload.folder / 'mosec'}",
            "--timeout=20000",
            "--log-level=warning",
        )

    def _apply_batching(self) -> None:
        self.stop()
        self.start()


class RayServe(Peer):
    """A cluster of one node, with the application deployed from a config as for production."""

    def start(self) -> None:
        # Its path must be short enough for Ray's sockets.
        self._scratch = Path(tempfile.mkdtemp(prefix="gputide-", dir="/tmp"))
        self._token = new_token()
        (self._scratch / "token").write_text(self._token)
        ray_port, self._dashboard_port, self._http_port = free_ports(_RAY_IP, 3)
        cluster = ray_nodes.RayCluster(
            f"{_RAY_IP}:{ray_port}", self._scratch / "token", self._scratch
        )
        head = ray_nodes.head_environment(cluster)
        node = ray_process.RayNode(
            ray_nodes.head_flags(cluster, self._dashboard_port),
            {
                **{key: value for key, value in head.items() if not key.startswith("RAY_SERVE_")},
                **_shared_environment(self._workload),
                "RAY_SERVE_THROUGHPUT_OPTIMIZED": str(int(self.name == "serve_tuned")),
                "RAY_worker_niceness": "0",
            },
            folder=self._scratch / "head",
            log=self._workload.log(self.name),
        )
        self.process = node
        for _ in self.attempts("start"):
            if node.joined:
                break
        self._apply_batching()

    def stop(self) -> None:
        super().stop()
        if hasattr(self, "_scratch"):
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _apply_batching(self) -> None:
        for _ in self.attempts("take its config"):
            if self._call("PUT", self._config()):
                break
        for _ in self.attempts("deploy"):
            if (reply := self._call("GET")) and self._is_deployed(details := reply.json()):
                # Serve's proxy or, with direct ingress, the replicas themselves.
                [group] = (each for each in details["target_groups"] if each["protocol"] == "HTTP")
                self.addresses = [(each["ip"], each["port"]) for each in group["targets"]]
                return

    def _config(self) -> dict[str, object]:
        quiet = {"enable_access_log": False}
        deployment = {
            "name": "Recommend",
            "num_replicas": self._replicas,
            "max_ongoing_requests": 1024,
            "ray_actor_options": {"num_cpus": 0},
            "logging_config": quiet,
            "user_config": asdict(self.batching),
        }
        application = {"import_path": f"{__package__}.serve_app:application"}
        return {
            "http_options": {"host": _RAY_IP, "port": self._http_port},
            "logging_config": quiet,
            "applications": [{**application, "deployments": [deployment]}],
        }

    def _is_deployed(self, details: dict[str, Any]) -> bool:
        application = details["applications"].get("default", {})
        if application.get("status") == "DEPLOY_FAILED":
            raise _failure(f"{self.name}: {application['message']}", self.process)
        if application.get("status") != "RUNNING":
            return False
        config = application["deployments"]["Recommend"]["deployment_config"]
        return bool(config["user_config"] == asdict(self.batching) and details["target_groups"])

    def _call(self, method: str, body: object = None) -> httpx.Response | None:
        with contextlib.suppress(httpx.HTTPError):
            return httpx.request(
                method,
                f"http://{_RAY_IP}:{self._dashboard_port}/api/serve/applications/",
                json=body,
                headers={"authorization": f"Bearer {self._token}"},
                timeout=_START_TIMEOUT_S,
                trust_env=False,
            ).raise_for_status()
        return None


def _start_module(workload: Workload, name: str, module: str, *arguments: object) -> KeptProcess:
    # GPUTIDE_STORE_URL would put synthetic shoppers into a shop's real store.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("GPUTIDE_")}
    return KeptProcess(
        python_module(module, *map(str, arguments)),
        log=workload.log(name),
        cwd=workload.folder,
        env={**inherited, **_shared_environment(workload)},
        grace_s=20,
    )


def _shared_environment(workload: Workload) -> dict[str, str]:
    return {FOLDER_VARIABLE: str(workload.folder), "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def run_to_the_end(workload: Workload, name: str, *arguments: object) -> None:
    """Runs this package's module of that name."""
    process = _start_module(workload, name, f"{__package__}.{name}", workload.folder, *arguments)
    try:
        while process.exit_code is None:
            time.sleep(0.1)
    finally:
        process.stop()
    if process.exit_code:
        raise _failure(f"the benchmark's {name}.py exited with code {process.exit_code}", process)


def _failure(what: str, process: KeptProcess) -> GputideError:
    """An error that quotes the process's log, which is about to be deleted."""
    last_lines = "\n".join(process.log.read_text(errors="replace").splitlines()[-15:])
    return GputideError(f"{what}. Its log ends:\n{last_lines}" if last_lines else what)


def signal_all(process: KeptProcess, number: int) -> None:
    """Signals a server's processes, but not their keeper, which must end them if we are killed."""
    told: set[int] = set()
    while rest := set(process.pids()) - told:  # One may have forked meanwhile.
        for pid in rest:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        told |= rest


def cpu_times_s(pids: Sequence[int]) -> dict[tuple[str, int], float]:
    """The CPU time that each process has used, by role and pid."""
    times_s = {}
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            times = process.cpu_times()
            times_s[role_of(process.cmdline()), pid] = times.user + times.system
    return times_s


def role_of(command: Sequence[str]) -> str:
    """A short name for a process, from its command line."""
    if not command:
        return "exited"
    if command[0].startswith("ray::"):
        return command[0].split(":")[-1].split(".")[0].lower()
    if "--multiprocessing-fork" in command:
        return "worker"
    if "-m" in command[:3]:
        module, *rest = command[command.index("-m") + 1 :]
        return rest[0] if module == "gputide.runtime.part" else module.split(".")[-1]
    scripts = (word for word in command[:3] if word.endswith(".py"))
    return Path(next(scripts, command[0])).name.split()[0]
