"""Makes a `torchrun` that knows only one host span all hosts of its loan.

Usage: python -m gputide.training.torchrun ARGUMENT_FOR_PYTHON...

The job runs on the loan's first host. There, `PYTHON_EXEC` has torchrun start this module in place
of Python for each rank, however torchrun itself was called. Each becomes its rank, in a world that
has the other hosts' GPUs too. Rank 0 also runs those hosts' ranks through the loan's Ray cluster,
prints their output, and fails if one of them does. So torchrun watches and restarts all ranks.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from gputide.fabric.agent import job_startup

# These name this host's GPUs, and the files that torchrun makes here for its own ranks.
_OF_THIS_HOST = ("CUDA_VISIBLE_DEVICES", "TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_TIMER_FILE")


def ranks_by_host(gpus_by_host: Mapping[str, int], nproc_per_node: int) -> dict[str, int]:
    """One rank for each GPU, unless torchrun was told to start fewer than the first host has."""
    takes_all = nproc_per_node >= next(iter(gpus_by_host.values()))
    return {
        host: gpus if takes_all else min(gpus, nproc_per_node)
        for host, gpus in gpus_by_host.items()
    }


def rank_variables(ranks: Mapping[str, int], host: str, local_rank: int) -> dict[str, str]:
    """A rank's place in the world, as torchrun would give it on several hosts."""
    node_rank, counts = list(ranks).index(host), list(ranks.values())
    rank, world_size = sum(counts[:node_rank]) + local_rank, sum(counts)
    numbers = {
        "RANK": rank,
        "ROLE_RANK": rank,
        "LOCAL_RANK": local_rank,
        "GROUP_RANK": node_rank,
        "WORLD_SIZE": world_size,
        "ROLE_WORLD_SIZE": world_size,
        "LOCAL_WORLD_SIZE": ranks[host],
        "GROUP_WORLD_SIZE": len(ranks),
    }
    return {name: str(number) for name, number in numbers.items()}


def main(arguments: Sequence[str]) -> int:
    gpus_by_host = job_startup.leave_spanning()
    ranks = ranks_by_host(gpus_by_host, int(os.environ["LOCAL_WORLD_SIZE"]))
    # LOCAL_RANK cannot tell the ranks apart: with `--virtual-local-rank`, it is 0 for each.
    first, rank = next(iter(ranks)), int(os.environ["RANK"])
    if rank >= ranks[first]:
        return 0  # torchrun was told to start more than this host has GPUs, such as the loan's.
    # torchrun's store listens on all interfaces, but it names a host that others may not know.
    os.environ["MASTER_ADDR"] = os.environ["RAY_ADDRESS"].rpartition(":")[0]
    os.environ.update(rank_variables(ranks, first, rank), LOCAL_RANK=os.environ["LOCAL_RANK"])
    command = [sys.executable, *arguments]
    if rank:
        os.execv(sys.executable, command)
    # torchrun signals the whole process group, and so reaches rank 0 by itself.
    with subprocess.Popen(command) as own:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            return _run_with_other_hosts(own, ranks, arguments)
        finally:
            own.terminate()


def _run_with_other_hosts(
    own: subprocess.Popen[bytes], ranks: Mapping[str, int], arguments: Sequence[str]
) -> int:
    # Imported here so that only rank 0 waits for Ray, and does so while the script starts.
    from gputide.training import remote_ranks

    changed = job_startup.changed_variables()
    passed_on = {name: changed[name] for name in changed.keys() - _OF_THIS_HOST}
    # `torch.distributed.launch` gives the local rank as an argument.
    others = {
        host: [
            remote_ranks.Rank(
                [f"--local-rank={n}" if word == "--local-rank=0" else word for word in arguments],
                passed_on | rank_variables(ranks, host, n),
            )
            for n in range(count)
        ]
        for host, count in list(ranks.items())[1:]
    }
    return remote_ranks.run(own, others)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
