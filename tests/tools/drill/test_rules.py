"""Each of the drill's checks can fail, and does so only for its own breach."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from gputide.api.status import Entry
from gputide.tools.drill.harness import DrillSettings
from gputide.tools.drill.rules import (
    Answers,
    Hold,
    Lease,
    Observation,
    RecallDue,
    ScenarioRecord,
    broken_rules,
)

CONFIG = DrillSettings.of(2, {"policy.recall_deadline_s": 120}, ()).promised
LENT_S, RECALLED_S, HOME_S = 20, 40, 70


def observation(at_s):
    lent = LENT_S <= at_s < HOME_S
    uses = dict.fromkeys(["gpu-1", "gpu-2"], "training" if lent else "serving")
    return Observation(
        at_s, uses, {"gpu-1": "host-2" if lent else "host-1", "gpu-2": "host-2"}, 10, (0, 0)
    )


@pytest.fixture
def night():
    lend = {"action": "lend", "code": "calm", "reason": "", "job_id": "job-1"}
    return ScenarioRecord(
        fixed={"gpu-2": "host-2"},
        answers=Answers(requests=100, acknowledged_events=["a", "b"]),
        observations=[observation(at_s) for at_s in range(200)],
        recalls_due=[RecallDue(RECALLED_S, frozenset({"gpu-1", "gpu-2"}))],
        holds=[Hold("gpu-1", "host-2", 30, HOME_S)],
        acknowledged={"job-1"},
        entries=[Entry(id=1, time=datetime.fromtimestamp(LENT_S - 0.5, UTC), **lend)],
        stored_events=Counter(["a", "b", "one whose answer was lost"]),
        kept={"job-1", "model v1"},
    )


def seen(night, since_s, until_s, **changes):
    night.observations = [
        replace(each, **changes) if since_s <= each.at_s < until_s else each
        for each in night.observations
    ]


def leased(night, *leases):
    seen(night, 50, 60, leases=tuple(Lease(*each.split()) for each in leases))


BREACHES = {
    "rule 1: 2 requests failed (HTTP 500)": lambda n: n.answers.failures.update({"HTTP 500": 2}),
    "rule 1: no request was made": lambda n: setattr(n.answers, "requests", 0),
    "rule 1: 1 event met a 503": lambda n: setattr(n.answers, "refused_events", 1),
    "rule 2: at the lend at 00:00:19, only 0 of 2": lambda n: seen(
        n, 0, 30, gateways_silent_s=(7, 7)
    ),
    "rule 2: the lend at 00:00:19 left capacity for 40": lambda n: seen(n, 0, 30, offered_rps=41),
    "rule 2: the lend at 00:00:19 left capacity for 20": lambda n: seen(
        n, 0, 30, offered_rps=21, gateways_silent_s=(0, 7)
    ),
    "rule 3: gpu-1, gpu-2 did not serve within 120 s": lambda n: seen(n, HOME_S, 161, uses=None),
    "rule 3: gpu-1 did not serve": lambda n: seen(n, HOME_S, 161, owners={"gpu-2": "host-2"}),
    "rule 4: the chassis saw": lambda n: n.violations.append("detached while held"),
    "rule 4: gpu-1 left host-2": lambda n: seen(n, 50, 51, owners={"gpu-2": "host-2"}),
    "rule 4: gpu-2 was in the leases job-1 and job-2 at once": lambda n: leased(
        n, "gpu-2 host-2 job-2", "gpu-2 host-2 job-1"
    ),
    "rule 4: gpu-2 is fixed in host-2, but was on host-1": lambda n: leased(
        n, "gpu-2 host-1 job-1"
    ),
    "rule 4: gpu-2 is fixed in host-2, but was on host-3": lambda n: seen(
        n, 50, 51, hosts={"gpu-2": "host-3"}
    ),
    "rule 5: the store lacks 1 acknowledged": lambda n: n.stored_events.pop("b"),
    "rule 5: the store has 1 event more than once": lambda n: n.stored_events.update("a"),
    "rule 5: no event was acknowledged": lambda n: n.answers.acknowledged_events.clear(),
    "rule 5: job-1 is lost": lambda n: n.kept.remove("job-1"),
}


@pytest.mark.parametrize(("finding", "breach"), BREACHES.items(), ids=BREACHES)
def test_a_breach_is_found_and_nothing_else(night, finding, breach):
    breach(night)
    (found,) = broken_rules(night, CONFIG)
    assert found.startswith(finding)


def test_a_lend_may_do_without_one_of_two_gateways(night):
    seen(night, 0, 30, gateways_silent_s=(60, 0))
    assert broken_rules(night, CONFIG) == []


def test_what_the_site_may_do_breaks_no_rule(night):
    night.store_was_down, night.answers.refused_events = True, 9
    seen(night, 17, 30, offered_rps=400, gateways_silent_s=(3, 3))  # Too new for it to know of.
    seen(night, HOME_S, 160, uses=None)
    leased(night, "gpu-1 host-2 job-1", "gpu-2 host-2 job-2")
    seen(night, 0, 10, hosts={"gpu-1": "host-2", "gpu-2": None})
    assert broken_rules(night, CONFIG) == []
