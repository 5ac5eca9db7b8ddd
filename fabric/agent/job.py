"""A loan on one of its hosts: the Ray node, the job's environment and process, and its limits."""

import contextlib
import logging
import os
import signal
import tempfile
import threading
import time
from pathlib import Path

from gputide.base.errors import HostError
from gputide.base.logs.log import JobLog, Log
from gputide.base.logs.ray_folder import empty_large_logs
from gputide.base.processes.kept import KeptProcess, Priority, python_module
from gputide.fabric import ray_nodes, ray_process
from gputide.fabric.agent import collectives, job_startup, offers
from gputide.fabric.agent.host import Host
from gputide.fabric.agent.job_memory import kernel_oom_kills
from gputide.fabric.agent.lease_folder import LeaseFolder, prune_logs
from gputide.fabric.agent.loan_watch import LoanWatch
from gputide.fabric.agent.messages import JobRequest, LeaseRequest, Transport

log = logging.getLogger(__name__)

_STOP_FILE_VARIABLE = "GPUTIDE_STOP_FILE"
_CHECK_LOGS_S = 0.5
_CHECK_TRANSPORT_S = 1
_KILLED = 128 + signal.SIGKILL


class LeaseJob:
    """A training lease's node in its loan's own Ray cluster, and the one job that runs there.

    The job's command runs only in the head's lease. The others run the workers that it starts.
    """

    def __init__(self, host: Host, request: LeaseRequest, node_log: Log) -> None:
        if not request.cluster or host.name not in request.cluster.gpus_by_host:
            raise HostError(f"a training lease needs a cluster that has GPUs on {host.name}")
        self.id: str | None = None
        self.process: KeptProcess | None = None
        self.told_to_stop = False
        self.transport: Transport | None = None
        self._host = host
        self._request = request
        self._loan = request.cluster
        self._spans = len(self._loan.gpus_by_host) > 1
        self._is_simulated = request.env.get("GPUTIDE_USE_GPU") == "0"
        self._output: Path | None = None
        self._killed_for: str | None = None
        self._oom_kills_before = kernel_oom_kills()
        self._began_s = time.time()
        self._ended = threading.Event()
        self._account = host.account
        if request.for_submitted_job:
            self._account = host.job_user.admit(host.cluster.scratch) or host.account
        self._uid = self._account.uid if self._account else os.geteuid()
        # On disk: a job's output and spilled objects pass through it.
        self._folder = LeaseFolder(host.cluster.scratch, host.name, self._loan.token, self._account)
        self._nccl = collectives.NcclLog(self._folder.node, {**os.environ, **request.user_env})
        # No other machine has a reason to reach a loan that lies on this one.
        self._ip = host.ip if self._spans and not host.cluster.on_loopback else ray_nodes.LOOPBACK
        self._port = None if self._loan.head_address else ray_process.ReservedPort()
        # Where the loan's other leases join, if this one is its head.
        self.address = f"{self._ip}:{self._port.number}" if self._port else None
        self._cluster = ray_nodes.RayCluster(
            str(self.address or self._loan.head_address), self._folder.token_file, self._folder.node
        )
        self._loan_watch: LoanWatch | None = None
        try:
            if request.loan_file:
                self._loan_watch = LoanWatch(request.loan_file, request.loan_id, host.account)
            self._environment = self._make_environment()
            self.node = self._start_node(node_log)
        except BaseException:
            self._clear_up()
            raise
        self._tie_to_loan(self.node)
        host.lease_logs.add(node_log.path)
        if not self.address:
            self._watch()

    @property
    def exit_code(self) -> int | None:
        return self.process.exit_code if self.process else None

    @property
    def killed_for(self) -> str | None:
        unexplained = not self._killed_for and self.exit_code == _KILLED
        if unexplained and kernel_oom_kills() > self._oom_kills_before:
            return "its host ran out of memory"
        return self._killed_for

    def pids(self) -> list[int]:
        return self.process.pids() if self.process else []

    def counted_pids(self) -> list[int]:
        return [*self.pids(), *self.node.pids()]

    def start(self, job: JobRequest) -> None:
        """Starts the job once. It opens no shared file, which could hang and hold up a recall."""
        if self.process:
            return
        if not self.address:
            raise HostError("a job starts in the lease that has its loan's head, and this has not")
        environment = self._environment | job_startup.entry_variables(
            job.cwd, self._request.user_env
        )
        if self._spans:
            environment |= job_startup.spanning_variables(self._loan.gpus_by_host)
        self.process = KeptProcess(
            [*python_module(job_startup.__name__), *job.command],
            log=JobLog(job.log, self._host.logs.limits),
            cwd=Path("/"),
            env=environment,
            account=self._account,
            log_account=self._host.account,
            grace_s=1,
        )
        self._tie_to_loan(self.process)
        self.id, self._output = job.id, job.log
        self.process.set_priority(Priority.BACKGROUND)
        self._watch()

    def ask_to_stop(self) -> None:
        if not self.address or (self.process and self.exit_code is None):
            self.told_to_stop = True
            self._folder.create_stop_file()

    def kill(self, reason: str) -> None:
        """Kills the job. Ray's own processes stay: a lease that died would have it queued again."""
        if pids := [*self.pids(), *self.node.worker_pids()]:
            log.warning("killing the job of %s, as %s", self.node.log.stem, reason)
            self._killed_for = self._killed_for or reason
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def end(self) -> None:
        if self.process:
            self.process.stop()
        self.node.stop()
        self._host.memory_guard.forget(self)
        self._host.lease_logs.discard(self.node.log)
        self._ended.set()
        # A job may leave gigabytes of spilled objects, and a recall must not wait for those.
        threading.Thread(target=self._clear_up, daemon=True).start()

    def _make_environment(self) -> dict[str, str]:
        """The environment of the node, and so of its workers, and of the job."""
        request = self._request
        environment = {
            # A job that is killed cannot remove its temporary files, so they go with the lease.
            "TMPDIR": str(self._folder.temp),
            # torch would keep what it compiles among those, and compile again after each recall.
            "TORCHINDUCTOR_CACHE_DIR": f"{tempfile.gettempdir()}/torchinductor_uid_{self._uid}",
            **collectives.interface_variables(self._ip),
            # This has the agent's environment, in which a site may choose other values for those.
            **self._cluster.environment(),
            **(self._nccl.variables() if self._spans and not self._is_simulated else {}),
            **ray_nodes.visible_devices(request.gpus),
            _STOP_FILE_VARIABLE: str(self._folder.stop_file),
            **request.env,
        }
        if request.venv:
            environment |= job_startup.venv_variables(request.venv, environment["PATH"])
        if request.folder:
            environment |= job_startup.entry_variables(request.folder, request.user_env)
        return environment

    def _start_node(self, node_log: Log) -> ray_process.RayNode:
        host, request = self._host, self._request
        capacity, gpus = offers.Capacity.measure(self._folder.path), len(request.gpus)
        if self._spans and self._is_simulated:
            cpus = offers.cpus_across_simulated_hosts(self._loan.gpus_by_host, host.name)
        else:
            cpus = offers.cpus(capacity, request.share_of_host, gpus)
        home = ray_nodes.private_home(self._folder.path) if self.address else None
        collectives.allow_locked_memory()
        return host.start_node(
            self._folder.node,
            ray_nodes.training_flags(self._cluster, host.name, self._ip, cpus, gpus, home),
            self._environment,
            node_log,
            self._account,
            store=offers.object_store(capacity, request.share_of_host),
            # Ray starts its workers with the Python that started the node.
            python=request.venv and request.venv / "bin" / "python",
            # The whole cluster ends with the loan, so a recall need not wait for its good order.
            grace_s=0,
        )

    def _tie_to_loan(self, process: KeptProcess) -> None:
        if self._loan_watch:
            self._loan_watch.add(process.pid)

    def _watch(self) -> None:
        self._host.memory_guard.watch(self)
        threading.Thread(target=self._bound_logs, daemon=True).start()
        if self._spans and self._is_simulated:
            self.transport = "sockets"  # Gloo's, which stands in for NCCL.
        elif self._spans:
            threading.Thread(target=self._find_transport, daemon=True).start()

    def _bound_logs(self) -> None:
        while not self._ended.wait(_CHECK_LOGS_S):
            empty_large_logs(self._folder.node, self._host.logs.limits)

    def _find_transport(self) -> None:
        """Reads NCCL's logs until they tell. `status` must not, as their disk may hang."""
        while not self.transport and not self._ended.wait(_CHECK_TRANSPORT_S):
            self.transport = self._nccl.read(self._output)

    def _clear_up(self) -> None:
        if self._loan_watch:
            self._loan_watch.end()
        if self._port:
            self._port.close()
        self._folder.remove()
        collectives.remove_leaked_memory(self._uid, self._began_s)
        prune_logs(self._host.logs.path, in_use={*self._host.lease_logs})
