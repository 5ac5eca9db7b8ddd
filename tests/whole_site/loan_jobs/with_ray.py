"""A Ray script. Usage: with_ray.py train|data"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import ray
import ray.util.state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

RUN = Path(os.environ["GPUTIDE_RUN_DIR"])


@ray.remote(num_cpus=0)
def look():
    return {"python": sys.executable, **os.environ}


def on_each_worker():
    from ranks import train

    train("train", os.environ["GPUTIDE_DATA_DIR"])


def train():
    from ray.train.torch import TorchTrainer

    workers = ray.train.ScalingConfig(num_workers=int(os.environ["GPUTIDE_NUM_GPUS"]))
    storage = ray.train.RunConfig(storage_path=str(RUN / "ray"))
    TorchTrainer(on_each_worker, scaling_config=workers, run_config=storage).fit()
    return {}


def data():
    def widen(batch):
        import own_package

        return {"row": np.full((len(batch["id"]), 10**6), own_package.VALUE, np.uint8)}

    rows = ray.data.range(200, override_num_blocks=2).map_batches(widen).materialize()
    total = sum(int(batch["row"].sum()) for batch in rows.iter_batches(batch_size=20))
    return {"total": total, "store": ray.cluster_resources()["object_store_memory"]}


ray.init()
places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes()]
found = {"nodes": ray.get([look.options(scheduling_strategy=each).remote() for each in places])}
found |= {"train": train, "data": data}[sys.argv[1]]()
found["in_state_api"] = len(ray.util.state.list_nodes())
(RUN / "ray.json").write_text(json.dumps(found))
