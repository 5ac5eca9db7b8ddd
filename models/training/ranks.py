"""This process's place among those that train together; alone, it is rank 0 of 1."""

from dataclasses import dataclass
from typing import Self, TypeVar, cast

from torch import Tensor, distributed

T = TypeVar("T")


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

    def from_leader(self, value: T | None) -> T:
        """Gives every rank the value that rank 0 passes."""
        values = [value]
        if self.count > 1:
            distributed.broadcast_object_list(values)
        return cast(T, values[0] if value is None else value)

    def add_up(self, tensor: Tensor) -> None:
        if self.count > 1:
            distributed.all_reduce(tensor)

    def say(self, line: str) -> None:
        if self.leads:
            print(line, flush=True)
