"""Reads everything out of a stored folder, as JSON.

A release runs this on what it has just written, and the tests run it again with today's code.
"""

import contextlib
import dataclasses
import json
import tempfile
from datetime import timedelta
from pathlib import Path
from unittest import mock

import msgspec
import pyarrow.parquet as pq
from pydantic_core import to_jsonable_python
from safetensors.torch import load_file

from gputide.admin.models import ModelAdmin
from gputide.base.logs.job_output import read_output
from gputide.config.schema import Config
from gputide.controller.jobs.queue import JobQueue
from gputide.controller.jobs.workspace import log_path
from gputide.controller.journal.database import open_database
from gputide.controller.journal.entries import Journal
from gputide.controller.journal.measurements import Measurements
from gputide.controller.overrides import Overrides
from gputide.fabric.hardware.ledger import Ledger
from gputide.fabric.staging.copier import _Measurement
from gputide.insight.report.reading import read_report
from gputide.insight.report.settings import stored_settings
from gputide.insight.telemetry.reader import TelemetryReader
from gputide.models.data.events.event import Seen
from gputide.models.data.events.snapshot import write_snapshot
from gputide.models.data.events.store import open_store
from gputide.models.inference.recommender import Recommender
from gputide.models.network.transformer import NetworkShape
from gputide.models.registry.mirror import S3Binding
from gputide.models.registry.versions import Registry
from gputide.models.settings import TrainingSettings
from gputide.models.training.run import train_model
from gputide.models.training.run_folder import StepProgress, pin_code, read_outcome
from gputide.models.training.validation import recommend
from gputide.recording.step_files import read_windows
from gputide.recording.telemetry import read_samples
from tests.controller.world import OPENING
from tests.serving.shop import RunningGateway, gateway_spec

USERS = [f"user-{number}" for number in range(30)]
ITEMS = [f"SKU-{number}" for number in range(10)] + ["00417", "Tee/größe M 🧵"]
ERASED_USER = USERS[7]
SESSION = "session-1"
STOPPED_JOB, STOPPED_AFTER = "job-3", 3
TRAINING = TrainingSettings(max_steps=6, batch_size=16)


def as_json(value):
    return json.loads(json.dumps(to_jsonable_python(value, fallback=msgspec.to_builtins)))


def narrow_network():
    """Keeps the stored weights small."""
    build = NetworkShape.__init__

    def narrow(shape, items, **stored):
        build(shape, items, **{"width": 4, "layers": 1} | stored)

    return mock.patch.object(NetworkShape, "__init__", narrow)


def network():
    """A checkpoint does not say what it is of, so a real one resumes only in this shape."""
    return dataclasses.asdict(NetworkShape(len(ITEMS)))


def events(folder):
    with open_store(folder) as store, tempfile.TemporaryDirectory() as scratch:
        write_snapshot(store, Path(scratch))
        rows = pq.read_table(Path(scratch, "events.parquet")).to_pylist()
        histories = {user: _history(store, user, None) for user in USERS}
        return {
            "for_training": sorted(rows, key=lambda row: (row["timestamp"], row["user_id"])),
            "live": [event for batch in store.live_batches() for event in batch],
            "histories": histories | {SESSION: _history(store, None, SESSION)},
            "items": sorted(store.items_since(0)[1], key=lambda item: item.item_id),
            "live_counts": store.live_item_counts(0)[1],
        }


def _history(store, user_id, session_id):
    """The fields that every release has."""
    return [seen[:4] for seen in store.history(user_id, session_id, 500)]


def journal(state):
    with contextlib.closing(open_database(state.journal)) as database:
        entries, measured = Journal(database), Measurements(database)
        return {
            "entries": entries.entries(10**6),
            "placements": entries.placements(),
            "jobs": JobQueue(database, entries).all(),
            "overrides": Overrides(database, entries, lambda: OPENING).standing(),
            "load": measured.load_history(),
            "recalls": measured.recalls(100),
            "facts": measured.facts(),
        }


def job_folders(state):
    found = {}
    for job in sorted(state.jobs.iterdir()):
        output = read_output(log_path(state, job.name), 0).decode()
        found[job.name] = {"output": output, "outcome": read_outcome(job / "run")}
        if (job / "telemetry.jsonl").exists():
            found[job.name] |= _recordings(job)
    return found


def _recordings(job):

    return {
        "samples": read_samples(job / "telemetry.jsonl"),
        "steps": [read_windows(path) for path in sorted(job.glob("run/steps/*"))],
        "progress": StepProgress(job / "run").read(),
        "code": pin_code(job / "run", None),
    }


def telemetry(state):

    stored, period = TelemetryReader(state.telemetry), (OPENING, OPENING + timedelta(minutes=10))
    series = (
        each for scope in ("site", "host") for each in stored.series(scope, *period, 20).series
    )
    return {
        "series": {f"{each.subject} {each.name}": each for each in series},
        "timeline": stored.timeline(*period),
        "budget": stored.budget(0.99, period[1]),
        "profile": stored_settings(state, Config(), ()),
    }


def models(state):
    registry, shoppers = Registry(state.models), [[Seen(item)] for item in ITEMS]
    lists = {
        version: recommend(Recommender.load(registry, version, "cpu"), shoppers)
        for version in registry.versions()
    }
    return {"registry": ModelAdmin(state).models(), "lists": lists}


def answers(state):
    with RunningGateway(gateway_spec(state.root)) as gateway:
        replies = [
            *(gateway.ask(user_id=user) for user in (*USERS[:3], ERASED_USER)),
            gateway.ask(session_id=SESSION, categories=["even"]),
            gateway.ask("related", item_id=ITEMS[-1]),
            gateway.ask("rank", user_id=USERS[0], items=ITEMS),
        ]
    (state.root / "token").unlink()
    return [{name: reply[name] for name in reply.keys() - {"request_id"}} for reply in replies]


def resumed(state):
    """Finishes the stopped retraining, which changes the folder."""
    job = state.jobs / STOPPED_JOB
    with narrow_network():
        outcome = train_model(job / "data", job / "run", Registry(state.models), TRAINING)
    weights = load_file(state.models / outcome.version / "weights.safetensors")
    return {
        "version": outcome.version,
        "weights": {
            name: tensor.flatten().tolist()
            for name, tensor in weights.items()
            if name.startswith("network.")
        },
    }


def elsewhere(folder):
    """What is kept outside a plain state folder: on a host, or only with S3."""

    ledger = Ledger(folder / "ledger.json")
    return {
        "places": ledger.places,
        "disk": _Measurement.model_validate_json((folder / "speed.json").read_bytes()),
        "bucket": S3Binding.of(folder),
    }


def report(state):
    """The report on the site's whole life."""
    profile, now = stored_settings(state, Config(), ()), OPENING + timedelta(days=1)
    return read_report(state, profile, now, running=False, since=OPENING.isoformat())
