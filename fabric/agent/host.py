"""Starts this host's Ray nodes, and knows the users whom they and submitted jobs run as."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gputide.base.errors import HostError
from gputide.base.logs.log import Log, LogFolder
from gputide.base.processes.account import Account
from gputide.fabric.agent.job_memory import MemoryGuard
from gputide.fabric.agent.lease_folder import folders_of, remove_folder
from gputide.fabric.agent.settings import AgentSettings
from gputide.fabric.ray_nodes import RayCluster
from gputide.fabric.ray_process import RayNode

_START_TIMEOUT_S = 30


def job_account(name: str) -> Account:
    """The user of submitted jobs, who can read none of the site's keys."""
    try:
        account = Account.named(name)
    except HostError:
        raise HostError(
            f"agent.job_user is {name!r}, but this host has no such user; add it on every host as "
            "docs/install.md says under 'A user for jobs', and restart gputide there"
        ) from None
    if not account.uid:
        raise HostError(f"agent.job_user is {name}, but jobs must not run as root; name another")
    return account


class JobUser:
    """The account of `agent.job_user` on this host.

    A host that lacks it still serves and retrains, and refuses only submitted jobs.
    """

    def __init__(self, name: str, agent_user: Account | None) -> None:
        # None where jobs run as everything else does.
        self.account: Account | None = None
        self._problem: str | None = None
        if agent_user and agent_user.name != name:
            try:
                self.account = job_account(name)
            except HostError as error:
                self._problem = str(error)

    def with_its_group(self, agent_user: Account | None) -> Account | None:
        """The agent's user, added to the job user's group, through which the two share folders."""
        if not (agent_user and self.account):
            return agent_user
        return dataclasses.replace(agent_user, groups=(*agent_user.groups, self.account.gid))

    def admit(self, scratch: Path) -> Account | None:
        """Lets the job user pass through the scratch folder to its lease's, and returns it."""
        if self._problem:
            raise HostError(self._problem)
        if self.account:
            self.account.share(scratch, 0o710)
        return self.account


@dataclass
class Host:
    """This host, as its leases see it: the site's Ray cluster, its logs and its users."""

    name: str
    ip: str
    cluster: RayCluster
    logs: LogFolder
    # Whom everything but submitted jobs runs as. None is the agent's own user.
    account: Account | None = None
    # The variables for each GPU's ranker, by the GPU's UUID.
    ranker_env: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    settings: AgentSettings = field(default_factory=AgentSettings)
    job_user: JobUser = field(init=False)
    memory_guard: MemoryGuard = field(init=False)
    # The logs of the training leases that have not ended.
    lease_logs: set[Path] = field(default_factory=set, init=False)
    _starting: list[RayNode] = field(default_factory=list, init=False)
    _turn: threading.Lock = field(default_factory=threading.Lock, init=False)

    def __post_init__(self) -> None:
        self.job_user = JobUser(self.settings.job_user, self.account)
        self.account = self.job_user.with_its_group(self.account)
        self.memory_guard = MemoryGuard(self.settings.job_memory_gb)
        # Leases end with their agent, so these are what a killed one left.
        for folder in folders_of(self.name, self.cluster.scratch):
            threading.Thread(target=remove_folder, args=(folder,), daemon=True).start()

    def start_node(
        self,
        folder: Path,
        flags: Sequence[str],
        env: Mapping[str, str],
        log: Log,
        account: Account | None = None,
        **options: Any,
    ) -> RayNode:
        """Starts a Ray node as `account`, by default the host's. The host's writes its log.

        The options are `RayNode`'s.
        """
        with self._turn:
            node = RayNode(
                flags,
                env,
                folder=folder,
                log=log,
                account=account or self.account,
                log_account=self.account,
                **options,
            )
            self._starting = [*self._still_starting(), node]
        return node

    @contextlib.contextmanager
    def no_ray_starts(self) -> Iterator[None]:
        """Waits for Ray nodes that are starting, and lets no other start meanwhile.

        After a time-out it goes ahead: a release then names that node, if it holds the GPU.
        """
        with self._turn:
            give_up_at_s = time.monotonic() + _START_TIMEOUT_S
            while self._still_starting() and time.monotonic() < give_up_at_s:
                time.sleep(0.2)
            yield

    def _still_starting(self) -> list[RayNode]:
        return [node for node in self._starting if node.exit_code is None and not node.joined]
