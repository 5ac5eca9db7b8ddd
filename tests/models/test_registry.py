import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gputide.models.errors import ModelsError
from gputide.models.model_info import HeldOutScores
from gputide.models.registry import Registry
from tests.models.facts import model_facts

FILES = {"weights.safetensors": b"weights"}


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path / "models")


def test_a_new_registry_is_empty(registry):
    assert registry.versions() == []
    assert registry.live_version() is None


def test_a_model_is_live_only_once_promoted(registry):
    added = registry.add(model_facts(held_out=HeldOutScores(50, 0.8, 0.3, 0.5, 0.1)), FILES)
    assert registry.live_version() is None

    registry.promote("v1")
    reopened = Registry(registry.directory)
    assert reopened.live_version() == "v1"
    assert reopened.info("v1") == added
    assert reopened.read_files("v1") == FILES


def test_writers_at_once_each_get_their_own_version(registry):
    def add(number):
        return Registry(registry.directory).add(model_facts(events=number), FILES).version

    with ThreadPoolExecutor(4) as pool:
        versions = list(pool.map(add, range(12)))
    assert registry.versions() == [f"v{number}" for number in range(1, 13)]
    assert [registry.info(version).events for version in versions] == list(range(12))


def test_a_killed_writer_leaves_nothing_in_the_next_version(registry):
    (registry.directory / ".staging").mkdir(parents=True)
    (registry.directory / ".staging" / "half-written").touch()
    assert registry.versions() == []

    registry.add(model_facts(), FILES)
    assert not (registry.directory / "v1" / "half-written").exists()


@pytest.mark.parametrize("name", ["weights.safetensors", "model.json"])
@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(b"{"), lambda path: path.unlink()], ids=["cut", "gone"]
)
def test_a_damaged_model_is_not_promoted_and_blocks_no_other(registry, name, damage):
    registry.add(model_facts(), FILES)
    damage(registry.directory / "v1" / name)
    with pytest.raises(ModelsError, match="damaged"):
        registry.promote("v1")
    assert registry.live_version() is None
    assert registry.add(model_facts(), FILES).version == "v2"


def test_a_model_that_is_not_finite_is_not_promoted(registry):
    registry.add(model_facts(finite=False), FILES)
    with pytest.raises(ModelsError, match="not finite"):
        registry.promote("v1")


@pytest.mark.parametrize("version", ["v2", "latest", "../models/v1"])
def test_an_unknown_version_is_refused_with_the_known_ones(registry, version):
    registry.add(model_facts(), FILES)
    with pytest.raises(ModelsError, match="it holds v1"):
        registry.promote(version)


def test_a_newer_format_asks_for_an_upgrade(registry):
    registry.add(model_facts(), FILES)
    (registry.directory / "v1" / "model.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(ModelsError, match=r"format 2.*upgrade"):
        registry.info("v1")


def test_status_can_read_models_without_heavy_imports():
    script = (
        "import sys, gputide.models.registry, gputide.models.settings,"
        " gputide.models.training.outcome;"
        "print(*{'torch', 'numpy', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
