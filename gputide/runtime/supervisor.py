"""Starts this machine's share of a site in order, watches it, and ends it all."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

import httpx

from gputide.api.site_record import SiteRecord, write_record
from gputide.api.status import Process
from gputide.base.errors import GputideError
from gputide.base.logs.writer import BackgroundLog
from gputide.base.processes.kept import KeptProcess, python_module
from gputide.config.credentials import check_certificate, read_token, trusting
from gputide.config.plan import Roles
from gputide.config.schema import Config
from gputide.config.state import StateFolder
from gputide.fabric.ray_nodes import visible_devices
from gputide.runtime.layout import (
    Layout,
    SiteOptions,
    lay_out_configured,
    lay_out_machine,
    lay_out_simulated,
)
from gputide.runtime.processes import RAY_FAILED_EXIT, Part, failure, part_log
from gputide.runtime.stored_state import check_stored_state
from gputide.serving.api.access import Keys, metrics_keys
from gputide.serving.triton.installation import check_triton

_START_TIMEOUT_S = 300
_RAY_RESTARTS = 4


class Supervisor:
    """Runs the parts of a site that belong on this machine, each in a process of its own."""

    def __init__(self, layout: Layout, say: Callable[[str], None]) -> None:
        self.plan = layout.plan
        self._layout = layout
        self._tell = say
        self.log = BackgroundLog(part_log(self.plan, "supervisor"))
        self._parts: list[Part] = []
        self._first_model: KeptProcess | None = None
        self._started = False
        self._warned: set[str] = set()
        self._record_is_stale = False
        self._verify = trusting(self.plan.config.tls.ca_file)

    def start(self) -> None:
        """Starts the parts, and returns once they answer. Rankers join one by one after that."""
        plan, roles = self.plan, self.plan.roles
        has_model = not roles.controller or check_stored_state(plan.state, plan.config, self._say)
        if roles.head:
            self._say(
                "Starting Ray and the simulated chassis" if roles.simulator else "Starting Ray"
            )
            self._add("ray_head")
        if roles.simulator:
            self._add("simulator", urls=[plan.chassis_url])
        if not has_model:
            self._say("Training a first model")
            self._first_model = self._spawn("first_model")
        if roles.head and roles.agents:
            # An agent that found no Ray would start a stand-in gateway, only to stop it again.
            self._wait_until("Ray to start", plan.cluster.head_is_up)
            self._say("Starting the agents, Ray Serve and the gateway")
        for host in map(plan.host, roles.agents):
            self._add("agent", host.name, [host.agent_url, *filter(None, [host.gateway_url])])
        if roles.head and (plan.is_whole or not roles.controller):
            self._wait_until("Ray Serve to start", plan.deployed_marker.exists)
        if roles.controller:
            self._start_controller()
        if plan.is_whole:
            urls = [f"{url}/readyz" for url in plan.gateway_urls]
            self._wait_until("the gateway", lambda: all(map(self._answers, urls)))
        self._started = True

    def check(self) -> None:
        """Starts dead parts again. Once the site is up, only another controller's claim raises.

        It reads nothing in the shared folder, which may hang, and survives every failed write.
        """
        if self._first_model and self._first_model.exit_code:
            raise failure("the first model was not trained", self._first_model)
        for part in self._parts:
            if not self._started and self._has_failed_to_start(part):
                raise failure(f"{part.name} did not start", part.process)
            self._record_is_stale |= part.restart_if_dead(self._warn)
        if self._record_is_stale and self._started and self.plan.roles.controller:
            with contextlib.suppress(OSError):  # The disk is full; the next check tries again.
                self._write_record()

    def stop(self) -> None:
        self.plan.state.site_record.unlink(missing_ok=True)
        processes = [part.process for part in reversed(self._parts)]
        processes += filter(None, [self._first_model])
        for process in processes:
            process.begin_stop()
        for process in processes:
            process.stop()

    def _say(self, text: str, level: str = "info") -> None:
        self.log.write(level, __name__, text)
        with contextlib.suppress(OSError):  # Its output may go to a file on a full disk.
            self._tell(text)

    def _warn(self, text: str) -> None:
        """Says a warning. During the start, one that repeats is said only once."""
        if text not in self._warned:
            self._say(text, "warning")
        self._warned = set() if self._started else self._warned | {text}

    @property
    def _is_training(self) -> bool:
        return self._first_model is not None and self._first_model.exit_code is None

    def _has_failed_to_start(self, part: Part) -> bool:
        """Whether to give up on a part that has died during the start.

        Ray gets several tries, and more for as long as giving up would end the first training.
        """
        if (code := part.process.exit_code) == RAY_FAILED_EXIT:
            return part.restarts >= _RAY_RESTARTS and not self._is_training
        return code is not None

    def _start_controller(self) -> None:
        plan = self.plan
        if training := self._first_model:
            self._wait_until("the first model", lambda: training.exit_code == 0)
        self._add("controller", urls=[plan.admin_url])
        url, token = f"{plan.admin_url}/api/v1/status", read_token(plan.state.admin_token)
        self._wait_until("the controller", lambda: self._answers(url, token))
        self._write_record()
        plan.state.site_up_marker.touch()

    def _add(self, role: str, host: str | None = None, urls: Sequence[str] = ()) -> None:
        start = functools.partial(self._spawn, role, host, urls)
        self._parts.append(Part(role, host, start, time.monotonic))

    def _spawn(self, part: str, host: str | None = None, urls: Sequence[str] = ()) -> KeptProcess:
        state = self.plan.state
        descriptors = [self._layout.listeners[url].fileno() for url in urls]
        flags = [f"--listener={descriptor}" for descriptor in descriptors]
        flags += [f"--host={host}"] if host else []
        return KeptProcess(
            python_module("gputide.runtime.part", part, str(state.site_plan), *flags),
            log=part_log(self.plan, part, host),
            cwd=state.root,
            env=self._environment(),
            pass_fds=[self._layout.lock, *descriptors],
        )

    def _environment(self) -> dict[str, str]:
        """On one machine, the first training must see the site's GPUs and no others."""
        plan = self.plan
        own = [] if plan.simulated else [gpu.uuid for gpu in plan.pool.gpus]
        return {**os.environ, **(visible_devices(own) if plan.is_whole else {})}

    def _wait_until(self, what: str, done: Callable[[], bool]) -> None:
        give_up_at = time.monotonic() + _START_TIMEOUT_S
        while not done():
            self.check()
            if self._is_training:  # A shop's first model may take hours, and starves the rest.
                give_up_at = time.monotonic() + _START_TIMEOUT_S
            if time.monotonic() > give_up_at:
                raise GputideError(
                    f"waited {_START_TIMEOUT_S} s for {what}; see the logs in "
                    f"{self.plan.state.logs}"
                )
            time.sleep(0.2)

    def _answers(self, url: str, token: str | None = None) -> bool:
        headers = {"authorization": f"Bearer {token}"} if token else {}
        try:
            reply = httpx.get(url, headers=headers, timeout=2, trust_env=False, verify=self._verify)
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise GputideError(
                    f"tls.cert_file is not good for {url} ({error}); it must name that address, "
                    "and be signed by tls.ca_file"
                ) from None
            return False
        return reply.is_success

    def _write_record(self) -> None:
        processes = [Process(role=p.role, pid=p.process.pid, host=p.host) for p in self._parts]
        processes.append(Process(role="supervisor", pid=os.getpid()))
        plan = self.plan
        record = SiteRecord(
            admin_url=plan.admin_url, ca_file=plan.config.tls.ca_file, processes=processes
        )
        write_record(plan.state, record)
        self._record_is_stale = False


