"""Where snapshots were written, so that an erasure reaches them. It needs the archive's lock."""

import json
from pathlib import Path

from gputide.models.events.files import read_if_present, remove_partial_files, replacing

_FILE = "snapshots.json"


def remember_snapshot(directory: Path, snapshot: Path) -> None:
    # Relative inside the state folder, so that the list holds when that is moved or copied.
    state = directory.resolve().parent
    names = {
        str(path.relative_to(state) if path.is_relative_to(state) else path)
        for path in [*existing_snapshots(directory), snapshot.resolve()]
    }
    with replacing(directory / _FILE) as file:
        file.write(json.dumps(sorted(names)).encode())


def existing_snapshots(directory: Path) -> list[Path]:
    """It also clears away the half-written ones, which hold events too."""
    state = directory.resolve().parent
    paths = [state / name for name in json.loads(read_if_present(directory / _FILE) or "[]")]
    for path in paths:
        remove_partial_files(path.parent)
    return [path for path in paths if path.exists()]
