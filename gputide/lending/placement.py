"""On which of some free GPUs a job is to run."""

from collections.abc import Mapping, Sequence

from gputide.lending.snapshot import AWAY, HOMEWARD, GpuView, JobView

# Each host's GPUs, in the order in which to use them.
ByHost = Mapping[str, Sequence[GpuView]]


def spans_hosts(job: JobView, largest_host: int) -> bool:
    """A job that one host could satisfy waits for one, so that a script for one host works."""
    return job.max_gpus > largest_host


def only_away(hosts: ByHost) -> ByHost:
    return {host: [gpu for gpu in gpus if gpu.state in AWAY] for host, gpus in hosts.items()}


def place(job: JobView, hosts: ByHost, most: int, largest_host: int) -> list[GpuView]:
    """Up to `most` GPUs, on the fewest hosts. Empty if the job's minimum is not to be had.

    Of hosts whose GPUs are equally near at hand, the fullest is taken, to keep others whole.
    """
    lots = sorted(hosts.values(), key=len, reverse=True)
    reach = lots if spans_hosts(job, largest_host) else lots[:1]
    if (size := min(most, sum(map(len, reach)))) < job.min_gpus:
        return []
    chosen: list[GpuView] = []
    while size > len(lots[0]):
        size -= len(lots[0])
        chosen += lots.pop(0)
    best = min(
        (lot for lot in lots if len(lot) >= size),
        key=lambda lot: (
            lot[size - 1].state in HOMEWARD,
            sum(gpu.state not in AWAY for gpu in lot[:size]),
            len(lot),
        ),
    )
    return [*chosen, *best[:size]]
