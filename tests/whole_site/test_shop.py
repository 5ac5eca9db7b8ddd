"""A shop's life on one real site without GPUs."""

import itertools
import os
import signal
import threading
from collections import Counter

import httpx
import pytest

from gputide.models.data.events.store import open_store
from tests.whole_site.harness import RunningSite, eventually

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with RunningSite(tmp_path_factory.mktemp("site") / "state", "--gpus=0") as site:
        yield site


def test_an_empty_folder_serves_the_synthetic_shop_on_the_cpu(site):
    reply = site.recommend(user_id="synthetic-user-0001")
    assert (reply["source"], reply["model_version"], len(reply["items"])) == ("cpu", "v1", 10)
    assert site.json("status")["synthetic_model"]


def test_it_is_real_with_the_real_slo_and_degrades_no_request(site):
    status = site.json("status")
    assert (status["simulated"], status["gpus"], status["chassis_url"]) == (False, [], "")
    assert (status["slo"]["threshold_ms"], status["problems"]) == (100, [])
    replies = [site.recommend(user_id=f"synthetic-user-{n % 50 + 1:04}") for n in range(500)]
    assert {(reply["source"], reply["degraded"]) for reply in replies} == {("cpu", False)}
    assert "has no chassis" in site.run("fabric", "list").stderr


def test_a_promotion_and_a_rollback_are_served_when_their_commands_return(site):
    site.json("train", "--local", "--set=training.max_steps=2")
    with site.shoppers(rps=10):
        site.json("models", "promote", "v2")
        assert site.recommend()["model_version"] == "v2"
        assert site.json("models", "rollback")["previous"] == "v2"
        assert site.recommend()["model_version"] == "v1"
    assert site.run("models", "rollback").returncode == 1
    assert site.run("models", "promote", "v9").returncode == 2
    assert site.json("models", "list")["live"] == "v1"
    assert site.json("history")["entries"][-1]["code"] == "rolled_back"
    assert "now serving model v2" in (site.state_dir / "logs" / "gateway-host-1.log").read_text()


def test_after_kill_9_of_the_gateway_every_acknowledged_event_is_there_once(site):
    acknowledged, interrupted, done = [], [], threading.Event()

    def send(shopper):
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            event = {"user_id": shopper, "item_id": "mug", "event_id": f"{shopper}-{number}"}
            while True:
                try:
                    site.shop.post("/v1/events", json={"events": [event]}).raise_for_status()
                    break
                except httpx.TransportError:  # As a balancer would, send it again.
                    interrupted.append(event)
            acknowledged.append(event["event_id"])

    senders = [threading.Thread(target=send, args=[f"sender-{n}"]) for n in range(4)]
    for sender in senders:
        sender.start()
    try:
        eventually(lambda: len(acknowledged) > 200, "a stream of events")
        os.kill(site.pid("gateway"), signal.SIGKILL)
        before = len(acknowledged)
        eventually(lambda: len(acknowledged) > before + 200, "a new gateway")
    finally:
        done.set()
        for sender in senders:
            sender.join()

    with open_store(site.state_dir / "events") as store:
        stored = Counter(event.event_id for batch in store.live_batches() for event in batch)
    assert interrupted
    assert stored == Counter(acknowledged)


def test_ctrl_c_stops_the_site_and_leaves_no_process_behind(site):
    assert len(site.marker.processes()) > 5
    assert site.stop(signal.SIGINT) == 0
    assert site.marker.processes() == []
