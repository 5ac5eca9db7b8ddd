"""Which model is live, which were before it, and the reason for each change."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal, Self

Action = Literal["promoted", "rejected", "rolled_back"]


@dataclass(frozen=True)
class Promotion:
    """After a rollback, `version` is the model that became live."""

    time: datetime
    version: str
    action: Action
    reason: str


@dataclass(frozen=True)
class Succession:
    """One record, so that the live version never changes without its reason.

    `earlier` holds the versions that a rollback may return to, oldest first.
    """

    version: str | None = None
    earlier: tuple[str, ...] = ()
    promotions: tuple[Promotion, ...] = ()

    def newest_first(self) -> tuple[str, ...]:
        """The live version, then those that may stand in for it."""
        return (self.version, *reversed(self.earlier)) if self.version else ()

    def noting(self, version: str, action: Action, reason: str) -> Self:
        entry = Promotion(datetime.now(UTC), version, action, reason)
        return replace(self, promotions=(*self.promotions, entry))
