"""The training loop. Every rank runs it, on its share of each batch."""

import copy
import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn

from gputide.models.network.next_order import NextOrderNetwork
from gputide.models.settings import TrainingSettings
from gputide.models.training.checkpoint import Checkpoint, UnusableCheckpointError
from gputide.models.training.ranks import Ranks
from gputide.models.training.schedule import Schedule

CHECKPOINT_EVERY_S = 15.0
_WEIGHT_DECAY = 0.1


class Trainer:
    """Yields `average`, the running average of the weights, and `rehearsed`, its earlier self."""

    def __init__(
        self,
        network: NextOrderNetwork,
        schedule: Schedule,
        settings: TrainingSettings,
        run_dir: Path,
        ranks: Ranks,
        device: torch.device,
    ) -> None:
        self._network = network.to(device)
        self.average = copy.deepcopy(network)
        self.rehearsed = copy.deepcopy(network)
        self._seed = settings.seed
        self._ranks = ranks
        self._device = device
        self._schedule = schedule
        self._optimiser = torch.optim.AdamW(
            network.parameters(), betas=(0.9, 0.98), weight_decay=_WEIGHT_DECAY, fused=True
        )
        networks = nn.ModuleDict(
            {"current": network, "average": self.average, "rehearsed": self.rehearsed}
        )
        self._checkpoint = Checkpoint(
            run_dir / "checkpoint.safetensors", networks, self._optimiser, settings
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
            if self._ranks.leads:
                self._update_average(step)
            if (step + 1) % math.ceil(steps / 10) == 0 or step + 1 == steps:
                self._ranks.say(f"Step {step + 1} of {steps}: loss {loss:.3f}")
        self._save(steps)
        return True

    def _step(self, replica: nn.Module, step: int) -> torch.Tensor:
        """Updates the weights, and returns the mean loss on this rank's share."""
        ranks, samples = self._ranks, self._schedule.samples_at(step)
        rows = samples.rows_at(step, self._seed)
        # A rank with no share must still join the all-reduce: it takes a row at weight zero.
        has_share = ranks.own < len(rows)
        share = slice(ranks.own, None, ranks.count) if has_share else slice(1)
        rng = np.random.default_rng([self._seed, step])
        batch = samples.batch(rows, share, rng, self._device)
        torch.manual_seed(rng.integers(2**62) + ranks.own)  # for dropout

        logits = replica(batch.grid, batch.candidates).add_(batch.corrections)
        loss: torch.Tensor = -logits.log_softmax(dim=1).take(batch.targets) @ batch.weights
        self._optimiser.zero_grad()
        # Gradients are averaged over ranks; this makes that the mean over the whole batch.
        torch.autograd.backward(loss * ranks.count * has_share)
        for group in self._optimiser.param_groups:
            group["lr"] = self._schedule.learning_rate_at(step)
        self._optimiser.step()
        return loss.detach() / batch.weights.sum()

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        pairs = zip(self.average.parameters(), self._network.parameters(), strict=True)
        for average, current in pairs:
            average.lerp_(current, self._schedule.averaging_rate_at(step))
        if step + 1 == self._schedule.rehearsal_steps:
            self.rehearsed.load_state_dict(self.average.state_dict())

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
