"""The last step that a run finished, so that after a kill it can say how many it repeats."""

import json
import os
from contextlib import suppress
from pathlib import Path

FORMAT = 1


class Progress:
    """Overwritten in place and never synced, as it is written every step. It only informs."""

    def __init__(self, run_dir: Path) -> None:
        self._path = run_dir / "progress.json"
        self._descriptor: int | None = None

    def read(self) -> int:
        try:
            return int(json.loads(self._path.read_bytes())["step"])
        except (OSError, ValueError, KeyError, TypeError):
            return 0

    def write(self, step: int) -> None:
        with suppress(OSError):
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666)
            os.pwrite(self._descriptor, b'{"format": %d, "step": %10d}\n' % (FORMAT, step), 0)

    def close(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                os.close(self._descriptor)
            self._descriptor = None
