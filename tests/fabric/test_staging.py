"""Copies that are interrupted, damaged, outdated or too large."""

import os
import time

import pytest
from pydantic import ValidationError

from gputide.base.errors import HostError
from gputide.fabric.agent.messages import StagingRequest
from gputide.fabric.staging import copier
from gputide.fabric.staging.copies import JobNeeds, listing_of
from gputide.fabric.staging.stager import Stager
from tests.fabric.fake_host import Disks


class Rig:
    def __init__(self, root):
        self.root, self.disks, self.data = root, Disks(), root / "jobs" / "job-1" / "data"
        (self.data / "_shards").mkdir(parents=True)
        (self.data / "events.parquet").write_text("0123456789")
        (self.data / "_shards" / "a").write_text("shard")
        self.start_agent()

    def start_agent(self):
        folders = [self.root / "disk-100", self.root / "disk-900"]
        clock = iter(range(0, 10**6, 60)).__next__
        self.stager = Stager(self.root / "jobs", folders, self.disks.start, clock=clock)

    def look(self):
        return self.stager.keep({"job-1": JobNeeds(data=listing_of(self.data))}).copies["job-1"]

    def stage(self):
        assert self.look().state == "copying"
        return self.look()


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


def test_a_copy_outlives_its_agent_and_disks_are_measured_once(rig):
    copy = rig.stage().folder / "events.parquet"
    before = copy.stat().st_ctime_ns
    rig.start_agent()
    assert rig.stage().speed.mb_per_s == 900
    assert (copy.stat().st_ctime_ns, rig.disks.measured) == (before, ["disk-100", "disk-900"])


def test_no_call_queues_behind_one_that_waits_for_a_disk(rig):
    stager = Stager(rig.root / "jobs", [rig.root / "disk-100"], lambda order: stager.keep({}))
    with pytest.raises(HostError, match="earlier staging call has not returned"):
        stager.keep({})


def test_a_damaged_or_outdated_copy_is_made_again(rig):
    copy = rig.stage().folder
    (copy / "_shards" / "a").write_text("")
    assert (rig.stage().folder / "_shards" / "a").read_text() == "shard"

    (rig.data / "_shards" / "a").rename(rig.data / "_shards" / "b")
    assert listing_of(rig.stage().folder) == listing_of(rig.data)


@pytest.mark.parametrize(("begun", "resumed"), [("01234", True), ("01XX4", False)])
def test_a_half_copied_file_is_resumed_unless_its_checksum_is_wrong(rig, begun, resumed):
    listing, copy = listing_of(rig.data), rig.root / "copy"
    copy.mkdir()
    partial = copier._partial(copy / "events.parquet", listing["events.parquet"])
    partial.write_text(begun)
    os.link(partial, rig.root / "witness")
    copier.update_copy(rig.data, copy, listing)
    assert (copy / "events.parquet").read_text() == "0123456789"
    assert (copy / "events.parquet").samefile(rig.root / "witness") == resumed


def test_a_folder_that_cannot_be_used_is_passed_over_and_named(rig):
    (rig.root / "disk-900").touch()
    assert rig.stage().folder.parents[1].name == "disk-100"
    rig.disks.room["disk-100"] = 0
    os.utime(rig.data / "events.parquet", (0, time.time() + 1))
    problem = rig.stage().problem
    assert "disk-900 cannot be used" in problem
    assert "disk-100 has 0.0 MB free" in problem


@pytest.mark.parametrize(("job", "file"), [("..", "x"), ("job-1", "../x"), ("job-1", "/x")])
def test_a_name_cannot_lead_out_of_its_folder(job, file):
    StagingRequest(wanted={"job-1": {"data": {"x": (1, 1)}}})
    with pytest.raises(ValidationError):
        StagingRequest(wanted={job: {"data": {file: (1, 1)}}})
