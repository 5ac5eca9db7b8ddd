"""Where things are in a state folder."""

import os
from dataclasses import dataclass
from pathlib import Path

from gputide.errors import UsageError


@dataclass(frozen=True)
class StateFolder:
    root: Path

    @classmethod
    def at(cls, path: Path | None) -> "StateFolder":
        default = Path(os.getenv("XDG_STATE_HOME") or "~/.local/state") / "gputide"
        root = (path or default).expanduser().resolve()
        if root.exists() and not root.is_dir():
            raise UsageError(f"the state folder {root} is a file; give --state-dir a folder")
        return cls(root)

    def create(self) -> None:
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"cannot make the state folder {self.root}: {error.strerror}; "
                "choose another with --state-dir"
            ) from None

    @property
    def events(self) -> Path:
        return self.root / "events"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def journal(self) -> Path:
        return self.root / "journal.sqlite"

    @property
    def admin_token(self) -> Path:
        return self.root / "admin.token"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def jobs(self) -> Path:
        return self.root / "jobs"

    @property
    def uploads(self) -> Path:
        return self.root / "uploads"

    @property
    def lock(self) -> Path:
        return self.root / "site.lock"

    @property
    def run(self) -> Path:
        """What belongs to the running site alone. Emptied at each start."""
        return self.root / "run"

    @property
    def site_record(self) -> Path:
        return self.run / "site.json"

    @property
    def site_plan(self) -> Path:
        return self.run / "plan.json"

    @property
    def site_token(self) -> Path:
        """Between the controller, agents and gateways."""
        return self.run / "site.token"

    @property
    def ray_token(self) -> Path:
        return self.run / "ray.token"
