import pytest

from gputide.models.registry.versions import Registry
from gputide.models.settings import TrainingSettings
from gputide.models.training.run import train_model
from tests.models.runs import stop_after, write_shards


@pytest.mark.usefixtures("gpus")
def test_on_a_gpu_a_run_learns_in_mixed_precision_and_resumes(tmp_path, capsys):
    rows = [(f"user-{n}", f"item-{(n + day) % 40}", day) for n in range(80) for day in range(8)]
    data = write_shards(tmp_path / "data", rows, shard_events=300)
    run = (data, tmp_path / "run", Registry(tmp_path / "models"), TrainingSettings(epochs=10))
    assert train_model(*run, device="cuda", should_stop=stop_after(2)) is None
    assert train_model(*run, device="cuda").held_out.ndcg > 0.9
    assert "Resuming after step 8 " in capsys.readouterr().out
