"""The registry as an operator sees it: each model, why it is live or not, and what it gained."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from gputide.errors import GputideError, UsageError
from gputide.models.errors import ModelsError
from gputide.models.events.store import open_store
from gputide.models.model_info import HeldOutScores
from gputide.models.registry import Promotion, Registry
from gputide.serving.attribution import Gain, gains_by_version
from gputide.state import StateFolder


class ModelEntry(BaseModel):
    version: str
    live: bool
    # Why it was last promoted or rejected.
    reason: str | None
    gains: list[Gain]
    # If its record is damaged, this says how, and the fields below are unknown.
    problem: str | None = None
    created: datetime | None = None
    synthetic: bool | None = None
    events: int | None = None
    items: int | None = None
    held_out: HeldOutScores | None = None


class ModelList(BaseModel):
    live: str | None
    models: list[ModelEntry]
    promotions: list[Promotion]
    # Why no gains are shown, if the store could not be read.
    gains_problem: str | None = None


class ModelChange(BaseModel):
    version: str
    previous: str | None
    reason: str


class ModelDesk:
    def __init__(self, state: StateFolder) -> None:
        self._state = state
        self._registry = Registry(state.models)

    def models(self) -> ModelList:
        live, promotions = self._registry.live_version(), self._registry.promotions()
        reasons = {promotion.version: promotion.reason for promotion in promotions}
        try:
            gains, gains_problem = self._gains(), None
        except ModelsError as error:
            gains, gains_problem = {}, str(error)
        models = [
            ModelEntry(
                version=version,
                live=version == live,
                reason=reasons.get(version),
                gains=gains.get(version, []),
                **self._facts(version),
            )
            for version in self._registry.versions()
        ]
        return ModelList(
            live=live, models=models, promotions=promotions, gains_problem=gains_problem
        )

    def promote(self, version: str, reason: str) -> ModelChange:
        if version not in (versions := self._registry.versions()):
            raise UsageError(
                f"there is no model {version!r}; the registry holds {', '.join(versions) or 'none'}"
            )
        try:
            previous = self._registry.live_version()
        except ModelsError:  # Promoting is the way out of a damaged record.
            previous = None
        self._registry.promote(version, reason)
        return ModelChange(version=version, previous=previous, reason=reason)

    def rollback(self) -> ModelChange:
        if not (previous := self._registry.live_version()):
            raise GputideError("no model is live, so there is nothing to roll back")
        version = self._registry.rollback()
        reason = self._registry.promotions()[-1].reason
        return ModelChange(version=version, previous=previous, reason=reason)

    def _facts(self, version: str) -> dict[str, Any]:
        try:
            info = self._registry.info(version)
        except ModelsError as error:
            return {"problem": str(error)}
        shown = ("created", "synthetic", "events", "items", "held_out")
        return {name: getattr(info, name) for name in shown}

    def _gains(self) -> dict[str, list[Gain]]:
        if not self._state.events.exists():
            return {}
        with open_store(self._state.events) as store:
            return gains_by_version(store.attributed_events())
