"""Reads safetensors without holding the interpreter's lock.

The library holds it while it copies from bytes, which stops a gateway for a second a gigabyte.
"""

import json

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

_TYPES = {"F32": "<f4", "I32": "<i4"}


def load_tensors(content: bytes) -> dict[str, Tensor]:
    start = 8 + int.from_bytes(content[:8], "little")
    header = dict(json.loads(content[8:start]))
    header.pop("__metadata__", None)
    if any(entry["dtype"] not in _TYPES for entry in header.values()):
        return safetensors.torch.load(content)
    data, tensors = memoryview(content)[start:], {}
    for name, entry in header.items():
        values = np.frombuffer(data[slice(*entry["data_offsets"])], _TYPES[entry["dtype"]])
        tensors[name] = torch.from_numpy(values.reshape(entry["shape"]).copy())
    return tensors
