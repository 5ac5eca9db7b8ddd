"""Checks an operator's request against the site, and makes it an override."""

from gputide.api.overrides import (
    DEFAULT_LENGTH,
    DEFAULT_SALE_FACTOR,
    HOST_CORDON_LENGTH,
    Override,
    OverrideEnding,
    OverrideRequest,
)
from gputide.base.errors import GputideError, UsageError
from gputide.config.periods import read_period
from gputide.controller.devices.mover import Mover
from gputide.controller.loop import Controller


class OverrideService:
    """Adds and ends overrides. Each change takes effect at once, by a reconcile."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._overrides = controller.overrides
        self._schedule = controller.config.schedule
        self._hosts = list(controller.ports.devices)

    def add(self, request: OverrideRequest) -> Override:
        if request.starts and request.kind in ("recall", "move"):
            raise UsageError(
                f"a {request.kind} takes effect at once; for a later time, use a freeze"
            )
        of_host = request.kind == "cordon" and request.gpu is None and request.host is not None
        starts, expires = read_period(
            starts=request.starts,
            until=request.until,
            lasts=request.lasts,
            default=HOST_CORDON_LENGTH if of_host else DEFAULT_LENGTH,
            zone=request.zone or self._schedule.zone,
            now=self._overrides.now(),
        )
        override = Override(
            kind=request.kind,
            owner=request.owner,
            reason=request.reason,
            starts=starts,
            expires=expires,
        )
        if request.kind == "sale":
            override.rps = self._sale_rps(request)
        elif of_host:
            override.host = self._host(request.host)
        elif request.kind == "cordon":
            override.gpu = self._mover(request.gpu).gpu.id
        taken = (
            self._move(request, override)
            if request.kind == "move"
            else self._overrides.add(override)
        )
        self._controller.reconcile()
        return taken

    def end_overrides(self, asked: OverrideEnding) -> list[Override]:
        ended = self._end(asked)
        self._controller.reconcile()
        return ended

    def _end(self, asked: OverrideEnding) -> list[Override]:
        overrides, gpu = self._overrides, asked.gpu and self._mover(asked.gpu).gpu.id
        host = None if asked.host is None else self._host(asked.host)
        wide = asked.all or asked.id is not None or asked.ids is not None
        found = overrides.standing(*asked.kinds) if wide else overrides.in_force(*asked.kinds)
        found = [each for each in found if asked.id in (None, each.id) and gpu in (None, each.gpu)]
        found = [each for each in found if host in (None, each.host)]
        found = [each for each in found if asked.ids is None or each.id in asked.ids]
        if asked.id is not None and not found:
            kinds = " or ".join(asked.kinds)
            raise UsageError(f"there is no {kinds} {asked.id}; `gputide status` lists overrides")
        for override in found:
            overrides.end(override, "ended", f"was ended by {asked.owner}")
        return found

    def _move(self, request: OverrideRequest, override: Override) -> Override:
        mover = self._mover(request.gpu)
        override.gpu, override.host = mover.gpu.id, self._checked_host(request, mover)
        if override.host == mover.gpu.home and mover.goal == "serving":
            override.expires = override.starts  # Nothing need keep it at home.
        self._end(OverrideEnding(kinds=["move"], gpu=mover.gpu.id, owner=request.owner))
        taken = self._overrides.add(override)
        mover.serve_on(override.host)
        return taken

    def _sale_rps(self, request: OverrideRequest) -> float:
        if request.rps and request.factor:
            raise UsageError("give --rps or --factor, not both")
        if request.rps:
            return request.rps
        lender = self._controller.lender
        if usual_rps := max(lender.forecaster.season.peak_rps, lender.traffic.calm_peak_rps):
            return round((request.factor or DEFAULT_SALE_FACTOR) * usual_rps, 1)
        raise UsageError("this site has seen no traffic to multiply; give the sale's peak as --rps")

    def _mover(self, name: str | None) -> Mover:
        movers = self._controller.movers
        if found := [mover for mover in movers if name in (mover.gpu.id, mover.gpu.uuid)]:
            return found[0]
        known = ", ".join(sorted(mover.gpu.id for mover in movers)) or "none"
        raise UsageError(f"there is no GPU {name!r}; this site has {known}")

    def _host(self, name: str | None) -> str:
        if name is None or name not in self._hosts:
            raise UsageError(f"there is no host {name!r}; this site has {', '.join(self._hosts)}")
        return name

    def _checked_host(self, request: OverrideRequest, mover: Mover) -> str:
        host = self._host(request.host)
        if not self._controller.pool.training_host and request.host != mover.gpu.home:
            raise UsageError(
                f"this site has no chassis, so {mover.gpu.id} stays in {mover.gpu.home}"
            )
        if self._controller.in_shadow and request.host != mover.gpu.home:
            raise GputideError("in shadow mode no GPU leaves its host; end it first")
        stays = request.force or request.host == mover.serving_host
        if not stays and (why := self._controller.why_needed(mover)):
            raise GputideError(f"serving needs {mover.gpu.id} now: {why}; wait, or add --force")
        return host
