"""Weights that were trained elsewhere. Reading them runs no code."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from gputide.models.errors import BadDataError

# Where training scripts keep the state dict in a checkpoint.
_NESTS = ("state_dict", "model_state_dict", "model")
# Added by DistributedDataParallel, torch.compile and a Lightning module.
_WRAPPERS = ("module.", "_orig_mod.", "model.")


def load_weights(network: nn.Module, path: Path, items: int) -> None:
    given, own = _read(path), network.state_dict()
    while not given.keys() <= own.keys() and (wrapper := _shared_wrapper(given)):
        given = {name.removeprefix(wrapper): tensor for name, tensor in given.items()}

    # Of tied weights, safetensors keeps one name.
    filled = {own[name].data_ptr() for name in given.keys() & own.keys()}
    problems = [
        *(f"{name} is missing" for name in own if own[name].data_ptr() not in filled),
        *(f"{name} is not in the class" for name in given if name not in own),
        *(
            f"{name} has shape {list(given[name].shape)}, not {list(own[name].shape)}"
            for name in own
            if name in given and given[name].shape != own[name].shape
        ),
    ]
    if problems:
        more = f", and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise BadDataError(
            f"{path} does not fit {type(network).__name__}({items}): {'; '.join(problems[:3])}"
            f"{more}. Check the class, and that the {items:,} ids are the model's items, "
            "with no padding or unknown header among them."
        )
    network.load_state_dict(given, strict=False)


def _read(path: Path) -> dict[str, Tensor]:
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            is_safetensors = file.read(9)[8:] == b"{"
            file.seek(0)
            found = (
                safetensors.torch.load(file.read())
                if is_safetensors
                else torch.load(file, "cpu", weights_only=True)
            )
    except Exception as error:  # Each format has its own many ways to fail.
        if isinstance(error, OSError) and error.filename:
            raise BadDataError(f"Cannot read the weights {path}: {error.strerror}.") from error
        raise _not_weights(path) from error
    if isinstance(found, Mapping):
        found = next((found[n] for n in _NESTS if isinstance(found.get(n), Mapping)), found)
    if not (
        isinstance(found, Mapping)
        and all(isinstance(n, str) and isinstance(t, Tensor) for n, t in found.items())
    ):
        raise _not_weights(path)
    return dict(found)


def _shared_wrapper(weights: Mapping[str, Tensor]) -> str | None:
    return next((w for w in _WRAPPERS if all(name.startswith(w) for name in weights)), None)


def _not_weights(path: Path) -> BadDataError:
    return BadDataError(
        f"{path} is neither safetensors nor a plain state dict, or it is cut short. Pickled "
        "objects are never loaded; save it with torch.save(model.state_dict(), FILE)."
    )
