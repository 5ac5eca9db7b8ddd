"""Today's code reads from each release's folder what that release read from it."""

import contextlib
import math
import socket

import pyarrow.parquet as pq
import pytest

from gputide.controller.database import open_database
from gputide.models.events.store import open_store
from tests.controller.world import World
from tests.promises import reading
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


def assert_whole_shop(stored, found):
    assert (len(stored["for_training"]), len(stored["live"]), len(stored["items"])) == (149, 4, 13)
    assert stored["histories"][reading.ERASED_USER] == []
    assert_same(stored, found)


def test_every_event_and_item_comes_back(release, state):
    assert_whole_shop(release.contents["events"], reading.events(state.events))


def test_every_event_and_item_comes_back_from_redis(release, tmp_path, empty_redis):
    state = release.copy(tmp_path, "redis")
    with socket.create_connection(("127.0.0.1", empty_redis.port)) as server:
        server.sendall((state.root / "commands.aof").read_bytes() + b"QUIT\r\n")
        while server.recv(2**16):
            pass
    (state.events / "redis.url").write_text(empty_redis.patient_url)
    assert_whole_shop(release.contents["redis"], reading.events(state.events))
    with open_store(state.events) as store:
        assert (store.remote, store.lost_at()) == (True, None)


def test_an_erasure_reaches_the_data_of_a_stored_job(state):
    def shoppers_in(path):
        return pq.read_table(path)["user_id"].to_pylist()

    def files_with_the_shopper():
        files = (state.jobs / reading.STOPPED_JOB).rglob("*.parquet")
        return [path for path in files if reading.USERS[0] in shoppers_in(path)]

    assert files_with_the_shopper()
    with open_store(state.events) as store:
        store.erase(reading.USERS[0])
    assert not files_with_the_shopper()


def test_every_entry_job_and_override_comes_back(release, state):
    stored = release.contents["journal"]
    states = [job["state"] for job in stored["jobs"]]
    assert states == ["succeeded", "failed", "running", "cancelled", "queued"]
    assert all(stored[part] for part in ("entries", "overrides", "load", "recalls"))
    assert_same(stored, reading.journal(state))
    assert_same(release.contents["job_folders"], reading.job_folders(state))


def test_the_telemetry_comes_back(release, state):
    stored = release.contents["telemetry"]
    if state.telemetry.exists():
        assert stored["timeline"]["stints"]
        assert stored["budget"]["requests"]
    assert_same(stored, reading.telemetry(state))


def test_the_queue_goes_on_under_todays_controller(state):
    with contextlib.closing(World(state.root)) as world:
        world.database = open_database(state.journal)
        world.start_controller()
        world.run_until_job_runs("job-3").exit_code = 3
        world.run_until_job_runs("job-5")
        assert [job.attempts for job in world.jobs.all()] == [1, 1, 3, 0, 1]
        assert world.chassis.violations == []


def test_every_model_gives_the_same_recommendations(release, state):
    assert_same(release.contents["models"], reading.models(state))
    answers = release.contents["answers"]
    assert {answer["source"] for answer in answers} == {"cpu", "popular"}
    assert_same(answers, reading.answers(state), tolerance=1e-3)


def test_the_stopped_retraining_resumes_to_the_same_weights(release, state, capsys):
    assert_same(release.contents["network"], reading.network())
    # Another CPU may round otherwise.
    assert_same(release.contents["resumed"], reading.resumed(state), tolerance=1e-3)
    assert "Resuming after step 3 of 6" in capsys.readouterr().out


def test_the_files_of_hosts_and_of_s3_are_read(releases):
    stored = [each for each in releases.values() if each.contents["elsewhere"]]
    assert stored
    for each in stored:
        assert_same(each.contents["elsewhere"], reading.elsewhere(each.folder / "elsewhere"))
