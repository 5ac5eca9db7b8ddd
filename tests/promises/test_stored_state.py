"""Today's code reads from each release's folder what that release read from it."""

import contextlib
import json
import math
import socket
import time

import pyarrow.parquet as pq
import pytest

from gputide.controller.journal.health import check_journal, open_journal
from gputide.models.data.events.erasure import erase_again
from gputide.models.data.events.event import Event
from gputide.models.data.events.ingest import add_events
from gputide.models.data.events.store import erase_user, open_store
from gputide.models.data.events.undo import list_imports, undo_import
from tests.controller.world import World
from tests.models.stores import items_seen, views
from tests.promises import reading
from tests.promises.formats import FORMATS
from tests.promises.store_release import RELEASES
from tests.promises.stored import VERSIONS


@pytest.fixture(params=VERSIONS)
def release(request, releases):
    return releases[request.param]


@pytest.fixture
def state(release, tmp_path):
    return release.copy(tmp_path)


def differences(stored, found, tolerance=0, path=""):
    """A record may have gained fields. Nothing else may differ."""
    if isinstance(stored, dict) and isinstance(found, dict):
        for name, value in stored.items():
            yield from differences(value, found.get(name, "missing"), tolerance, f"{path}.{name}")
    elif isinstance(stored, list) and isinstance(found, list) and len(stored) == len(found):
        for number, pair in enumerate(zip(stored, found, strict=True)):
            yield from differences(*pair, tolerance, f"{path}[{number}]")
    elif stored != found and not (
        type(stored) is type(found) is float
        and math.isclose(stored, found, rel_tol=tolerance, abs_tol=tolerance)
    ):
        yield f"{path} was {stored!r:.200} and is {found!r:.200}"


def assert_same(stored, found, tolerance=0):
    assert list(differences(stored, reading.as_json(found), tolerance)) == []


def test_only_a_new_field_or_rounding_is_no_difference():
    stored = {"a": [{"b": 1.0, "c": None}], "d": [1]}
    assert_same(stored, {"a": [{"b": 1.01, "c": None, "new": 2}], "d": [1]}, tolerance=0.1)
    assert list(differences(stored, {"a": [{"b": 1.01}], "d": []})) == [
        ".a[0].b was 1.0 and is 1.01",
        ".a[0].c was None and is 'missing'",
        ".d was [1] and is []",
    ]


@pytest.fixture(params=["events", "redis"])
def shop(request, release, tmp_path):
    """A release's folder of events, in SQLite or in Redis, and what that release read from it."""
    stored = release.contents[request.param]
    if request.param == "events":
        return release.copy(tmp_path).events, stored
    state, redis = release.copy(tmp_path, "redis"), request.getfixturevalue("empty_redis")
    with socket.create_connection(("127.0.0.1", redis.port)) as server:
        server.sendall((state.root / "commands.aof").read_bytes() + b"QUIT\r\n")
        while server.recv(2**16):
            pass
    (state.events / "redis.url").write_text(redis.patient_url)
    return state.events, stored


def assert_whole_shop(stored, found):
    assert (len(stored["for_training"]), len(stored["live"]), len(stored["items"])) == (149, 4, 13)
    histories = stored["histories"]
    assert histories[reading.ERASED_USER] == []
    # In 0.3.0 the session alone gave these events too. Now only their user does.
    assert all(seen in histories[reading.USERS[0]] for seen in histories[reading.SESSION])
    assert_same(stored | {"histories": histories | {reading.SESSION: []}}, found)


def test_every_event_and_item_comes_back(shop):
    folder, stored = shop
    assert_whole_shop(stored, reading.events(folder))
    with open_store(folder) as store:
        assert (store.remote, store.loss()) == ((folder / "redis.url").exists(), None)


def test_every_event_and_item_outlasts_the_store_s_upkeep(shop):
    folder, stored = shop
    with open_store(folder) as store:
        store.tidy()
        store.tidy(time.time() + 9 * 86_400)
        erase_again(store)
        assert (folder / "live").exists() == store.remote
    assert_whole_shop(stored, reading.events(folder))


