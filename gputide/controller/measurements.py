"""What the controller has measured and keeps: shoppers' load, recalls' times and capacities."""

import sqlite3
from collections.abc import Mapping
from datetime import datetime

from pydantic import BaseModel

from gputide.lending.forecast.season import KEPT_SLOTS

STOP_JOB = "stop job"


class RecallTimes(BaseModel):
    time: datetime
    gpus: int
    took_s: float
    # GPUs move side by side, so each phase has the time of the one that was slowest in it.
    phases_s: dict[str, float]


class Measurements:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def load_history(self) -> dict[int, float]:
        return dict(self._database.execute("SELECT slot, rps FROM load"))

    def record_load(self, slot: int, rps: float) -> None:
        self._database.execute("REPLACE INTO load VALUES (?, ?)", (slot, rps))
        newest = "SELECT slot FROM load ORDER BY slot DESC LIMIT ?"
        self._database.execute(f"DELETE FROM load WHERE slot NOT IN ({newest})", (KEPT_SLOTS,))

    def recalls(self, limit: int) -> list[RecallTimes]:
        """The newest, oldest first."""
        query = "SELECT recall FROM recalls ORDER BY id DESC LIMIT ?"
        rows = self._database.execute(query, (limit,)).fetchall()
        return [RecallTimes.model_validate_json(text) for (text,) in reversed(rows)]

    def record_recall(self, recall: RecallTimes) -> None:
        query = "INSERT INTO recalls (recall) VALUES (?)"
        self._database.execute(query, (recall.model_dump_json(),))

    def facts(self) -> dict[str, float]:
        """The latest of each figure by which `simulate` models this site."""
        return dict(self._database.execute("SELECT name, value FROM facts"))

    def record_facts(self, facts: Mapping[str, float]) -> None:
        self._database.executemany("REPLACE INTO facts VALUES (?, ?)", facts.items())
