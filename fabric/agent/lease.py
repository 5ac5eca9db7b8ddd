"""A lease: some GPUs on this host, for one purpose, as one Ray node.

A serving lease joins the site's Ray cluster, and a training lease that of its loan.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

from gputide.base.processes.kept import Priority
from gputide.fabric import ray_nodes
from gputide.fabric.agent.host import Host
from gputide.fabric.agent.job import LeaseJob
from gputide.fabric.agent.messages import JobRequest, LeaseRequest, LeaseStatus
from gputide.fabric.telemetry.processes import JobMeter, JobReading

log = logging.getLogger(__name__)

_POLL_S = 0.5

_STARVATION_WINDOW_S = 5
# A node's start is some 10 s of imports. With fewer cores than this, it takes over a minute.
_FEWEST_CORES = 0.15


class RayLease:
    """A lease's Ray node, and for training its job. The node starts at background priority."""

    def __init__(
        self, host: Host, name: str, request: LeaseRequest, ranker_log: Path | None = None
    ) -> None:
        """`ranker_log` is the log of a serving lease's ranker. It exists once that has started."""
        self._name = name
        self._request = request
        self._job: LeaseJob | None = None
        data_dir = request.env.get("GPUTIDE_DATA_DIR")
        self._meter = JobMeter(self._roots, Path(data_dir) if data_dir else None)
        node_log = host.logs.log(f"lease-{name}", "lease")
        if request.purpose == "serving":
            cluster = host.cluster
            flags = ray_nodes.serving_flags(cluster, host.ip, resource=request.gpus[0])
            env = ray_nodes.serving_environment(cluster, host.logs.limits, request.gpus)
            env |= {**host.ranker_env.get(request.gpus[0], {}), **request.env}
            self._node = host.start_node(cluster.serving_scratch / name, flags, env, node_log)
        else:
            self._job = LeaseJob(host, request, node_log)
            self._node = self._job.node
        # A start is seconds of imports, which must not slow a gateway on this host.
        self._node.set_priority(Priority.BACKGROUND)
        self._ranker_log: Path | None = None
        # Set once its ranker is warm, its job has begun, or it has ended.
        self._started = threading.Event()
        threading.Thread(target=self._relieve_starvation, daemon=True).start()
        if ranker_log:
            threading.Thread(target=self._look_for, args=(ranker_log,), daemon=True).start()

    @property
    def folder(self) -> Path:
        """Its Ray node's folder."""
        return self._node.folder

    def status(self) -> LeaseStatus:
        job, problem = self._job, self._node.problem
        is_ready = self._node.joined and not problem
        return LeaseStatus(
            name=self._name,
            purpose=self._request.purpose,
            gpus=self._request.gpus,
            state="ready" if is_ready else "dead" if problem else "starting",
            problem=problem,
            log=self._ranker_log if self._ranker_log and is_ready else self._node.log,
            pid=self._node.pid,
            address=job.address if job else None,
            transport=job.transport if job else None,
            job_id=job.id if job else None,
            job_exit_code=job.exit_code if job else None,
            job_told_to_stop=bool(job and job.told_to_stop),
            job_killed_for=job.killed_for if job else None,
        )

    def pids(self) -> list[int]:
        return [*self._node.pids(), *(self._job.pids() if self._job else ())]

    def working_pids(self) -> list[int]:
        return [*self._node.worker_pids(), *(self._job.pids() if self._job else ())]

    def usage(self) -> JobReading:
        return self._meter.read()

    def mark_warm(self) -> None:
        self._started.set()
        self._node.set_priority(Priority.NORMAL)

    def start_job(self, job: JobRequest) -> None:
        self._started.set()
        if self._job:
            self._job.start(job)

    def ask_job_to_stop(self) -> None:
        if self._job:
            self._job.ask_to_stop()

    def end(self) -> None:
        self._started.set()
        if self._job:
            self._job.end()
        else:
            self._node.stop()

    def _relieve_starvation(self) -> None:
        """Raises the node's CPU share if, on a busy host, the lowest is too little to start."""
        if starves(self._node.pids, self._has_started):
            log.warning("lease %s starts too slowly, and gets a normal CPU share", self._name)
            self._node.set_priority(Priority.NORMAL)
            if self._job:
                while not self._has_started(_POLL_S):
                    pass
                self._node.set_priority(Priority.BACKGROUND)

    def _has_started(self, within_s: float) -> bool:
        """A training lease's start ends as it joins: it then idles, and may never get the job."""
        return self._started.wait(within_s) or bool(self._job and self._node.joined)

    def _look_for(self, ranker_log: Path) -> None:
        """Waits for the ranker's log to appear. `status` must not look, as that disk may hang."""
        while not self._ranker_log and not self._started.wait(_POLL_S):
            self._ranker_log = ranker_log if ranker_log.exists() else None

    def _roots(self) -> list[int]:
        roots = (self._node, self._job.process if self._job else None)
        return [each.pid for each in roots if each and each.exit_code is None]


def starves(pids: Callable[[], Iterable[int]], wait_until_started: Callable[[float], bool]) -> bool:
    """Whether starting processes get too little CPU. It blocks until they do, or have started."""
    used_s = 0.0
    while not wait_until_started(_STARVATION_WINDOW_S) and (running := pids()):
        before_s, used_s = used_s, _cpu_seconds(running)
        if used_s - before_s < _FEWEST_CORES * _STARVATION_WINDOW_S:
            return True
    return False


def _cpu_seconds(pids: Iterable[int]) -> float:
    total = 0.0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            times = psutil.Process(pid).cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total
