"""How one pass of the controller's loop grows with the site.

Run as `python -m benchmarks.loop`. It is the real controller in virtual time, on the tests' fake
hosts: eight fixed GPUs and a gateway each. Synthetic jobs hold about half of the GPUs, and as many
wait. The sizes take turns, so that a noisy machine slows all alike.
"""

import argparse
import contextlib
import itertools
import statistics
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.controller.fakes import GPU_RPS
from tests.controller.world import World

_SITES = (32, 64, 128, 256, 512)
_GPUS_A_HOST = 8
_JOB_SIZES = (1, 2, 4, 1, 8, 2, 12, 2)
_ROUNDS, _PASSES = 9, 20


@contextlib.contextmanager
def _busy_site(gpus: int) -> Iterator[Any]:
    size = {"gpus": gpus, "hosts": gpus // _GPUS_A_HOST}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(World(Path(folder), "policy.recall_deadline_s=240", **size)) as world,
    ):
        world.start_controller()
        world.run_until(lambda: set(world.uses()) == {"serving"})
        for gateway in world.gateways:
            gateway.rps = 0.3 * _GPUS_A_HOST * GPU_RPS
        world.run_for(15)
        for wanted in itertools.islice(itertools.cycle(_JOB_SIZES), gpus // 4):
            world.submit(wanted, wanted)
        world.run_until(lambda: world.uses().count("training") >= 0.4 * gpus, within_s=300)
        world.run_for(20)
        yield world


def _pass_ms(world: Any) -> float:
    def passes() -> float:
        return timeit.timeit(world.controller.reconcile, timer=time.process_time, number=_PASSES)

    return 1000 * float(world.call(passes)) / _PASSES


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with contextlib.ExitStack() as sites:
        worlds = {gpus: sites.enter_context(_busy_site(gpus)) for gpus in _SITES}
        rounds = [{gpus: _pass_ms(world) for gpus, world in worlds.items()} for _ in range(_ROUNDS)]
        print("GPUs  loans  waiting  ms of CPU a pass  against the smallest, for each GPU")
        for gpus, world in worlds.items():
            loans, queue = len(world.controller.runner.loans), len(world.jobs.unfinished())
            took_ms = statistics.median(each[gpus] for each in rounds)
            ratio = statistics.median(each[gpus] / each[_SITES[0]] for each in rounds)
            print(
                f"{gpus:4}  {loans:5}  {queue - loans:7}  {took_ms:16.2f}  "
                f"{ratio * _SITES[0] / gpus:.2f}"
            )


if __name__ == "__main__":
    main()
