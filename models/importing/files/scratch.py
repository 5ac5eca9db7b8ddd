"""Temporary copies, for the libraries that can read only from a file."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gputide.models.errors import ModelsError


@contextmanager
def scratch_file(blocks: Iterable[bytes]) -> Iterator[Path]:
    """Its name is ours, so nothing in the user's file name can be taken for a pattern."""
    with tempfile.TemporaryDirectory(prefix="gputide-") as folder:
        path = Path(folder, "content")
        try:
            with path.open("wb") as file:
                file.writelines(blocks)
        except OSError as error:
            raise ModelsError(
                f"cannot unpack into {tempfile.gettempdir()} ({error.strerror}); "
                "make room there, or set TMPDIR."
            ) from error
        yield path