def simulated_site(
    options: SiteOptions, say: Callable[[str], None]
) -> AbstractContextManager[Supervisor]:
    """Claims a simulated site's folder and ports, ready to `start`. Leaving stops the site."""
    _check_files(options)
    return _supervised(lay_out_simulated(options), say)


def machine_site(
    options: SiteOptions, uuids: Sequence[str], say: Callable[[str], None]
) -> AbstractContextManager[Supervisor]:
    """As `simulated_site`, for a real site of this machine alone, with these GPUs or none."""
    _check_files(options)
    return _supervised(lay_out_machine(options, uuids), say)


def _check_files(options: SiteOptions) -> None:
    """Refuses a bad key file, certificate or Triton before anything is changed."""
    Keys.load(options.config.api, controller="")
    check_certificate(options.config.tls)
    if options.gpus:
        check_triton(options.config.ranker)


def configured_site(
    state: StateFolder, config: Config, roles: Roles, say: Callable[[str], None]
) -> AbstractContextManager[Supervisor]:
    """As `simulated_site`, for this machine's parts of the site that `site.hosts` describes."""
    if roles.controller:
        metrics_keys(config.api)
    if roles.agents:
        Keys.load(config.api, controller="")
        check_triton(config.ranker)
    check_certificate(config.tls)
    return _supervised(lay_out_configured(state, config, roles), say)


@contextlib.contextmanager
def _supervised(
    laid_out: AbstractContextManager[Layout], say: Callable[[str], None]
) -> Iterator[Supervisor]:
    with laid_out as layout:
        site = Supervisor(layout, say)
        try:
            yield site
        except Exception as error:
            said = str(error) if isinstance(error, GputideError) else repr(error)
            site.log.write("error", __name__, said)
            raise
        finally:
            site.log.write("info", __name__, "Stopping")
            site.stop()
            site.log.flush()
