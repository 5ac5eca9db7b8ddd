"""The training loop. Every rank runs it, on its share of each batch."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from gputide.models.settings import TrainingSettings
from gputide.models.training.checkpoint import Checkpoint, UnusableCheckpointError
from gputide.models.training.ranks import Ranks
from gputide.models.training.samples import Samples
from gputide.models.training.schedule import Schedule

CHECKPOINT_EVERY_S = 15.0
_WEIGHT_DECAY = 0.1


class Trainer:
    def __init__(
        self,
        network: nn.Module,
        samples: Samples,
        settings: TrainingSettings,
        run_dir: Path,
        ranks: Ranks,
        device: torch.device,
    ) -> None:
        self._network = network.to(device)
        self._samples = samples
        self._ranks = ranks
        self._device = device
        self._schedule = Schedule(len(samples), settings)
        self._optimiser = torch.optim.AdamW(
            network.parameters(), betas=(0.9, 0.98), weight_decay=_WEIGHT_DECAY, fused=True
        )
        self._checkpoint = Checkpoint(
            run_dir / "checkpoint.safetensors", network, self._optimiser, settings
        )
        self._saved_at_s = time.monotonic()

    def run(self, should_stop: Callable[[], bool]) -> bool:
        """True once trained; false if told to stop first, with the work so far saved."""
        # Restore first: `replicate` then keeps rank 0 from saving while another rank still reads.
        first_step = self._restore()
        replica = self._ranks.replicate(self._network)
        steps = self._schedule.steps
        for step in range(first_step, steps):
            if should_stop():
                self._save(step)
                self._ranks.say(f"Stopped after step {step} of {steps}; checkpoint saved")
                return False
            if time.monotonic() - self._saved_at_s >= CHECKPOINT_EVERY_S:
                self._save(step)
            loss = self._step(replica, step)
            if (step + 1) % math.ceil(steps / 10) == 0 or step + 1 == steps:
                self._ranks.say(f"Step {step + 1} of {steps}: loss {loss:.3f}")
        self._save(steps)
        return True

    def _step(self, replica: nn.Module, step: int) -> torch.Tensor:
        """Updates the weights, and returns the mean loss on this rank's share."""
        everyones = self._schedule.samples_at(step)
        own = everyones[self._ranks.own :: self._ranks.count]
        # A rank with no share must still join the all-reduce: it takes a sample at weight zero.
        batch = self._samples.batch(own if len(own) else everyones[:1], self._device)
        # Gradients are averaged over ranks; this makes that the mean over the whole batch.
        weight = len(own) * self._ranks.count / len(everyones)

        logits = replica(batch.histories, batch.popularity)
        loss = nn.functional.cross_entropy(logits, batch.targets)
        self._optimiser.zero_grad()
        torch.autograd.backward(loss * weight)
        for group in self._optimiser.param_groups:
            group["lr"] = self._schedule.learning_rate_at(step)
        self._optimiser.step()
        return loss.detach()

    def _restore(self) -> int:
        try:
            step = self._checkpoint.restore()
        except UnusableCheckpointError as error:
            self._ranks.say(f"Starting again, because {error}")
            return 0
        if step:
            self._ranks.say(f"Resuming after step {step} of {self._schedule.steps}")
        return step

    def _save(self, step: int) -> None:
        if self._ranks.leads:
            self._checkpoint.save(step)
        self._saved_at_s = time.monotonic()
