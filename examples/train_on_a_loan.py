"""An ordinary Ray Train script that survives a recall.

gputide jobs submit --gpus 1:all --working-dir examples --wait -- python train_on_a_loan.py
"""

import os
import sys
from pathlib import Path

import ray.train
import ray.train.torch
import torch
from safetensors.torch import load_file, save_file

from gputide.job import end_step, phase, should_stop

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 200
RUN_DIR = Path(os.environ["GPUTIDE_RUN_DIR"])
CHECKPOINT = RUN_DIR / "checkpoint.safetensors"


def train() -> None:
    network, step = torch.nn.Linear(8, 1), 0
    if CHECKPOINT.exists():
        saved = load_file(CHECKPOINT)
        step = int(saved.pop("step"))
        network.load_state_dict(saved)
    model = ray.train.torch.prepare_model(network)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05)
    context = ray.train.get_context()
    leads = context.get_world_rank() == 0
    if leads:
        print(f"From step {step}, with {context.get_world_size()} workers")

    # Every rank asks once a step, and all get the same answer.
    while step < STEPS and not should_stop():
        inputs = torch.randn(64, 8, device=ray.train.torch.get_device())
        with phase("compute"):  # This and `end_step` are for `gputide diagnose`.
            loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        step += 1
        end_step(step, len(inputs), loss.detach())

    if leads:
        save_file({**network.state_dict(), "step": torch.tensor(step)}, RUN_DIR / "partial")
        (RUN_DIR / "partial").replace(CHECKPOINT)
        print(f"Saved at step {step}")


if __name__ == "__main__":
    ray.train.torch.TorchTrainer(
        train,
        scaling_config=ray.train.ScalingConfig(
            num_workers=int(os.environ["GPUTIDE_NUM_GPUS"]),
            use_gpu=os.environ["GPUTIDE_USE_GPU"] == "1",
        ),
        run_config=ray.train.RunConfig(storage_path=str(RUN_DIR / "ray")),
    ).fit()
