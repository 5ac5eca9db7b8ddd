import pytest

from tests.promises.stored import VERSIONS, Release


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """Each as it was stored. Opening one may change it, so take a `copy` for that."""
    return {
        version: Release.unpack(version, tmp_path_factory.mktemp(version)) for version in VERSIONS
    }
