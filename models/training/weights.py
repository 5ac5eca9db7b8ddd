"""All that a step changes: the network, its running average, and the optimiser."""

import copy
from collections import defaultdict

import torch
from torch import Tensor, nn

_WEIGHT_DECAY = 0.1


class Weights:
    """`rehearsed` is what the `average` was when the rehearsal ended.

    `gradients` holds all gradients end to end, since a round among the ranks costs more than the
    bytes in it. Unlike DistributedDataParallel's buckets, its layout is the same after a resume,
    and so is the rounding of its sums.
    """

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self.current = network.to(device).train()
        self.average = copy.deepcopy(network)
        self.rehearsed = copy.deepcopy(network)
        self._networks = nn.ModuleDict(
            {"current": network, "average": self.average, "rehearsed": self.rehearsed}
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
        """Uses up the gradients."""
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate
        self._optimiser.step()
        for gradient in self.gradients:
            gradient.zero_()

    @torch.no_grad()
    def update_average(self, rate: float) -> None:
        torch._foreach_lerp_(self._averaged, self._trained, rate)

    def end_rehearsal(self) -> None:
        self.rehearsed.load_state_dict(self.average.state_dict())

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
