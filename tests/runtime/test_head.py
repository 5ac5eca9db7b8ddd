"""Ray's head, with a shell script in the place of `ray start`."""

import shutil

import pytest

from gputide.admin.offline import StoredSite
from gputide.base.errors import GputideError
from gputide.config.loading import load_config
from gputide.config.state import StateFolder
from gputide.controller.journal.database import open_database
from gputide.fabric import ray_process
from gputide.runtime import head
from gputide.runtime.layout import SiteOptions, lay_out_simulated


def test_a_head_whose_raylet_dies_ends_with_the_cause_and_records_it(
    state_dir, tmp_path, monkeypatch
):
    (tmp_path / "raylet").symlink_to(shutil.which("sleep"))
    script = f"""
        mkdir -p session_2026/logs; echo 'Check failed: no port' > session_2026/logs/raylet.out
        {tmp_path}/raylet 0.1 & exec sleep 20"""
    monkeypatch.setattr(ray_process, "python_module", lambda *_: ["sh", "-c", script])
    state = StateFolder(state_dir)
    with lay_out_simulated(SiteOptions(state, load_config(None), 0, 0, 0)) as layout:
        open_database(state.journal).close()
        with pytest.raises(GputideError, match=r"^its raylet died: no port$"):
            head.run_head(layout.plan)
    (entry,) = StoredSite(state).history(10)
    assert entry.code == "start_failed"
    assert entry.reason == "Ray's head did not start: its raylet died: no port"
