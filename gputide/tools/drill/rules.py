"""The record of one scenario, and the five rules as checks on it.

Each check yields the ways in which its rule was broken. Times are Unix seconds.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gputide.api.status import Entry
from gputide.base.wording import count
from gputide.config.schema import Config
from gputide.lending.gate import STALE_AFTER_S
from gputide.lending.traffic import RATE_WINDOW_S

# The controller and the drill do not look at the same instant.
_SLACK_S = 1.5


class Lease(NamedTuple):
    """A host's agent says that its live lease of that name has the GPU."""

    gpu: str
    host: str
    name: str


@dataclass(frozen=True)
class Observation:
    """One look at the site."""

    at_s: float
    # By GPU, as the controller says. None while it does not answer.
    uses: Mapping[str, str] | None
    # By GPU, as the hosts themselves say. One that no host shows is missing.
    owners: Mapping[str, str]
    offered_rps: float
    # For how long each gateway has failed the drill's checks.
    gateways_silent_s: tuple[float, ...]
    leases: tuple[Lease, ...] = ()
    # Each GPU's host, as the controller says.
    hosts: Mapping[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class RecallDue:
    """From `since_s` on, the recall's deadline runs for these GPUs."""

    since_s: float
    gpus: frozenset[str]


@dataclass(frozen=True)
class Hold:
    """A process had the GPU open on that host."""

    gpu: str
    host: str
    since_s: float
    until_s: float


@dataclass
class Answers:
    """How the site answered the shop's requests and events."""

    requests: int = 0
    degraded: int = 0
    slowest_s: float = 0
    model_versions: set[str] = field(default_factory=set)
    # Failed requests, by what went wrong.
    failures: Counter[str] = field(default_factory=Counter)
    acknowledged_events: list[str] = field(default_factory=list)
    # Events refused with 503, which tells the shop to send them again.
    refused_events: int = 0


@dataclass
class ScenarioRecord:
    # The host of each GPU that must never leave it, as on a site with no chassis.
    fixed: Mapping[str, str] = field(default_factory=dict)
    answers: Answers = field(default_factory=Answers)
    observations: list[Observation] = field(default_factory=list)
    recalls_due: list[RecallDue] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)
    # The jobs, overrides and models that the site said it had taken.
    acknowledged: set[str] = field(default_factory=set)
    store_was_down: bool = False
    # From each fault, or from its end if it lasts, until the site was healthy again.
    recoveries_s: list[float] = field(default_factory=list)

    # Read when the scenario is over. None if they could not be.
    entries: list[Entry] = field(default_factory=list)
    violations: list[str] = field(default_factory=list)
    stored_events: Counter[str] | None = None
    kept: set[str] | None = None


def broken_rules(record: ScenarioRecord, config: Config) -> list[str]:
    checks = (
        _every_request_is_answered(record),
        _no_lend_without_evidence(record, config),
        _recalls_keep_their_deadline(record, config.policy.recall_deadline_s),
        _a_gpu_has_one_owner(record),
        _nothing_acknowledged_is_lost(record),
    )
    return [f"rule {rule}: {how}" for rule, check in enumerate(checks, 1) for how in check]


def _every_request_is_answered(record: ScenarioRecord) -> Iterator[str]:
    answers = record.answers
    if not answers.requests:
        yield "no request was made, so nothing is shown"
    for how, times in answers.failures.most_common():
        yield f"{count(times, 'request')} failed ({how})"
    if answers.refused_events and not record.store_was_down:
        yield f"{count(answers.refused_events, 'event')} met a 503 while the store was up"


def _no_lend_without_evidence(record: ScenarioRecord, config: Config) -> Iterator[str]:
    """Judges each lend by the load that the drill offered and the rates of the paced devices."""
    sim = config.sim
    for entry in (entry for entry in record.entries if entry.action == "lend"):
        at_s, lend = entry.time.timestamp(), f"the lend at {entry.time:%H:%M:%S}"
        before = [
            s for s in record.observations if at_s - RATE_WINDOW_S - _SLACK_S <= s.at_s <= at_s
        ]
        after = next((s.uses for s in record.observations if s.at_s > at_s and s.uses), None)
        if not before:
            continue
        silences_s = before[-1].gateways_silent_s
        heard = sum(seconds <= STALE_AFTER_S + _SLACK_S for seconds in silences_s)
        if 2 * heard < len(silences_s):
            yield f"at {lend}, only {heard} of {count(len(silences_s), 'gateway')} answered"
        elif after:
            rps = min(seen.offered_rps for seen in before)
            left = heard * sim.gateway_rps + [*after.values()].count("serving") * sim.gpu_rps
            if rps > left:
                yield f"{lend} left capacity for {left:g} req/s under a load of {rps:g}"


def _recalls_keep_their_deadline(record: ScenarioRecord, deadline_s: float) -> Iterator[str]:
    for due in record.recalls_due:
        since = [seen for seen in record.observations if seen.at_s >= due.since_s]
        in_time = [seen for seen in since if seen.at_s <= due.since_s + deadline_s]
        late = sorted(gpu for gpu in due.gpus if not any(_serves(gpu, s) for s in in_time))
        if late and len(since) > len(in_time):
            yield f"{', '.join(late)} did not serve within {deadline_s:g} s of the recall"


def _serves(gpu: str, seen: Observation) -> bool:
    return seen.uses is not None and seen.uses[gpu] == "serving" and gpu in seen.owners


def _a_gpu_has_one_owner(record: ScenarioRecord) -> Iterator[str]:
    yield from (f"the chassis saw a violation: {violation}" for violation in record.violations)
    for hold in record.holds:
        during = (seen for seen in record.observations if hold.since_s <= seen.at_s < hold.until_s)
        if any(seen.owners.get(hold.gpu) != hold.host for seen in during):
            yield f"{hold.gpu} left {hold.host} while a process held it"
    breaches = (each for seen in record.observations for each in _wrong_owners(seen, record.fixed))
    yield from dict.fromkeys(breaches)


def _wrong_owners(seen: Observation, fixed: Mapping[str, str]) -> Iterator[str]:
    # Only one host's leases are read at the same instant.
    first: dict[tuple[str, str], str] = {}
    for gpu, host, name in sorted(seen.leases):
        if (other := first.setdefault((gpu, host), name)) != name:
            yield f"{gpu} was in the leases {other} and {name} at once"
    for gpu, place in (*seen.hosts.items(), *first):
        if gpu in fixed and place not in (None, fixed[gpu]):
            yield f"{gpu} is fixed in {fixed[gpu]}, but was on {place}"


def _nothing_acknowledged_is_lost(record: ScenarioRecord) -> Iterator[str]:
    if record.kept is not None:
        yield from (f"{thing} is lost" for thing in sorted(record.acknowledged - record.kept))
    if record.stored_events is None:
        return
    stored = [record.stored_events[event] for event in record.answers.acknowledged_events]
    if not stored:
        yield "no event was acknowledged, so nothing is shown"
    if lost := stored.count(0):
        yield f"the store lacks {count(lost, 'acknowledged event')}"
    if twice := sum(times > 1 for times in stored):
        yield f"the store has {count(twice, 'event')} more than once"
