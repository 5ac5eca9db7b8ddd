"""Makes a job's `ray.init()` join its own lease's node.

Left alone, a driver joins any node of its host, and Ray Train puts its controller there: beside the
gateway, or on a serving lease that may end under it. Only `ray.init`'s arguments can choose the
node, and those are the user's, so the choice is made in the hook that Ray calls just before.
"""

import os
import sys
from pathlib import Path
from typing import Any, TypeVar

_FOLDER_VARIABLE = "GPUTIDE_NODE_DIR"

T = TypeVar("T")


def environment(node_folder: Path) -> dict[str, str]:
    return {"RAY_RUNTIME_ENV_HOOK": f"{__name__}.join_own_node", _FOLDER_VARIABLE: str(node_folder)}


def join_own_node(runtime_env: T) -> T:
    services: Any = sys.modules["ray._private.services"]
    choose = services.get_node_to_connect_for_driver
    own = {"temp_dir": os.environ[_FOLDER_VARIABLE]}
    services.get_node_to_connect_for_driver = lambda *args, **given: choose(*args, **given | own)
    return runtime_env
