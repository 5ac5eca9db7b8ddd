"""A program that prints which GPUs NVML lists (`nvml`), or CUDA starts on (`cuda N`), and exits.

Both libraries hold GPUs open and can hang, so neither runs in a process that lasts. This file
imports nothing of gputide's, to start quickly.
"""

import json
import sys
from typing import Any


def list_gpus(nvml: Any) -> dict[str, Any]:
    """The `gpus` that this process may open and the `faults` of others, or NVML's `error`."""
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        return {"error": str(error), "error_code": error.value}
    gpus, faults = [], []
    try:
        for index in range(nvml.nvmlDeviceGetCount()):
            try:
                gpus.append(_describe(nvml, nvml.nvmlDeviceGetHandleByIndex(index)))
            except nvml.NVMLError_NoPermission:
                continue  # A container or a scheduler keeps it from us, and from CUDA too.
            except nvml.NVMLError as error:
                faults.append(f"NVML cannot open its GPU number {index} ({error})")
    finally:
        nvml.nvmlShutdown()
    return {"gpus": gpus, "faults": faults}


def _describe(nvml: Any, handle: Any) -> dict[str, Any]:
    try:
        mig = bool(nvml.nvmlDeviceGetMigMode(handle)[0])
    except nvml.NVMLError:  # Most GPUs have no such mode.
        mig = False
    bus_id = nvml.nvmlDeviceGetPciInfo(handle).busId
    domain, _, rest = (bus_id.decode() if isinstance(bus_id, bytes) else bus_id).partition(":")
    return {
        "uuid": nvml.nvmlDeviceGetUUID(handle),
        "name": nvml.nvmlDeviceGetName(handle),
        "address": f"{int(domain, 16):04x}:{rest.lower()}",  # as the kernel spells it
        "mig": mig,
    }


def start_cuda(torch: Any, most: int) -> dict[str, Any]:
    """Runs a kernel on each of CUDA's first `most` devices. Gives their `uuids`, or the `error`."""
    if not torch.version.cuda:
        return {"error": f"torch {torch.__version__} is built without CUDA", "cpu_build": True}
    uuids = []
    try:
        torch.cuda.init()
        for index in range(min(most, torch.cuda.device_count())):
            torch.ones(1, device=f"cuda:{index}").add(1).item()
            uuids.append(f"GPU-{torch.cuda.get_device_properties(index).uuid}")
    except RuntimeError as error:
        return {"error": str(error).strip().partition("\n")[0]}
    return {"uuids": uuids}


if __name__ == "__main__":
    if sys.argv[1] == "nvml":
        import pynvml

        print(json.dumps(list_gpus(pynvml)))
    else:
        import importlib

        # By name, as only this program loads torch: the agent, which imports this file, must not.
        print(json.dumps(start_cuda(importlib.import_module("torch"), int(sys.argv[2]))))
