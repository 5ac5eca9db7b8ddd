"""The training loop, which every rank runs on its share of a batch, and the weights it changes."""

import copy
import math
import random
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from gputide.models.errors import ModelsError
from gputide.models.settings import TrainingSettings
from gputide.models.training.checkpoints import Checkpoint, Checkpoints
from gputide.models.training.feed import Feed

_WEIGHT_DECAY = 0.1

# Asking whether to stop makes each rank's CPU wait for the slowest, and a GPU may then idle.
_CUDA_STEPS_PER_ASK = 4


class Weights:
    """All that a step changes: the network, its running average, and the optimiser.

    `after_first_phase` is what the `average` was when the first phase ended. `gradients` holds all
    gradients end to end, since a round among the ranks costs more than the bytes in it. Unlike
    DistributedDataParallel's buckets, its layout is the same after a resume, and so is the rounding
    of its sums.
    """

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self.current = network.to(device).train()
        self.average = copy.deepcopy(network)
        self.after_first_phase = copy.deepcopy(network)
        # These keys name the tensors in checkpoints.
        self._networks = nn.ModuleDict(
            {"current": network, "average": self.average, "rehearsed": self.after_first_phase}
        )
        self._optimiser = torch.optim.AdamW(
            network.parameters(), betas=(0.9, 0.98), weight_decay=_WEIGHT_DECAY, fused=True
        )
        self._trained = _trained(network)
        self._averaged = _trained(self.average)
        by_type = defaultdict(list)
        for weights in self._trained:
            by_type[weights.dtype].append(weights)
        self.gradients = list(map(_share_gradient, by_type.values()))

    def descend(self, learning_rate: float) -> None:
        """Takes one step of the optimiser, and clears the gradients."""
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate
        self._optimiser.step()
        for gradient in self.gradients:
            gradient.zero_()

    @torch.no_grad()
    def update_average(self, rate: float) -> None:
        torch._foreach_lerp_(self._averaged, self._trained, rate)

    def end_first_phase(self) -> None:
        self.after_first_phase.load_state_dict(self.average.state_dict())

    @torch.no_grad()
    def result(self) -> nn.Module:
        """The average, with the buffers that training left, such as a batch norm's."""
        for average, current in zip(self.average.buffers(), self.current.buffers(), strict=True):
            average.copy_(current)
        return self.average

    def tensors(self) -> dict[str, Tensor]:
        tensors = {f"networks/{name}": value for name, value in self._networks.state_dict().items()}
        for parameter, state in self._optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{parameter}/{name}": value for name, value in state.items()}
        return tensors

    def load(self, tensors: dict[str, Tensor]) -> None:
        weights = {}
        states: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            match key.split("/", 2):
                case ["networks", *name]:
                    weights["/".join(name)] = value
                case ["optimiser", parameter, name]:
                    states[int(parameter)][name] = value
        self._networks.load_state_dict(weights)
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": states})


class Trainer:
    """The training loop. It goes on from `start`, whose tensors `weights` must hold already."""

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
            if step + 1 == self._schedule.first_phase_steps:
                self._weights.end_first_phase()

    def _report(self, done: int, loss: Tensor | None) -> None:
        if not self._ranks.leads:
            return
        steps = self._schedule.steps
        self._checkpoints.progress.write(done)
        if loss is not None and (done % math.ceil(steps / 10) == 0 or done == steps):
            self._ranks.say(f"Step {done} of {steps}: loss {loss:.3f}")

    def _save(self, step: int) -> bool:
        """Saves a checkpoint, and says whether it did. A failure does not end the run."""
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


def first_tensors(network: nn.Module) -> dict[str, Tensor]:
    """What `Weights.load` takes, for a run that starts from this network."""
    return {
        f"networks/{role}.{name}": value
        for role in ("current", "average", "rehearsed")
        for name, value in network.state_dict().items()
    }


def _trained(network: nn.Module) -> list[Tensor]:
    return [weights for weights in network.parameters() if weights.requires_grad]


def _share_gradient(parameters: list[Tensor]) -> Tensor:
    sizes = [weights.numel() for weights in parameters]
    gradient = parameters[0].new_zeros(sum(sizes))
    for weights, part in zip(parameters, torch.split(gradient, sizes), strict=True):
        weights.grad = part.view_as(weights)
    return gradient


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def seed_everything(seed: int, device: torch.device) -> None:
    """Seeds torch, and also Python and NumPy, whose generators a shop's own module may use."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