def test_stored_logins_event_ids_and_erasures_still_hold(shop):
    folder, _ = shop
    user, session = reading.USERS[0], reading.SESSION
    with open_store(folder) as store:
        assert add_events(store, views((reading.ERASED_USER, "from an old export", 1))).total == 0
        assert store.append([Event("repeat", 1, user, event_id="e")]) == []
        # She has logged in to this session already, so she does not take what is anonymous.
        store.append([Event("stranger's", 2**60, session_id=session), Event("a", 1, user, session)])
        erase_user(store, user)
        assert (items_seen(store, user), items_seen(store, None, session)) == ([], ["stranger's"])


def test_stored_imports_are_listed_and_can_be_undone(shop):
    folder, stored = shop
    with open_store(folder) as store:
        entries = list_imports(store)
        removed = sum(undo_import(store, entry.import_id).removed for entry in entries)
    left = reading.events(folder)
    assert removed == sum(entry.imported for entry in entries) > 140
    assert len(left["for_training"]) == len(stored["live"])
    assert sum(map(len, left["histories"].values())) == len(stored["live"])


def test_an_erasure_reaches_the_data_of_a_stored_job(state):
    def shoppers_in(path):
        return pq.read_table(path)["user_id"].to_pylist()

    def files_with_the_shopper():
        files = (state.jobs / reading.STOPPED_JOB).rglob("*.parquet")
        return [path for path in files if reading.USERS[0] in shoppers_in(path)]

    assert files_with_the_shopper()
    with open_store(state.events) as store:
        erase_user(store, reading.USERS[0])
    assert not files_with_the_shopper()


def test_every_entry_job_and_override_comes_back(release, state):
    stored = release.contents["journal"]
    states = [job["state"] for job in stored["jobs"]]
    assert states == ["succeeded", "failed", "running", "cancelled", "queued"]
    assert all(stored[part] for part in ("entries", "overrides", "load", "recalls"))
    assert_same(stored, reading.journal(state))
    assert_same(release.contents["job_folders"], reading.job_folders(state))


def test_the_report_has_the_figures_that_the_sentences_of_0_3_0_gave(releases, tmp_path):
    """The stored report was read from those sentences, before there were typed events."""
    stored = json.loads((RELEASES / "0.3.0.report.json").read_text())
    assert all(stored[part] for part in ("recalls", "waits", "incidents", "jobs", "stints"))
    state = releases["0.3.0"].copy(tmp_path)
    assert_same(stored, reading.report(state))
    assert check_journal(state) is None  # A starting site does this, which migrates the file.
    assert FORMATS["Journal"].versions_in(tmp_path) == {2}
    assert_same(stored, reading.report(state))


def test_the_telemetry_comes_back(release, state):
    stored = release.contents["telemetry"]
    assert stored["timeline"]["stints"]
    assert stored["budget"]["requests"]
    assert_same(stored, reading.telemetry(state))


def test_the_queue_goes_on_under_todays_controller(state):
    with contextlib.closing(World(state.root)) as world:
        world.database, _ = open_journal(state)
        world.start_controller()
        world.run_until_job_runs("job-3").exit_code = 3
        world.run_until_job_runs("job-5")
        assert [job.attempts for job in world.jobs.all()] == [1, 1, 3, 0, 1]
        assert world.chassis.violations == []


def test_every_model_gives_the_same_recommendations(release, state):
    assert_same(release.contents["models"], reading.models(state))
    answers = release.contents["answers"]
    assert {answer["source"] for answer in answers} == {"cpu", "popular"}
    found = reading.answers(state)
    # In 0.3.0 the session alone got its user's list. Now it gets the popular one.
    popular, of_session = answers[3]["items"], found.pop(4)
    assert_same([*answers[:4], *answers[5:]], found, tolerance=1e-3)
    even = {item["item_id"] for item in answers[4]["items"]}
    assert_same([each for each in popular if each["item_id"] in even], of_session["items"], 1e-3)


def test_the_stopped_retraining_resumes_to_the_same_weights(release, state, capsys):
    assert_same(release.contents["network"], reading.network())
    # Another CPU may round otherwise.
    assert_same(release.contents["resumed"], reading.resumed(state), tolerance=1e-3)
    assert "Resuming after step 3 of 6" in capsys.readouterr().out


def test_the_files_of_hosts_and_of_s3_are_read(release):
    assert release.contents["elsewhere"]["places"]
    # 0.3.0 noted which kernel modules to load again. They now stay unloaded, so nothing reads that.
    stored = {k: v for k, v in release.contents["elsewhere"].items() if k != "unloaded_modules"}
    assert_same(stored, reading.elsewhere(release.folder / "elsewhere"))
