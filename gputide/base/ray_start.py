"""Ray's command line, with the changes for which Ray has no setting.

Usage: python -m gputide.base.ray_start start FLAG... [--loan-head-home=FOLDER]

The last flag is ours, and marks the head of a loan's cluster.
"""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

from ray._common import utils
from ray._private import ray_constants, services
from ray._private.accelerators import NvidiaGPUAcceleratorManager
from ray._private.node import Node
from ray._private.thirdparty import pynvml
from ray.scripts.scripts import cli

_LISTEN_PORT = "--dashboard-agent-listen-port="
_LOAN_HEAD_HOME = "--loan-head-home="


def own_gpu_model() -> str | None:
    """The model of this node's first GPU, as Ray names it. None if NVML cannot tell.

    Ray would ask the host's first GPU, which may be another lease's, and fail if that is lost.
    """
    uuid = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0]
    nvml: Any = pynvml
    manager: Any = NvidiaGPUAcceleratorManager
    with contextlib.suppress(nvml.NVMLError):
        nvml.nvmlInit()
        try:
            name = nvml.nvmlDeviceGetName(nvml.nvmlDeviceGetHandleByUUID(uuid))
        finally:
            nvml.nvmlShutdown()
        model: str | None = manager._gpu_name_to_accelerator_type(name)
        return model
    return None


def spare_other_gpus() -> None:
    manager: Any = NvidiaGPUAcceleratorManager
    manager.get_current_node_accelerator_type = staticmethod(own_gpu_model)


def _keep_loopback() -> None:
    """Lets a node have 127.0.0.1, the one address at which Ray does not use all interfaces.

    `ray start` swaps it for the machine's outward address. The variable that stops the swap also
    forbids a second node, so both rules are lifted here, for this process alone.
    """
    services.resolve_ip_for_localhost = lambda host: host
    ray_constants.ENABLE_RAY_CLUSTER = True


def _keep_folders_closed() -> None:
    """Ray would open its folders, with the sockets in them, to every user, and so to jobs."""
    utils.try_make_directory_shared = lambda directory_path: None


def _start_no_client_server() -> None:
    """Nothing here uses Ray Client, and all heads of a machine would want its port 10001."""
    node: Any = Node
    node.start_ray_client_server = lambda self: None


def _change_start_of(
    process_type: str, change: Callable[[list[str]], list[str]], **variables: str
) -> None:
    """Changes the command of one of the node's processes, and adds to its environment."""
    start = services.start_ray_process

    def start_process(command: list[str], kind: str, *args: Any, **options: Any) -> Any:
        if kind == process_type:
            command = change(command)
            options["env_updates"] = (options.get("env_updates") or {}) | variables
        return start(command, kind, *args, **options)

    services.start_ray_process = start_process  # type: ignore[assignment]


def _tell_the_raylet(listen_port: str) -> None:
    """Ray gives this port to the agent alone, and the raylet would wait 15 s to be told it."""
    flag = f"--dashboard_agent_listen_port={listen_port}"
    _change_start_of(ray_constants.PROCESS_TYPE_RAYLET, lambda command: [*command, flag])


def _lighten_the_head(private_home: str) -> None:
    """Makes a loan's head quick to start, as lent GPUs wait for it.

    Of the dashboard's dozen processes it gets only the state API, which Ray Train polls. Nothing
    waits for that, as its callers retry.
    """
    start: Any = services.start_api_server
    # `start_api_server` does not wait for the dashboard of a standby head, and so is told of one.
    services.start_api_server = lambda *args, **given: start(
        *args, **given | {"gcs_is_passive": True}
    )
    _change_start_of(
        ray_constants.PROCESS_TYPE_DASHBOARD,
        lambda command: [
            *(word for word in command if word != "--gcs-is-passive"),
            "--modules-to-load=StateHead",
        ],
        # The dashboard is what would call cloud metadata. Workers keep the real home folder.
        HOME=private_home,
        PYTHONUSERBASE=os.getenv("PYTHONUSERBASE", os.path.expanduser("~/.local")),  # noqa: PTH111
    )


def _value_of(prefix: str) -> str | None:
    return next((flag.removeprefix(prefix) for flag in sys.argv if flag.startswith(prefix)), None)


if __name__ == "__main__":
    spare_other_gpus()
    _keep_loopback()
    _keep_folders_closed()
    _start_no_client_server()
    _tell_the_raylet(str(_value_of(_LISTEN_PORT)))
    if home := _value_of(_LOAN_HEAD_HOME):
        sys.argv.remove(_LOAN_HEAD_HOME + home)
        _lighten_the_head(home)
    cli()
