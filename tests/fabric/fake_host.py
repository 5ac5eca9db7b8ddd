"""What an agent needs beneath it, with no processes and no network."""

from types import SimpleNamespace

from gputide.base.errors import HostError
from gputide.fabric.agent.messages import LeaseStatus
from gputide.fabric.errors import HeldError
from gputide.fabric.staging.copier import Copier
from gputide.fabric.telemetry.disks import DiskSpeed
from gputide.fabric.telemetry.processes import JobReading


class ChassisHardware:
    """Holds GPUs in a SimulatedChassis, which so judges every detach."""

    def __init__(self, chassis, host):
        self.stuck = False
        self.telemetry = []
        self.fallen_off = set()
        # Leases that have opened GPUs which are not theirs.
        self.bystanders = []
        self._chassis = chassis
        self._host = host

    def visible_gpus(self):
        return [
            gpu.uuid for gpu in self._chassis.gpus_on(self._host) if gpu.uuid not in self.fallen_off
        ]

    def admit(self, uuid):
        if uuid not in self.visible_gpus():
            raise HostError(f"{self._host} does not see {uuid}")

    def claim(self, uuid):
        self._chassis.hold(uuid, self._host)

    def release(self, uuid):
        if holders := [lease for lease in self.bystanders if lease.state != "dead"]:
            raise HeldError(f"{uuid} is held", [pid for lease in holders for pid in lease.pids()])
        if self.stuck:
            raise HostError(f"process 4242 still has {uuid}")
        self._chassis.release(uuid, self._host)

    def readings(self):
        return self.telemetry


class FakeLease:
    """Its job runs until a test sets `exit_code`, or exits with 1 when told to if it `obeys`."""

    def __init__(self, name, request):
        self.name = name
        self.request = request
        self.state = "ready"
        self.warm = False
        self.job = None
        self.exit_code = None
        self.obeys = True
        self.told_to_stop = False
        self.refusals_to_end = 0
        self.transport = self.killed_for = None

    def status(self):
        return LeaseStatus(
            name=self.name,
            purpose=self.request.purpose,
            gpus=self.request.gpus,
            state=self.state,
            pid=1,
            address=f"{self.name}:{id(self)}" if self.request.cluster else None,
            transport=self.transport,
            job_id=self.job and self.job.id,
            job_exit_code=self.exit_code,
            job_told_to_stop=self.told_to_stop,
            job_killed_for=self.killed_for,
        )

    def pids(self):
        return [id(self)]

    def working_pids(self):
        return self.pids()

    def usage(self):
        return JobReading(cores_used=1.5)

    def mark_warm(self):
        self.warm = True

    def start_job(self, job):
        self.job = self.job or job

    def ask_job_to_stop(self):
        self.told_to_stop = self.told_to_stop or bool(self.job and self.exit_code is None)
        if self.told_to_stop and self.obeys:
            self.exit_code = 1

    def end(self):
        if self.refusals_to_end:
            self.refusals_to_end -= 1
            raise HostError("a process survives SIGKILL")
        self.state = "dead"


class Disks:
    """Runs the real copier in line. A folder's name gives its speed, as in `disk-500`."""

    def __init__(self):
        self.measured = []
        self.room = {}
        self.paused = False

    def start(self, order):
        def report():
            return None if self.paused else Copier(self._measure, self._free).carry_out(order)

        if not order.wanted:
            report()
        return SimpleNamespace(report=report, stop=lambda: None)

    def _measure(self, folder, seconds):
        self.measured.append(folder.parent.name)
        return DiskSpeed(float(folder.parent.name.partition("-")[2]))

    def _free(self, copy):
        used = sum(path.stat().st_size for path in copy.parent.glob("job-*/*"))
        return max(0, self.room.get(copy.parents[1].name, 10**9) - used)
