"""This process's place among those that train together; alone, it is rank 0 of 1."""

from dataclasses import dataclass
from typing import Self

from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

# One bucket for all gradients: a round among the ranks costs more than the bytes in it.
_BUCKET_MB = 256


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1

    @classmethod
    def current(cls) -> Self:
        if not distributed.is_initialized():
            return cls()
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def leads(self) -> bool:
        return self.own == 0

    def replicate(self, network: nn.Module) -> nn.Module:
        """Waits for all ranks; from then on, each backward pass averages their gradients."""
        if self.count == 1:
            return network
        return DistributedDataParallel(network, bucket_cap_mb=_BUCKET_MB)

    def say(self, line: str) -> None:
        if self.leads:
            print(line, flush=True)
