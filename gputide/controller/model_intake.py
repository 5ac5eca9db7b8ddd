"""Takes in a model from another machine. The controller itself never runs a model's code."""

import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec

from gputide.errors import GputideError, UsageError
from gputide.fabric.processes.kept import python_module
from gputide.models.model_info import ModelFacts

MAX_MODEL_BYTES = 2**31
_TRIAL_TIMEOUT_S = 300

_FileName = Annotated[str, msgspec.Meta(pattern=r"^(?!model\.json)\w[\w.-]{0,99}\Z")]


class NewModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Travels as MessagePack."""

    facts: ModelFacts
    files: dict[_FileName, bytes]
    promote: bool = False


def decode_model(body: bytes | bytearray) -> NewModel:
    try:
        return msgspec.msgpack.decode(body, type=NewModel)
    except msgspec.DecodeError as error:
        raise UsageError(f"that is no model ({error}); use `gputide models add`") from None


def try_in_a_child(files: Mapping[str, bytes]) -> None:
    """The sender may have packages that the site lacks."""
    with tempfile.TemporaryDirectory(prefix="gputide-trial-") as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        command = python_module("gputide.models.custom.trial", folder)
        try:
            trial = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                errors="replace",
                timeout=_TRIAL_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise GputideError(
                f"on the site, the model gave no answer in {_TRIAL_TIMEOUT_S} s; it was not added"
            ) from None
    if trial.returncode:
        why = trial.stderr.strip().rpartition("\n")[2] or f"exit code {trial.returncode}"
        raise UsageError(f"the site tried the model and did not add it: {why}")
