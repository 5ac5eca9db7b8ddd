"""Uses a small synthetic shop's site, and keeps what it stored. store_release.py runs it.

In the current folder it leaves `state/`, `redis/`, `elsewhere/`, and in `contents.json` what the
release itself reads from them.
"""

import csv
import functools
import json
import shutil
import tempfile
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import reading
from reading import ERASED_USER, ITEMS, SESSION, STOPPED_AFTER, STOPPED_JOB, TRAINING, USERS

from gputide.api.jobs import Submission
from gputide.cli import app
from gputide.config.state import StateFolder
from gputide.controller.jobs.workspace import Workspaces, log_path
from gputide.controller.journal.database import open_database
from gputide.fabric.hardware.ledger import Ledger
from gputide.fabric.staging.copier import Copier
from gputide.fabric.telemetry.disks import DiskSpeed
from gputide.insight.diagnosis.diagnose import diagnose_job
from gputide.insight.report.settings import ReportSettings
from gputide.models.registry.mirror import S3Binding
from gputide.models.registry.versions import Registry
from gputide.models.training.run import train_model
from gputide.models.training.run_folder import pin_code
from gputide.models.training.sharding import write_dataset
from gputide.recording.steps import StepTimer
from gputide.training.export import export_in_a_child
from tests.controller.world import RUSH_RPS, World
from tests.redis_server import RedisServer
from tests.serving.shop import RunningGateway, gateway_spec

OPENING = datetime(2026, 1, 5, tzinfo=UTC)
OWN_CLASS = """from torch import nn


class LastItem(nn.Module):
    history_length = 3

    def __init__(self, items):
        super().__init__()
        self.scores = nn.Embedding(items + 1, items)

    def forward(self, histories):
        return self.scores(histories[:, -1])
"""


def gputide(state, *arguments):
    assert not app([*map(str, arguments), f"--state-dir={state.root}"], standalone_mode=False)


