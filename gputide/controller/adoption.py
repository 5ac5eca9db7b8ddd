"""Takes over the loan that an earlier controller left running."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

from gputide.controller.borrower import Borrower
from gputide.controller.jobs import Job
from gputide.controller.journal import Journal, Placement
from gputide.controller.mover import Mover
from gputide.controller.training_host import AGENT_SILENCE_S, LEASE, TrainingHost
from gputide.fabric.errors import HostError


async def take_over(borrower: Borrower, host: TrainingHost, journal: Journal) -> list[Mover]:
    """Returns the GPUs of a recall that was under way. A job that is not found runs again."""
    if found := await _find_loan(host, journal.placements()):
        job, gpus = found
        journal.record("job", "adopted", f"{job.id} has outlived a controller", job.id)
        return borrower.adopt(job, gpus)
    for job in host.jobs.unfinished():
        host.jobs.requeue(job.id, "the controller was restarted")
    return []


async def _find_loan(
    host: TrainingHost, placements: Mapping[str, Placement]
) -> tuple[Job, list[str]] | None:
    """The job and its GPUs, if the journal and the training host agree on both."""
    running = [job for job in host.jobs.unfinished() if job.state == "running"]
    if not running:
        return None
    # No GPU comes home until this returns, so a job that is due to be killed is not waited for.
    due = [job.ledger.stop_by - host.jobs.now() for job in running if job.ledger.stop_by]
    give_up_at_s = host.clock() + min([AGENT_SILENCE_S, *(left.total_seconds() for left in due)])
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(AGENT_SILENCE_S):
            while True:
                with contextlib.suppress(HostError):
                    return await _ask_host(host, running, placements)
                if host.clock() >= give_up_at_s:
                    break
                await asyncio.sleep(host.poll_s)
    return None


async def _ask_host(
    host: TrainingHost, running: Sequence[Job], placements: Mapping[str, Placement]
) -> tuple[Job, list[str]] | None:
    lease = (await host.agent.leases()).get(LEASE)
    job = next((job for job in running if lease and lease.job_id == job.id), None)
    if lease and job and (lease.state != "dead" or lease.job_exit_code == 0):
        seen, lent = (await host.agent.status()).gpus, Placement("training", host.name, None)
        if all(gpu in seen and placements.get(gpu) == lent for gpu in lease.gpus):
            return job, lease.gpus
    return None
