import pytest

from gputide.config.plan import SitePlan
from gputide.runtime import layout, sockets
from gputide.runtime.supervisor import Supervisor


@pytest.fixture
def plans(monkeypatch):
    """Of the sites that got as far as their start. Whatever they ask for, they get loopback."""
    plans = []

    def interrupt(site):
        plans.append(SitePlan.read(site.plan.state.site_plan))
        raise KeyboardInterrupt

    monkeypatch.setattr(Supervisor, "start", interrupt)
    monkeypatch.setattr(layout, "listen", lambda *_: sockets.listen("127.0.0.1"))
    return plans
