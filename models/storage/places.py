"""Chooses where a run's checkpoints go."""

from pathlib import Path

from gputide.models.storage.base import Storage
from gputide.models.storage.folder import FolderStorage


def checkpoint_storage(registry_folder: Path, run_dir: Path) -> Storage:
    """The run's folder."""
    return FolderStorage(run_dir)
