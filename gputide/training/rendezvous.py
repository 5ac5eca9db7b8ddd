"""Has a retraining's workers find each other through a file, if they are all on one machine.

Otherwise they meet at torch's TCP store, which listens on all interfaces and asks for no token.
"""

import uuid
from pathlib import Path
from typing import Any

import ray
from ray.train._internal.utils import get_address_and_port
from ray.train.torch import config as ray_torch


def _meeting_place(worker_group: Any) -> str:
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    if len({node["NodeManagerAddress"] for node in nodes}) > 1:
        address, port = worker_group.execute_single(0, get_address_and_port)
        return f"tcp://{address}:{port}"
    # The node's folder is on a local disk, and goes with the lease.
    folder = worker_group.execute_single(0, lambda: ray.get_runtime_context().get_temp_dir())
    return Path(folder, f"rendezvous-{uuid.uuid4().hex}").as_uri()


class _Backend(ray_torch._TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        url = _meeting_place(worker_group)
        join, workers = ray_torch._setup_torch_process_group, len(worker_group)
        worker_group.execute(ray_torch._set_torch_distributed_env_vars)
        ray.get(
            [
                worker_group.execute_single_async(
                    rank, join, backend_config.backend, rank, workers, url
                )
                for rank in range(workers)
            ]
        )


class Rendezvous(ray_torch.TorchConfig):
    """A `torch_config` for `TorchTrainer`."""

    @property
    def backend_cls(self) -> type[_Backend]:
        return _Backend
