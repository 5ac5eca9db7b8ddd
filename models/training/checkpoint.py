"""A run's weights, optimiser state and step, in one safetensors file."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from gputide.models.errors import ModelsError
from gputide.models.records import NewerFormatError, write_atomically
from gputide.models.settings import TrainingSettings

FORMAT = 1


class UnusableCheckpointError(ModelsError):
    """The run cannot go on from this checkpoint, but can start again."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    networks: nn.Module
    optimiser: torch.optim.Optimizer
    settings: TrainingSettings

    def save(self, step: int) -> None:
        tensors = {f"networks/{name}": value for name, value in self.networks.state_dict().items()}
        for parameter, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{parameter}/{name}": value for name, value in state.items()}
        tensors["step"] = torch.tensor(step)
        metadata = {
            "format": str(FORMAT),
            "settings": self.settings.model_dump_json(),
            "sha256": _checksum(tensors),
        }
        write_atomically(self.path, safetensors.torch.save(tensors, metadata))

    def restore(self) -> int:
        """Loads the networks and the optimiser, and returns how many steps they have taken."""
        if not self.path.exists():
            return 0
        tensors = self._read()
        weights = {}
        states: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            match key.split("/"):
                case ["networks", name]:
                    weights[name] = value
                case ["optimiser", parameter, name]:
                    states[int(parameter)][name] = value
        self.networks.load_state_dict(weights)
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": states})
        return int(tensors["step"])

    def _read(self) -> dict[str, Tensor]:
        try:
            with safe_open(self.path, framework="pt") as file:
                metadata = file.metadata()
            if (found := int(metadata["format"])) > FORMAT:
                raise NewerFormatError(self.path, found, FORMAT)
            tensors = safetensors.torch.load(self.path.read_bytes())
            intact = metadata["sha256"] == _checksum(tensors)
            settings = json.loads(metadata["settings"])
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UnusableCheckpointError(f"{self.path} is damaged ({error})") from error
        if not intact:
            raise UnusableCheckpointError(f"{self.path} is damaged (wrong checksum)")
        if settings != self.settings.model_dump():
            raise UnusableCheckpointError(f"{self.path} was made with other training settings")
        return tensors


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].cpu().numpy().tobytes())
    return digest.hexdigest()
