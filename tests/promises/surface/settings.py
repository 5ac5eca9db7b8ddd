"""Config keys, the variables that gputide reads, and what it gives to a job."""

import re
from unittest import mock

from gputide.config.schema import Config
from gputide.fabric.agent.lease import RayLease
from gputide.fabric.ray_nodes import RayCluster
from gputide.models.data.events.parquet import EVENT_SCHEMA
from tests.promises.source import source_files
from tests.promises.surface import fields

# Between gputide's own processes.
_INTERNAL = {
    f"GPUTIDE_{name}"
    for name in ("BENCH_FOLDER", "CHECKSUMS", "ENTRANCE", "HOSTS", "PYTHON", "SPEC", "STOP_FILE")
}
# The rest of a job's environment tunes Ray, and may change.
_FOR_OTHER_TOOLS = {"CUDA_VISIBLE_DEVICES", "PET_NPROC_PER_NODE", "RAY_ADDRESS"}


def config_lines():
    lines = fields.of_schema("config", Config.model_json_schema(), is_input=True)
    return (line.replace("config.", "config ", 1) for line in lines if line.startswith("config."))


def environment_lines():
    source = "".join(source_files().values())
    names = set(re.findall(r'"((?:GPUTIDE|AWS|XDG)_[A-Z0-9_]+)"', source))
    return (f"environment {name}" for name in names - _INTERNAL)


def job_lines(site):
    given = {}

    def start_node(folder, flags, env, log, account, **_):
        given.update(env)
        return mock.Mock(pids=list, pid=2**30)  # Beyond any real pid.

    cluster = RayCluster("127.0.0.10:1", site.folder / "ray.token", site.folder)
    host = mock.Mock(cluster=cluster, ip="127.0.0.11", start_node=start_node)
    host.name = next(iter(site.lease_request.cluster.gpus_by_host))
    host.account = host.job_user.admit.return_value = None
    with mock.patch.dict("os.environ", clear=True):
        RayLease(host, "training", site.lease_request)
    for name in given.keys() - _INTERNAL:
        if name.startswith("GPUTIDE_") or name in _FOR_OTHER_TOOLS:
            yield f"job variable {name}"
    yield from (f"job column {column.name}: {column.type}" for column in EVENT_SCHEMA)