def import_shop(state, scratch, *options):
    events = [
        (user, ITEMS[(number**2 + day) % len(ITEMS)], OPENING + timedelta(day, minutes=number))
        for number, user in enumerate(USERS)
        for day in range(5)
    ]
    items = [(item, f"Synthetic {n}", ("even", "odd")[n % 2], n) for n, item in enumerate(ITEMS)]
    for name, rows in {
        "events.csv": [("user_id", "item_id", "timestamp"), *events],
        "items.csv": [("item_id", "title", "category", "price"), *items],
    }.items():
        with (scratch / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    gputide(state, "import", scratch / "events.csv", "--items", scratch / "items.csv", *options)


def train(state, scratch):
    local = ("train", "--local", "--set=training.max_steps=20", "--set=training.batch_size=16")
    gputide(state, *local)
    (scratch / "last_item.py").write_text(OWN_CLASS)
    gputide(state, *local, f"--set=model.class={scratch}/last_item.py:LastItem")
    gputide(state, "models", "promote", "v2")
    gputide(state, "models", "promote", "v1")


def go_shopping(state):
    """A guest who logs in and buys from a list, changes to the catalogue, and an erasure."""
    at = (f"2026-01-10T12:00:{second:02}Z" for second in count())
    with RunningGateway(gateway_spec(state.root)) as gateway:
        shown = gateway.ask(user_id=USERS[0], placement="home")["request_id"]
        login = {"user_id": USERS[0], "session_id": SESSION}
        for event in [
            {"item_id": ITEMS[1], "session_id": SESSION},
            {"item_id": ITEMS[2], "type": "cart", "request_id": shown, **login},
            {"item_id": ITEMS[2], "type": "purchase", "order_id": "1", "event_id": "e", **login},
            {"item_id": ITEMS[-1], "user_id": USERS[1], "request_id": shown},
            {"item_id": ITEMS[3], "user_id": ERASED_USER},
        ]:
            gateway.send(event | {"timestamp": next(at)})
        gateway.put({"item_id": ITEMS[4], "available": False}, {"item_id": "new", "price": 9.5})
        gateway.http.delete(f"/v1/users/{ERASED_USER}").raise_for_status()
    (state.root / "token").unlink()


def run_jobs(state, scratch):
    """One job in each state, with a controller that is killed while the last one runs."""
    world = World(state.root)
    world.database = open_database(state.journal)
    world.workspaces = Workspaces(
        state, world.config, simulated=True, export=export_in_a_child, diagnose=diagnose_job
    )
    world.start_controller()

    ReportSettings.of(world.config, simulated=True).write(state)
    world.loop.create_task(world.recorder.run())
    world.run_until(world.all_serve)

    def retraining():
        return world.jobs.submit(Submission(min_gpus=2), lendable_gpus=2).id

    def finish(job, exit_code, work=lambda _: None):
        lease = world.run_until_job_runs(job)
        world.run_for(12)
        work(state.jobs / job)
        log_path(state, job).write_text(f"{job} exits with {exit_code} ✓\n")
        lease.exit_code = exit_code
        world.run_until(lambda: world.jobs.get(job).finished)

    finish(retraining(), 0, functools.partial(retrain, state))
    finish(world.submit(), 3)
    assert retraining() == STOPPED_JOB
    world.run_until_job_runs(STOPPED_JOB)
    world.gateway.rps, quiet_rps = RUSH_RPS, world.gateway.rps
    world.run_until(world.all_serve)
    world.gateway.rps = quiet_rps
    world.call(world.controller.cancel, world.submit())
    world.submit()
    world.order("freeze", starts="2026-11-27", lasts="3d", owner="Zoë", reason="Black Friday")
    world.order("sale", starts="2026-12-26", rps=70)
    world.order("cordon", gpu="gpu-1", lasts="1m")
    world.run_for(330)
    world.run_until_job_runs(STOPPED_JOB)
    world.close()
    stop_part_way(state, scratch)


def retrain(state, job, **options):

    registry, timer = Registry(state.models), StepTimer(job / "run", 0, 1)
    train_model(job / "data", job / "run", registry, TRAINING, timer=timer, **options)
    timer.close()


def stop_part_way(state, scratch):
    job, asks = state.jobs / STOPPED_JOB, count()

    events = pq.read_table(job / "data" / "events.parquet").to_batches()
    write_dataset(events, job / "data", shard_events=80)
    pin_code(state.jobs / "job-2" / "run", f"{scratch}/last_item.py:LastItem")
    retrain(state, job, should_stop=lambda: next(asks) == STOPPED_AFTER)


def use_redis(state, scratch):
    """Its append-only file is plain commands, which any later server takes."""
    live = StateFolder(Path("redis").resolve())
    with RedisServer(scratch / "server", "--aof-use-rdb-preamble", "no") as server:
        import_shop(live, scratch, f"--set=store.url={server.patient_url}")
        shutil.copytree(state.models, live.models)
        go_shopping(live)
        found = reading.events(live.events)
    shutil.rmtree(live.models)
    [manifest] = (scratch / "server").rglob("*.manifest")
    parts = [manifest.with_name(line.split()[1]) for line in manifest.read_text().splitlines()]
    (live.root / "commands.aof").write_bytes(b"".join(map(Path.read_bytes, parts)))
    (live.events / "redis.url").unlink()  # The tests write their own server's.
    (live.events / "snapshots.json").unlink()  # It lists only the reading's temporary file.
    return found


def write_elsewhere(folder):

    ledger = Ledger(folder / "ledger.json")
    ledger.note_leaving("GPU-a", 12.5, ["0000:05:00.0"])
    Copier(lambda *_: DiskSpeed(500, 9000, "nvme0n1", "nvme"))._speed(folder)
    S3Binding("s3://shop/models", None, "eu-west-1", Path("/etc/gputide/s3"), None).remember(folder)


def main(scratch):
    state, contents = StateFolder(Path("state").resolve()), {"network": reading.network()}
    with reading.narrow_network():
        import_shop(state, scratch)
        train(state, scratch)
        go_shopping(state)
        run_jobs(state, scratch)
        contents["redis"] = use_redis(state, scratch)
    write_elsewhere(Path("elsewhere"))
    contents["elsewhere"] = reading.elsewhere(Path("elsewhere"))
    copy = StateFolder(shutil.copytree(state.root, scratch / "copy"))
    contents["events"] = reading.events(copy.events)
    for part in ("journal", "job_folders", "telemetry", "models", "answers", "resumed"):
        contents[part] = getattr(reading, part)(copy)
    Path("contents.json").write_text(json.dumps(reading.as_json(contents), indent=1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
