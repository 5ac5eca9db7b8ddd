"""A run's ranks, however many, share out the same batches."""

import contextlib
import os
from collections import Counter
from itertools import islice

import pytest
import torch

from gputide.models.registry.versions import Registry
from gputide.models.settings import TrainingSettings
from gputide.models.training.batches import BuiltInRecipe
from gputide.models.training.dataset import open_dataset
from gputide.models.training.feed import Feed, Schedule
from gputide.models.training.ranks import NoTimer, Ranks
from gputide.models.training.run import train_model
from tests.models.runs import LAST_ITEM, own_code, stop_after, write_shards

# Every event has an item of its own, which so names the sample.
ROWS = [(f"user-{user}", f"item-{user:02}-{day}", day) for user in range(12) for day in range(5)]


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("data"), ROWS, shard_events=20)


def test_resumed_at_other_sizes_an_epoch_has_each_sample_once(data_dir):
    dataset, settings = open_dataset(data_dir), TrainingSettings(epochs=2, batch_size=4)
    schedule = Schedule(dataset.samples({}), dataset.samples({}), 2, settings)
    by_step = [[] for _ in range(schedule.steps)]
    for first, last, count in ((0, 5, 1), (5, 19, 3), (19, None, 2)):
        for ranks in (Ranks(own, count) for own in range(count)):
            parts = (schedule, BuiltInRecipe(), ranks, torch.device("cpu"), NoTimer())
            feed = Feed(lambda shard, _: dataset.shard(shard), *parts)
            for step in islice(feed.steps(first), last and last - first):
                by_step[step.number] += step.tensors[0].tolist() if step.samples else []

    half = schedule.steps // 2
    assert by_step[:half] != by_step[half:]
    for epoch in by_step[:half], by_step[half:]:
        seen = Counter(dataset.item_ids[item] for items in epoch for item in items)
        assert seen == {item: 1 for _, item, day in ROWS if day < 4}


TELLING = LAST_ITEM.replace(
    "        states =",
    """        if self.training:
            with open("seen", "a") as file:
                file.write("".join(f"{item} " for item in histories[:, -1].tolist()))
        states =""",
)


def train_in(folder, data_dir, **options):
    """For an epoch, noting in the file `seen` what each sample ends with."""
    folder.mkdir(exist_ok=True)
    run = (data_dir, folder / "run", Registry(folder / "models"))
    with contextlib.chdir(folder):
        settings = TrainingSettings(epochs=1, batch_size=4)
        return train_model(*run, settings, code=own_code(TELLING), **options)


def be_one_of_three_ranks(rank, folder, data_dir):
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/ranks", rank=rank, world_size=3)
    train_in(folder / "whole", data_dir)
    for run in ("resumed", "resized"):
        train_in(folder / run, data_dir, should_stop=stop_after(7))
    train_in(folder / "resumed", data_dir)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def test_real_ranks_resume_to_the_same_weights_or_alone_to_the_same_samples(data_dir, tmp_path):
    torch.optim.AdamW([torch.zeros(1)])  # Its imports take seconds, which a fork need not repeat.
    method = "spawn" if torch.cuda.is_available() else "fork"
    torch.multiprocessing.start_processes(
        be_one_of_three_ranks, (tmp_path, data_dir), nprocs=3, start_method=method
    )
    whole, resumed = (Registry(tmp_path / run / "models") for run in ("whole", "resumed"))
    assert resumed.read_files("v1") == whole.read_files("v1")

    held_out = train_in(tmp_path / "resized", data_dir).held_out.shoppers
    seen = (tmp_path / "resized" / "seen").read_text().split()
    assert len(seen) == len(set(seen)) == 12 * 4 - held_out
