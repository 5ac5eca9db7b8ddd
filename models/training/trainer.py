"""The training loop. Every rank runs it, on its share of each batch."""

import math
import random
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gputide.models.errors import ModelsError
from gputide.models.settings import TrainingSettings
from gputide.models.training.checkpoint import Checkpoint
from gputide.models.training.checkpoints import Checkpoints
from gputide.models.training.feed import Feed
from gputide.models.training.weights import Weights

# Asking whether to stop makes the CPU wait for the GPU, which then waits for the CPU.
_CUDA_STEPS_PER_ASK = 4


class Trainer:
    """Goes on from `start`, whose tensors `weights` must hold already."""

    def __init__(
        self,
        weights: Weights,
        feed: Feed,
        start: Checkpoint,
        checkpoints: Checkpoints,
        settings: TrainingSettings,
    ) -> None:
        self._weights, self._feed, self._checkpoints = weights, feed, checkpoints
        self._ranks, self._timer, self._schedule = feed.ranks, feed.timer, feed.schedule
        self._saved = start
        self._save_every_s = settings.checkpoint_every_s
        self._tried_to_save_s = time.monotonic()
        self._steps_per_ask = _CUDA_STEPS_PER_ASK if feed.device.type == "cuda" else 1
        self._in_bfloat16 = settings.mixed_precision and has_bfloat16(feed.device)

    def run(self, should_stop: Callable[[], bool]) -> bool:
        """True once trained; false if told to stop first, with the work so far saved."""
        done, last, phase = self._saved.step, self._schedule.steps, self._timer.phase
        stop = done < last and should_stop()
        with closing(self._feed.steps(done)) as steps, closing(self._checkpoints.progress):
            while done < last and not stop:
                if time.monotonic() - self._tried_to_save_s >= self._save_every_s:
                    self._save(done)
                step, done = next(steps), done + 1
                with phase("copy"):
                    batch = [part.to(self._feed.device, non_blocking=True) for part in step.tensors]
                with phase("compute"):
                    loss = self._add_gradients(batch, step.seed) if batch else None
                with phase("all_reduce"):
                    for gradient in self._weights.gradients:
                        self._ranks.add_up(gradient)
                    # A vote among the ranks, which costs least now that they are in step.
                    stop = done < last and done % self._steps_per_ask == 0 and should_stop()
                with phase("compute"):
                    self._update_weights(step.number)
                self._timer.end_step(done, step.samples, loss)
                self._report(done, loss)
        saved = "checkpoint saved" if self._save(done) else "not saved"
        if stop:
            self._ranks.say(f"Stopped after step {done} of {last}; {saved}")
        return not stop

    def _add_gradients(self, tensors: list[Tensor], seed: int) -> Tensor:
        """Returns the mean loss on this rank's share."""
        *inputs, targets, weights = tensors
        recipe, device = self._feed.recipe, self._feed.device
        seed_everything(seed, device)
        with recipe.running():
            with torch.autocast(device.type, torch.bfloat16, self._in_bfloat16):
                logits = recipe.logits(self._weights.current, inputs)
            log_chances = logits.log_softmax(dim=1).take(targets)
            # A shop's own model may rule an item out, and can then learn nothing from its sales.
            ruled_out = log_chances.isneginf()
            loss = -log_chances.masked_fill(ruled_out, 0) @ weights
            torch.autograd.backward(loss)
        return loss.detach() / weights.masked_fill(ruled_out, 0).sum().clamp(min=1e-30)

    def _update_weights(self, step: int) -> None:
        self._weights.descend(self._schedule.learning_rate_at(step))
        if self._ranks.leads:
            self._weights.update_average(self._schedule.averaging_rate_at(step))
            if step + 1 == self._schedule.rehearsal_steps:
                self._weights.end_rehearsal()

    def _report(self, done: int, loss: Tensor | None) -> None:
        if not self._ranks.leads:
            return
        steps = self._schedule.steps
        self._checkpoints.progress.write(done)
        if loss is not None and (done % math.ceil(steps / 10) == 0 or done == steps):
            self._ranks.say(f"Step {done} of {steps}: loss {loss:.3f}")

    def _save(self, step: int) -> bool:
        """Training is worth more than a checkpoint, so a failure does not end the run."""
        if self._ranks.leads and step != self._saved.step:
            try:
                with self._timer.phase("checkpoint"):
                    tensors = self._weights.tensors()
                    self._checkpoints.save(replace(self._saved, step=step, tensors=tensors))
                self._saved = replace(self._saved, step=step)
            except ModelsError as error:
                self._ranks.say(
                    f"The checkpoint of step {step} was not saved. {error} "
                    f"A resumed run would go on after step {self._saved.step}."
                )
        self._tried_to_save_s = time.monotonic()
        return step == self._saved.step


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def seed_everything(seed: int, device: torch.device) -> None:
    """Python's and NumPy's generators too, which a shop's own module may use."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
