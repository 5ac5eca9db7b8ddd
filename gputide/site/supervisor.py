"""Starts a site's parts in order, watches them, and ends them all."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import httpx

from gputide.controller.database import open_database
from gputide.controller.status import Process
from gputide.errors import GputideError
from gputide.fabric import ray_nodes
from gputide.fabric.processes.kept import KeptProcess, python_module
from gputide.models.errors import BadDataError, StoreUnavailableError
from gputide.models.events.loss import loss_notice
from gputide.models.events.store import EventStore, open_store
from gputide.models.registry import Registry
from gputide.serving.api.access import Keys
from gputide.site.layout import Layout, SiteOptions, lay_out
from gputide.site.record import SiteRecord, write_record
from gputide.traces import read_trace

_START_TIMEOUT_S = 300
# A part that dies sooner than this after its start is broken, and would only die again.
_RESTART_AFTER_S = 10


@dataclass
class _Part:
    role: str
    host: str | None
    start: Callable[[], KeptProcess]
    # The others hold state that a new process would not have.
    restartable: bool
    process: KeptProcess = field(init=False)
    started_at: float = 0
    quick_deaths: int = 0

    def launch(self) -> None:
        self.process, self.started_at = self.start(), time.monotonic()


class Site:
    def __init__(self, layout: Layout, say: Callable[[str], None]) -> None:
        self.plan = layout.plan
        self._layout = layout
        self._say = say
        self._parts: list[_Part] = []
        self._chores: list[KeptProcess] = []

    def start(self) -> None:
        """Returns once the gateway answers. Rankers join one by one after that."""
        plan, state = self.plan, self.plan.state
        has_model = self._check_stored_state()
        self._say("Starting Ray and the simulated chassis")
        head = self._add("ray_head", self._start_head)
        self._add("simulator", lambda: self._spawn("simulator", urls=[plan.chassis_url]))
        if not has_model:
            self._say("Training a first model")
            self._chores.append(self._spawn("first_model"))
        assert isinstance(head, ray_nodes.RayNode)
        self._wait_until("Ray to start", lambda: head.joined)

        self._say("Starting the agents, Ray Serve and the gateway")
        self._chores.append(self._spawn("deploy", env=plan.cluster.environment()))
        for host in plan.hosts:
            urls = [host.agent_url, *filter(None, [host.gateway_url])]
            start = functools.partial(self._spawn, "agent", host=host.name, urls=urls)
            self._add("agent", start, host=host.name, restartable=True)
        self._wait_until("Ray Serve to start", lambda: all(c.exit_code == 0 for c in self._chores))

        start = functools.partial(self._spawn, "controller", urls=[plan.admin_url])
        self._add("controller", start, restartable=True)
        token = state.admin_token.read_text().strip()
        self._wait_until("the controller", lambda: _ok(f"{plan.admin_url}/api/v1/status", token))
        self._write_record()
        self._wait_until(
            "the gateway", lambda: all(_ok(f"{url}/readyz") for url in plan.gateway_urls)
        )

    def check(self) -> None:
        """Starts a dead controller or agent again. Any other death ends the site."""
        for chore in self._chores:
            if chore.exit_code:
                raise _failure("a step of the start failed", chore)
        for part in self._parts:
            if (code := part.process.exit_code) is None:
                continue
            name = f"the {part.role.replace('_', ' ')}" + (f" on {part.host}" if part.host else "")
            died_quickly = time.monotonic() - part.started_at < _RESTART_AFTER_S
            part.quick_deaths = part.quick_deaths + 1 if died_quickly else 0
            if not part.restartable or part.quick_deaths == 3:
                raise _failure(f"{name} exited with code {code}", part.process)
            self._say(f"Restarting {name}, which exited with code {code}; see {part.process.log}")
            part.process.stop()
            part.launch()
            if self.plan.state.site_record.exists():
                self._write_record()

    def stop(self) -> None:
        self.plan.state.site_record.unlink(missing_ok=True)
        processes = [*(part.process for part in reversed(self._parts)), *self._chores]
        for process in processes:
            process.begin_stop()
        for process in processes:
            process.stop()

    def _check_stored_state(self) -> bool:
        """Refuses what the parts could not open, while that can still be a plain error."""
        state, config = self.plan.state, self.plan.config
        if seed := config.policy.forecast_seed:
            read_trace(seed, config.schedule.timezone)
        open_database(state.journal).close()
        with open_store(state.events, config.store.url) as store:
            for warning in _mend_store(store, self._say):
                self._say(f"Warning: {warning}")
        registry = Registry(state.models)
        live, servable = registry.live_version(), registry.servable_version()
        if live and not servable:
            registry.read_files(live)  # Raises, and says what is damaged.
        if live != servable:
            self._say(f"Warning: model {live} is damaged, so {servable} is served")
        return servable is not None

    def _add(
        self,
        role: str,
        start: Callable[[], KeptProcess],
        *,
        host: str | None = None,
        restartable: bool = False,
    ) -> KeptProcess:
        part = _Part(role, host, start, restartable)
        part.launch()
        self._parts.append(part)
        return part.process

    def _start_head(self) -> ray_nodes.RayNode:
        cluster = self.plan.cluster
        return ray_nodes.RayNode(
            ray_nodes.head_flags(cluster, urlsplit(self.plan.dashboard_url).port or 0),
            ray_nodes.head_environment(cluster),
            folder=cluster.scratch / "head",
            log=self.plan.state.logs / "ray-head.log",
        )

    def _spawn(
        self,
        part: str,
        *,
        host: str | None = None,
        urls: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> KeptProcess:
        state = self.plan.state
        descriptors = [self._layout.listeners[url].fileno() for url in urls]
        flags = [f"--listener={descriptor}" for descriptor in descriptors]
        flags += [f"--host={host}"] if host else []
        return KeptProcess(
            python_module("gputide.site.part", part, str(state.root), *flags),
            log=state.logs / f"{'-'.join(filter(None, [part, host]))}.log",
            cwd=state.root,
            env=env,
            pass_fds=[self._layout.lock, *descriptors],
        )

    def _wait_until(self, what: str, done: Callable[[], bool]) -> None:
        give_up_at = time.monotonic() + _START_TIMEOUT_S
        while not done():
            self.check()
            if time.monotonic() > give_up_at:
                raise GputideError(
                    f"waited {_START_TIMEOUT_S} s for {what}; see the logs in "
                    f"{self.plan.state.logs}"
                )
            time.sleep(0.2)

    def _write_record(self) -> None:
        processes = [Process(role=p.role, pid=p.process.pid, host=p.host) for p in self._parts]
        processes.append(Process(role="supervisor", pid=os.getpid()))
        record = SiteRecord(admin_url=self.plan.admin_url, processes=processes)
        write_record(self.plan.state, record)


@contextlib.contextmanager
def laid_out_site(options: SiteOptions, say: Callable[[str], None]) -> Iterator[Site]:
    """A site that owns its folder and ports, ready to `start`. Leaving the block stops it."""
    Keys.load(options.config.api, controller="")  # A bad key file is refused before any change.
    with lay_out(options) as layout:
        site = Site(layout, say)
        try:
            yield site
        finally:
            site.stop()


def _mend_store(store: EventStore, say: Callable[[str], None]) -> list[str]:
    """Returns its warnings. A store that is down does not keep the site from starting."""
    try:
        warnings = [loss_notice(store.lost_at()), store.durability_warning()]
        if store.lacks_imports():
            say("Restoring the imported histories from Parquet")
            store.restore_imports()
    except BadDataError:
        raise
    except StoreUnavailableError as error:
        return [f"{error} Until it is back, lists ignore stored histories and the catalogue."]
    return [warning for warning in warnings if warning]


def _ok(url: str, token: str | None = None) -> bool:
    headers = {"authorization": f"Bearer {token}"} if token else {}
    try:
        return httpx.get(url, headers=headers, timeout=2, trust_env=False).is_success
    except httpx.HTTPError:
        return False


def _failure(what: str, process: KeptProcess) -> GputideError:
    lines = process.log.read_text(errors="replace").strip().splitlines()
    return GputideError(f"{what}: {lines[-1] if lines else 'no output'} (see {process.log})")
