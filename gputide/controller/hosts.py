"""Which hosts are out, because they are silent or cordoned."""

import math
from collections.abc import Callable, Mapping, Sequence

from gputide.controller.cluster import ClusterState
from gputide.controller.journal.entries import Journal
from gputide.controller.journal.events import Notice
from gputide.controller.overrides import Overrides
from gputide.controller.silence import AGENT_SILENCE_S
from gputide.lending.gate import STALE_AFTER_S
from gputide.lending.gateways import Fault, GatewayRecord, Gateways


class Hosts:
    """A silent host gets no loan. Once it is lost, or if it is cordoned, its loans end as well."""

    def __init__(
        self,
        cluster: ClusterState,
        overrides: Overrides,
        gateways: Gateways,
        gateway_hosts: Sequence[str],
        journal: Journal,
        clock: Callable[[], float],
    ) -> None:
        self._cluster = cluster
        self._overrides = overrides
        self._gateways = gateways
        self._numbers = {host: number for number, host in enumerate(gateway_hosts)}
        self._journal = journal
        self._clock = clock
        self._started_at_s = clock()
        # All as of the last `review`. Each cordoned host has the label of its override.
        self.cordoned: Mapping[str, str] = {}
        self.silent: frozenset[str] = frozenset()
        self.lost: frozenset[str] = frozenset()
        # The hosts whose gateway the history last gave as out.
        self._gateways_out: set[str] = set()

    @property
    def out(self) -> frozenset[str]:
        return self.silent.union(self.cordoned)

    def review(self) -> frozenset[str]:
        """Call once a turn. Returns the hosts that answer again."""
        cordons = self._overrides.in_force("cordon")
        self.cordoned = {each.host: each.label for each in cordons if each.host}
        self._gateways.cordon([n for host, n in self._numbers.items() if host in self.cordoned])
        was_silent, was_lost = self.silent, self.lost
        self.silent, self.lost = self._cluster.silent_hosts(), self._cluster.lost_hosts()
        for host in sorted(self.lost - was_lost):
            self._record("host_out", f"{host} is out: its agent does not answer")
        for host in sorted(was_lost - self.lost):
            self._record("host_back", f"{host} answers again")
        self._review_gateways()
        return was_silent - self.silent

    def gateway(self, host: str) -> GatewayRecord | None:
        number, records = self._numbers.get(host), self._gateways.records
        return records[number] if number is not None and number < len(records) else None

    def gateway_fault(self, host: str) -> Fault | None:
        now_s, record = self._clock(), self.gateway(host)
        if not record or now_s - self._started_at_s <= STALE_AFTER_S:
            return None
        return record.fault(now_s, STALE_AFTER_S)

    def gives_capacity(self, host: str) -> bool:
        """A missed call alone does not show that a host has stopped serving."""
        is_dark = host in self.lost or (host in self.silent and self.gateway_fault(host))
        return not (is_dark or host in self.cordoned)

    def _review_gateways(self) -> None:
        """Journals a gateway's outage, since no count shows the requests that it fails."""
        for host in self._numbers:
            if not (record := self.gateway(host)) or record.counted_at_s == -math.inf:
                continue
            is_out = bool(record.fault(self._clock(), AGENT_SILENCE_S))
            if is_out and host not in self._gateways_out and host not in self.cordoned:
                self._gateways_out.add(host)
                self._record(
                    "gateway_out",
                    f"the gateway on {host} has not answered for {AGENT_SILENCE_S} s; requests "
                    "that it fails are missing from the SLO's figures",
                )
            elif not is_out and host in self._gateways_out:
                self._gateways_out.remove(host)
                self._record("gateway_back", f"the gateway on {host} answers again")

    def _record(self, code: str, text: str) -> None:
        self._journal.record(Notice(action="host", code=code, text=text))
