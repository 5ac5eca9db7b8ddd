"""A program that opens GPUs for the checks in `cuda`, since that may hang or kill a process.

Usage: python cuda_probe.py modes
       python cuda_probe.py start UUID ACCOUNT

ACCOUNT is the packed account to become first, or empty.
"""

import importlib
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from gputide.base.processes.account import Account


def read_modes(nvml: Any) -> list[dict[str, Any]]:
    """What decides whether CUDA starts, for each GPU that NVML can open."""
    try:
        nvml.nvmlInitWithFlags(nvml.NVML_INIT_FLAG_NO_GPUS)
    except nvml.NVMLError as error:
        raise SystemExit(f"NVML did not start ({error})") from error
    found = []
    try:
        for index in range(nvml.nvmlDeviceGetCount()):
            try:
                found.append(_modes(nvml, nvml.nvmlDeviceGetHandleByIndex(index)))
            except nvml.NVMLError:
                continue  # lost or drained; it must not hide the others
    finally:
        nvml.nvmlShutdown()
    return found


def _modes(nvml: Any, handle: Any) -> dict[str, Any]:
    def ask(call: Callable[..., Any], *arguments: object, otherwise: object) -> Any:
        try:
            return call(handle, *arguments)
        except nvml.NVMLError:  # many cards have no MIG and no ECC
            return otherwise

    mode = ask(nvml.nvmlDeviceGetComputeMode, otherwise=nvml.NVML_COMPUTEMODE_DEFAULT)
    named = {
        nvml.NVML_COMPUTEMODE_DEFAULT: "shared",
        nvml.NVML_COMPUTEMODE_PROHIBITED: "prohibited",
    }
    counter = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
    return {
        "uuid": nvml.nvmlDeviceGetUUID(handle),
        "mig": bool(ask(nvml.nvmlDeviceGetMigMode, otherwise=[0])[0]),
        "compute": named.get(mode, "exclusive"),
        "ecc_errors": ask(nvml.nvmlDeviceGetTotalEccErrors, *counter, otherwise=0),
        "in_use": bool(ask(nvml.nvmlDeviceGetComputeRunningProcesses, otherwise=[])),
    }


def start_cuda(uuid: str, account: Account | None) -> None:
    """Runs one of torch's kernels, which also shows that its build has code for this GPU."""
    if account:
        os.environ.update(account.environment)
        account.become()
    os.environ["CUDA_VISIBLE_DEVICES"] = uuid
    try:
        # By name, so that the agent, which imports this file, does not depend on torch.
        torch = importlib.import_module("torch")
        torch.ones(2, device="cuda").sum().item()
    except Exception as error:  # torch raises several kinds, and advice follows the first line
        raise SystemExit(str(error).strip().partition("\n")[0] or repr(error)) from error


if __name__ == "__main__":
    if sys.argv[1] == "modes":
        import pynvml

        print(json.dumps(read_modes(pynvml)))
    else:
        start_cuda(sys.argv[2], Account.unpacked(sys.argv[3]) if sys.argv[3] else None)
