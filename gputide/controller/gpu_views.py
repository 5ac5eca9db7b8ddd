"""Shows the policy each GPU: its state, what it can be counted on for, and what holds it back."""

from collections.abc import Callable, Mapping, Sequence

from gputide.config.plan import Pool
from gputide.controller.devices.mover import Mover
from gputide.controller.hosts import Hosts
from gputide.controller.jobs.loan import Loan
from gputide.controller.overrides import Overrides
from gputide.controller.routing import Routing
from gputide.lending.snapshot import AWAY, GpuView


class GpuViews:
    def __init__(
        self,
        pool: Pool,
        movers: Sequence[Mover],
        hosts: Hosts,
        routing: Routing,
        overrides: Overrides,
        clock: Callable[[], float],
    ) -> None:
        self._pool = pool
        self._movers = movers
        self._hosts = hosts
        self._routing = routing
        self._overrides = overrides
        self._clock = clock

    def all(self, borrowers: Mapping[Mover, Loan], late_s: float) -> tuple[GpuView, ...]:
        """A GPU that has been on its way home for `late_s` is no longer counted on."""
        kept = {each.gpu: each.label for each in self._overrides.in_force("cordon", "move")}
        hosts_out, views = self._hosts.out, []
        for mover in self._movers:
            view = GpuView(
                mover.gpu.uuid,
                mover.state,
                capacity_rps=self._counted_rps(mover, late_s),
                barred=mover.health.barred,
                kept=kept.get(mover.gpu.id, ""),
                host=self._pool.trains_on(mover.gpu),
                job=borrowers[mover].job.id if mover in borrowers else None,
            )
            if hosts_out:
                view = self._with_capacity_lost(self._with_hosts_out(view, mover), mover)
            views.append(view)
        return tuple(views)

    def _counted_rps(self, mover: Mover, late_s: float) -> float:
        """The capacity to count on. A GPU that is stuck on its way must not put off a recall."""
        late = mover.health.problem or self._clock() - mover.set_out_s > late_s
        if mover.state == "serving" or (mover.state == "returning" and late):
            return self._routing.ranker_rps(mover.gpu.uuid)
        return self._routing.expected_rps(mover.gpu.uuid)

    def _with_hosts_out(self, gpu: GpuView, mover: Mover) -> GpuView:
        """A cordon of any host that it needs ends its loan, as does the loss of where it trains.

        Away from a silent home, it may as well go on training.
        """
        hosts, needed = self._hosts, (mover.serving_host, gpu.host, mover.host or gpu.host)
        cordon = next((hosts.cordoned[host] for host in needed if host in hosts.cordoned), "")
        loss = f"{gpu.host} does not answer" if gpu.host in hosts.lost else ""
        silent_host = next((host for host in needed if host in hosts.silent), "")
        return gpu._replace(kept=gpu.kept or cordon or loss, silent_host=silent_host)

    def _with_capacity_lost(self, gpu: GpuView, mover: Mover) -> GpuView:
        """It gives nothing if its home does not, or if a silent host bars its way there."""
        hosts, home = self._hosts, mover.serving_host
        is_cut_off = gpu.state not in ("serving", "trial") and {home, mover.host} & hosts.silent
        if hosts.gives_capacity(home) and not is_cut_off:
            return gpu
        keeps_state = gpu.state in (*AWAY, "quarantined")
        return gpu._replace(state=gpu.state if keeps_state else "out", capacity_rps=0.0)
