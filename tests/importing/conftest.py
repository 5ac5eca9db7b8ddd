import pytest

from gputide.models.events.store import open_store
from gputide.models.importing import ImportOptions, read_events


@pytest.fixture
def store(tmp_path):
    with open_store(tmp_path / "events") as store:
        yield store


@pytest.fixture
def write(tmp_path):
    def write(*lines, name="export"):
        path = tmp_path / name
        path.write_bytes(lines[0] if isinstance(lines[0], bytes) else "\n".join(lines).encode())
        return path

    return write


@pytest.fixture
def read(write):
    def read(*lines, **options):
        events, report = read_events([write(*lines)], ImportOptions(**options))
        return events.to_pydict(), report

    return read
