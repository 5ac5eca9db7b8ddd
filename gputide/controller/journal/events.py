"""The events that the journal stores. Code reads their fields; `str` gives the words for people.

Stored journals hold these fields, so a new field needs a default, and none may be renamed.
"""

from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from gputide.base.wording import count, processors

Stop = Literal["saved", "killed", "unseen"]
"""How an attempt stopped: after saving, with no chance to save, or while no controller ran."""


class Heading(NamedTuple):
    """What the history and the metrics file an event under."""

    action: str
    code: str
    job_id: str | None = None


class Decided(BaseModel, frozen=True):
    """The policy's decision, with its own explanation."""

    type: Literal["decided"] = "decided"
    action: str
    code: str
    reason: str
    job_id: str | None = None
    # Tells apart two holds with one code, such as those for two cordons.
    cause: str = ""
    # The GPUs that it is about. 0.3.0, which had one loan at a time, did not name them.
    gpu_ids: tuple[str, ...] = ()
    # While some jobs have loans: the code of what keeps the next job waiting.
    refusal: str = ""

    @property
    def heading(self) -> Heading:
        return Heading(self.action, self.code, self.job_id)

    def __str__(self) -> str:
        return self.reason


class GpuArrived(BaseModel, frozen=True):
    type: Literal["gpu_arrived"] = "gpu_arrived"
    gpu: str
    purpose: Literal["serving", "training"]
    host: str

    @property
    def heading(self) -> Heading:
        return Heading("move", self.purpose)

    def __str__(self) -> str:
        does = "serves" if self.purpose == "serving" else "is ready to train"
        return f"{self.gpu} {does} on {self.host}"


class GpuQuarantined(BaseModel, frozen=True):
    type: Literal["gpu_quarantined"] = "gpu_quarantined"
    gpu: str
    code: Literal["move_failed", "moved_by_hand"]
    # What follows the GPU's name: the consequence, the cause and the way back.
    explanation: str

    @property
    def heading(self) -> Heading:
        return Heading("quarantine", self.code)

    def __str__(self) -> str:
        return f"{self.gpu} {self.explanation}"


class RecallTimed(BaseModel, frozen=True):
    """A recall has passed its deadline, or has ended with each GPU serving or in quarantine."""

    type: Literal["recall_timed"] = "recall_timed"
    ended: bool
    serving: int
    gpus: int
    took_s: float
    deadline_s: float
    phases_s: dict[str, float] = {}
    gpu_ids: tuple[str, ...] = ()

    @property
    def heading(self) -> Heading:
        return Heading("move", "recall_done" if self.ended else "recall_overdue")

    def __str__(self) -> str:
        phases = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in self.phases_s.items())
        return (
            f"{self.serving} of {count(self.gpus, 'GPU')} serving {self.took_s:.0f} s after the "
            f"recall; the deadline is {self.deadline_s:g} s{f' ({phases})' if phases else ''}"
        )


class JobStarted(BaseModel, frozen=True):
    type: Literal["job_started"] = "job_started"
    job_id: str
    # 0.3.0's loans had no ids.
    loan_id: str | None = None
    gpus: int
    # Its diagnosis keeps it from having more GPUs.
    capped: bool = False

    @property
    def heading(self) -> Heading:
        return Heading("job", "running", self.job_id)

    @property
    def reason(self) -> str:
        return f"started on {processors(self.gpus)}" + ", as more would sit idle" * self.capped

    def __str__(self) -> str:
        return f"{self.job_id} {self.reason}"


class JobRequeued(BaseModel, frozen=True):
    type: Literal["job_requeued"] = "job_requeued"
    job_id: str
    stop: Stop
    why: str

    @property
    def heading(self) -> Heading:
        return Heading("job", "queued", self.job_id)

    @property
    def reason(self) -> str:
        return f"queued again: {self.why}"

    def __str__(self) -> str:
        return f"{self.job_id} {self.reason}"


class WorkLost(BaseModel, frozen=True):
    """What a killed attempt had not saved."""

    type: Literal["work_lost"] = "work_lost"
    job_id: str
    seconds: float
    # None unless the job records its steps.
    steps: int | None

    @property
    def heading(self) -> Heading:
        return Heading("job", "lost", self.job_id)

    @property
    def reason(self) -> str:
        steps = "" if self.steps is None else f"about {count(self.steps, 'step')} and "
        return f"it lost {steps}{self.seconds:.0f} s of work since it last saved"

    def __str__(self) -> str:
        return f"{self.job_id}: {self.reason}"


class Notice(BaseModel, frozen=True):
    """Any other event. Code needs only its heading, so the rest is text."""

    type: Literal["notice"] = "notice"
    action: Literal["host", "job", "journal", "model", "move", "override", "quarantine", "start"]
    code: str
    text: str
    job_id: str | None = None
    gpu: str | None = None

    @property
    def heading(self) -> Heading:
        return Heading(self.action, self.code, self.job_id)

    def __str__(self) -> str:
        return self.text


Event = Annotated[
    Decided
    | GpuArrived
    | GpuQuarantined
    | RecallTimed
    | JobStarted
    | JobRequeued
    | WorkLost
    | Notice,
    Field(discriminator="type"),
]
