"""The rules of one host: a GPU is in at most one lease, and is never released while in one."""

import contextlib
import logging
import threading
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Protocol

from gputide.base.errors import HostError
from gputide.fabric.agent.messages import JobRequest, LeaseRequest, LeaseStatus, Purpose
from gputide.fabric.errors import HeldByJobsError, HeldError
from gputide.fabric.telemetry.processes import JobReading
from gputide.fabric.telemetry.readings import GpuReading
from gputide.fabric.telemetry.work import Workloads

log = logging.getLogger(__name__)

_IDENTITY = ("purpose", "gpus", "cluster")


class Hardware(Protocol):
    """One host's GPUs, named by UUID. Calls block, and every failure is a HostError."""

    def visible_gpus(self) -> list[str]:
        """The GPUs that this host sees now."""

    def admit(self, uuid: str) -> None:
        """Call once the chassis has attached the GPU. Returns when it is fit for a lease.

        Also takes back a GPU that was released but never detached. Safe to repeat, and quick if
        there is nothing to do. It fails within 50 s.
        """

    def claim(self, uuid: str) -> None:
        """Call before a lease starts on the GPU. Fails if the host does not see it."""

    def release(self, uuid: str) -> None:
        """Call after the GPU's lease has ended, and detach only if this returns.

        Raises HeldError if a process still has the GPU. Safe to repeat, also when the GPU is
        already gone. It fails within 50 s.
        """

    def readings(self) -> list[GpuReading]:
        """Telemetry for each GPU that has any."""


class Lease(Protocol):
    """What the agent needs of a lease. `lease.RayLease` is the real one."""

    def status(self) -> LeaseStatus: ...

    def pids(self) -> Collection[int]: ...

    def working_pids(self) -> Collection[int]:
        """The lease's processes, without those that Ray runs for itself."""

    def usage(self) -> JobReading: ...

    def mark_warm(self) -> None: ...

    def start_job(self, job: JobRequest) -> None: ...

    def ask_job_to_stop(self) -> None: ...

    def end(self) -> None:
        """Returns once none of the lease's processes is left."""


class Agent:
    """One host's leases and GPUs. Every method is safe to repeat, as the controller retries."""

    def __init__(
        self,
        hardware: Hardware,
        launch: Callable[[str, LeaseRequest], Lease],
        no_ray_starts: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext,
    ) -> None:
        """Hot-plug runs within `no_ray_starts`, as `ray start` opens every GPU of the host."""
        self.hardware = hardware
        self._launch = launch
        self._no_ray_starts = no_ray_starts
        self._leases: dict[str, Lease] = {}
        # What each was started with.
        self._requests: dict[str, LeaseRequest] = {}
        self._changing = threading.RLock()

    def leases(self) -> list[LeaseStatus]:
        return [lease.status() for lease in list(self._leases.values())]

    def workloads(self) -> Workloads:
        leases = list(self._leases.values())
        return {tuple(lease.status().gpus): lease.working_pids() for lease in leases}

    def lease(self, name: str) -> Lease:
        if lease := self._leases.get(name):
            return lease
        raise HostError(f"there is no lease {name}")

    def start_lease(self, name: str, request: LeaseRequest) -> None:
        with self._changing:
            if name in self._leases:
                old = self._requests[name]
                # A job's next loan has the same name and perhaps the same GPUs, but a new cluster.
                as_asked = all(getattr(old, each) == getattr(request, each) for each in _IDENTITY)
                if as_asked and self._leases[name].status().state != "dead":
                    return
                self.end_lease(name)
            for gpu in request.gpus:
                self._refuse_if_leased(gpu)
                self.hardware.claim(gpu)
            if request.purpose == "training" and request.gpus:
                share = len(request.gpus) / len({*self.hardware.visible_gpus(), *request.gpus})
                request = request.model_copy(update={"share_of_host": share})
            try:
                self._leases[name] = self._launch(name, request)
                self._requests[name] = request
            except OSError as error:
                raise HostError(f"cannot start lease {name}: {error}") from error

    def start_job(self, name: str, job: JobRequest) -> None:
        # A job that started while its lease was ending would keep GPUs that count as free.
        with self._changing:
            self.lease(name).start_job(job)

    def end_lease(self, name: str) -> None:
        with self._changing:
            if name in self._leases:
                self._leases[name].end()
                del self._leases[name], self._requests[name]

    def end_leases(self, purpose: Purpose | None = None) -> None:
        """Ends the leases with this purpose, by default all."""
        with self._changing:
            for name, request in list(self._requests.items()):
                if purpose in (None, request.purpose):
                    self.end_lease(name)

    def admit(self, gpu: str) -> None:
        """Makes a GPU that the chassis has attached fit for a lease."""
        is_there = gpu in self.hardware.visible_gpus()
        with self._changing, contextlib.nullcontext() if is_there else self._no_ray_starts():
            self.hardware.admit(gpu)

    def release(self, gpu: str) -> None:
        """Lets go of a GPU, so that the chassis may detach it."""
        if gpu not in self.hardware.visible_gpus():
            # No lease can start on it, so the check before a detach need not wait for a turn.
            self._refuse_if_leased(gpu)
            self.hardware.release(gpu)
            return
        with self._changing, self._no_ray_starts():
            self._refuse_if_leased(gpu)
            try:
                self.hardware.release(gpu)
            except HeldError as held:
                self._end_bystanders(gpu, held)
                self.hardware.release(gpu)

    def _end_bystanders(self, gpu: str, held: HeldError) -> None:
        """Ends the serving leases that have the GPU open, or raises if anything else holds it.

        CUDA may open GPUs that its process cannot use. The controller restarts such a lease.
        A job has work to save, so it is for the controller to stop it.
        """
        holding = {name: held.pids & {*lease.pids()} for name, lease in self._leases.items()}
        if not held.pids or held.pids.difference(*holding.values()):
            raise held
        names = [name for name, pids in holding.items() if pids]
        if jobs := [name for name in names if self._requests[name].purpose == "training"]:
            raise HeldByJobsError(f"{gpu} is open in {', '.join(jobs)}", jobs)
        for name in names:
            log.warning("ending lease %s, which has %s open", name, gpu)
            self.end_lease(name)

    def _refuse_if_leased(self, gpu: str) -> None:
        for lease in self.leases():
            if gpu in lease.gpus:
                raise HostError(f"{gpu} is in lease {lease.name}; end that lease first")
