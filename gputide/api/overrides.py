"""An operator's requests as the admin API takes them, and the overrides that they become."""

from datetime import datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, field_validator

from gputide.config.policy import known_zone

DEFAULT_LENGTH = timedelta(days=1)
# A repair often waits for parts, and a cordon that lapsed meanwhile would send the host jobs.
HOST_CORDON_LENGTH = timedelta(days=30)
DEFAULT_SALE_FACTOR = 3

Kind = Literal["recall", "freeze", "sale", "shadow", "cordon", "move"]


class OverrideRequest(BaseModel, extra="forbid", allow_inf_nan=False):
    kind: Kind
    owner: str = Field("an operator", min_length=1, max_length=200)
    reason: str = Field("no reason given", min_length=1, max_length=1000)
    # Times and lengths as people write them, such as 18:00 or 2h.
    starts: str | None = Field(None, max_length=100)
    until: str | None = Field(None, max_length=100)
    lasts: str | None = Field(None, max_length=100)
    timezone: str | None = None
    gpu: str | None = Field(None, max_length=200)
    host: str | None = Field(None, max_length=200)
    # Move a GPU even though serving needs it now.
    force: bool = False
    # A sale's peak: in requests a second, or as a multiple of the usual peak.
    rps: float | None = Field(None, gt=0)
    factor: float | None = Field(None, ge=1, le=1000)

    _known_zone = field_validator("timezone")(known_zone)

    @property
    def zone(self) -> ZoneInfo | None:
        return ZoneInfo(self.timezone) if self.timezone else None


class OverrideEnding(BaseModel, extra="forbid"):
    """Ends the overrides of these kinds that are in force, or only those named by id."""

    kinds: list[Kind] = Field(min_length=1)
    id: int | None = None
    # The overrides that the caller has shown to its user. One that has ended since is skipped.
    ids: list[int] | None = None
    gpu: str | None = Field(None, max_length=200)
    host: str | None = Field(None, max_length=200)
    # Also end the overrides that have not begun yet.
    all: bool = False
    owner: str = Field("an operator", min_length=1, max_length=200)


class Override(BaseModel):
    id: int = 0
    kind: Kind
    owner: str
    reason: str
    starts: datetime
    expires: datetime
    # A GPU's id, for `cordon` and `move`; the host of a `move`, or of a `cordon` of no GPU;
    # the peak of a `sale`.
    gpu: str | None = None
    host: str | None = None
    rps: float | None = None

    @property
    def label(self) -> str:
        of_gpu = f" of {self.gpu}" if self.gpu else ""
        to_host = f" {'to' if self.gpu else 'of'} {self.host}" if self.host else ""
        return f"{self.owner}'s {self.kind}{of_gpu}{to_host} ({self.reason})"
