"""The rules of one host: a GPU is in at most one lease, and is never released while in one."""

import threading
from collections.abc import Callable
from typing import Protocol

from gputide.fabric.agent.messages import HostStatus, JobRequest, LeaseRequest, LeaseStatus
from gputide.fabric.errors import HostError
from gputide.fabric.hardware.base import Hardware


class Lease(Protocol):
    def status(self) -> LeaseStatus: ...

    def mark_warm(self) -> None: ...

    def start_job(self, job: JobRequest) -> None: ...

    def ask_job_to_stop(self) -> None: ...

    def end(self) -> None:
        """Returns once none of the lease's processes is left."""


class Agent:
    """Every method is safe to repeat, as the controller retries after any doubt."""

    def __init__(self, hardware: Hardware, launch: Callable[[str, LeaseRequest], Lease]) -> None:
        self._hardware = hardware
        self._launch = launch
        self._leases: dict[str, Lease] = {}
        self._changing = threading.RLock()

    def status(self) -> HostStatus:
        return HostStatus(gpus=self._hardware.visible_gpus(), readings=self._hardware.readings())

    def leases(self) -> list[LeaseStatus]:
        return [lease.status() for lease in list(self._leases.values())]

    def lease(self, name: str) -> Lease:
        if lease := self._leases.get(name):
            return lease
        raise HostError(f"there is no lease {name}")

    def start_lease(self, name: str, request: LeaseRequest) -> None:
        with self._changing:
            if name in self._leases:
                status = self._leases[name].status()
                as_asked = (status.purpose, status.gpus) == (request.purpose, request.gpus)
                if as_asked and status.state != "dead":
                    return
                self.end_lease(name)
            for gpu in request.gpus:
                self._refuse_if_leased(gpu)
                self._hardware.claim(gpu)
            self._leases[name] = self._launch(name, request)

    def start_job(self, name: str, job: JobRequest) -> None:
        # A job that started while its lease was ending would keep GPUs that count as free.
        with self._changing:
            self.lease(name).start_job(job)

    def end_lease(self, name: str) -> None:
        with self._changing:
            if name in self._leases:
                self._leases[name].end()
                del self._leases[name]

    def release(self, gpu: str) -> None:
        """Lets go of a GPU, so that the chassis may detach it."""
        with self._changing:
            self._refuse_if_leased(gpu)
            self._hardware.release(gpu)

    def _refuse_if_leased(self, gpu: str) -> None:
        for lease in self.leases():
            if gpu in lease.gpus:
                raise HostError(f"{gpu} is in lease {lease.name}; end that lease first")
