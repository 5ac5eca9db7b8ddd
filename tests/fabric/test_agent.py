"""The agent's rules, through the controller's client and the real HTTP API."""

import asyncio
from pathlib import Path

import httpx
import pytest

from gputide.base.errors import HostError
from gputide.fabric.agent.agent import Agent
from gputide.fabric.agent.api import Services, create_app
from gputide.fabric.agent.client import AgentClient
from gputide.fabric.agent.messages import JobRequest, LeaseRequest, LoanCluster
from gputide.fabric.errors import FencedError, HeldByJobsError, HeldError
from gputide.fabric.simulator.chassis import SimulatedChassis
from gputide.fabric.telemetry.readings import GpuReading, HostReading
from tests.fabric.fake_host import ChassisHardware, FakeLease
from tests.fabric.route_walk import TOKEN, client_of

GPU, FOREIGN_GPU = (gpu.uuid for gpu in SimulatedChassis(2).gpus)
SERVING = LeaseRequest(purpose="serving", gpus=[GPU])
TRAINING = LeaseRequest(purpose="training", gpus=[GPU])
JOB = JobRequest(command=["train"], cwd=Path("code"), log=Path("output.log"))


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def chassis():
    return SimulatedChassis(2)


@pytest.fixture
def agent(chassis):
    return Agent(ChassisHardware(chassis, "host-1"), FakeLease)


@pytest.fixture
def app(agent):
    return create_app(Services(agent, HostReading, None, None), TOKEN)


@pytest.fixture
def client(app):
    return AgentClient(client_of(app), "host-1", "", TOKEN, "control:/state")


def test_simulated_readings_are_shown_but_not_even_taken_for_a_job(run, client, agent):
    run(client.start_lease("train", TRAINING))
    readings = agent.hardware.telemetry = [GpuReading(GPU, utilization=0)]
    assert run(client.usage("train")).gpus == readings

    simulated = Services(agent, HostReading, None, None, simulated=True)
    assert simulated.status().readings == readings
    agent.hardware.readings = lambda: pytest.fail("a frozen simulator would hold this up")
    assert simulated.usage("train").gpus == []


def test_a_lease_runs_a_job_and_then_lets_its_gpu_go(run, client, agent, chassis):
    assert run(client.status()).gpus == [GPU]
    run(client.start_lease("train", TRAINING))
    run(client.start_job("train", JOB))
    assert agent.lease("train").job == JOB

    run(client.ask_job_to_stop("train"))
    assert run(client.leases())["train"].job_exit_code == 1

    for _ in range(2):
        run(client.end_lease("train"))
        run(client.release(GPU))
    chassis.detach(GPU)
    assert (run(client.leases()), chassis.violations) == ({}, [])


def test_a_repeated_start_keeps_the_lease_unless_it_is_dead_or_another_is_asked_for(agent):
    agent.start_lease("a", SERVING)
    first = agent.lease("a")
    agent.start_lease("a", SERVING)
    assert agent.lease("a") is first

    first.state = "dead"
    agent.start_lease("a", SERVING)
    second = agent.lease("a")
    assert second.state == "ready"

    agent.start_lease("a", TRAINING)
    assert (second.state, agent.lease("a").request) == ("dead", TRAINING)


@pytest.mark.parametrize("state", ["ready", "dead"])
def test_a_leased_gpu_is_neither_released_nor_leased_again(run, client, agent, state):
    run(client.start_lease("serve", SERVING))
    agent.lease("serve").state = state  # The job of a dead node may still be running.

    for refused in (client.release(GPU), client.start_lease("train", TRAINING)):
        with pytest.raises(HostError, match=f"host-1: {GPU} is in lease serve"):
            run(refused)


def test_a_lease_that_fails_to_end_still_holds_its_gpu(agent):
    agent.start_lease("train", TRAINING)
    agent.lease("train").refusals_to_end = 1
    with pytest.raises(HostError, match="survives SIGKILL"):
        agent.end_lease("train")
    with pytest.raises(HostError, match="is in lease train"):
        agent.release(GPU)


def test_no_lease_starts_on_another_hosts_gpu(run, client):
    with pytest.raises(HostError, match="host-1"):
        run(client.start_lease("train", LeaseRequest(purpose="training", gpus=[FOREIGN_GPU])))
    assert run(client.leases()) == {}


def test_a_job_needs_a_lease(run, client):
    with pytest.raises(HostError, match="there is no lease train"):
        run(client.start_job("train", JOB))


def test_a_lease_name_must_be_fit_for_a_folder(run, client, agent):
    with pytest.raises(HostError, match="answered 422"):
        run(client.start_lease("%2E%2E", SERVING))
    assert agent.leases() == []


def test_an_agent_that_does_not_answer_is_named(run):
    def refuse(request):
        raise httpx.ConnectError("refused")

    http = httpx.AsyncClient(transport=httpx.MockTransport(refuse))
    with pytest.raises(HostError, match="the agent on host-1 does not answer"):
        run(AgentClient(http, "host-1", "http://127.0.0.1", TOKEN, "").leases())


def test_another_controller_may_look_but_not_command(run, app, client, agent):
    rival = AgentClient(client_of(app), "host-1", "", TOKEN, "zweiter-rechner:/größe")
    run(client.start_lease("serve", SERVING))
    for command in (rival.claim(), rival.end_lease("serve"), rival.leave_ray(), rival.release(GPU)):
        with pytest.raises(FencedError, match="obeys the controller control:/state"):
            run(command)
    assert list(run(rival.leases())) == ["serve"]


def test_leaving_ray_ends_serving_leases_but_not_a_loan_in_its_own_cluster(run, client, agent):
    run(client.start_lease("serve", SERVING))
    run(client.start_lease("job-1", LeaseRequest(purpose="training", gpus=[])))
    run(client.start_job("job-1", JOB))
    run(client.leave_ray())
    [left] = agent.leases()
    assert (left.name, left.state, left.job_told_to_stop) == ("job-1", "ready", False)


def test_a_jobs_next_loan_gets_a_new_lease_and_its_share_of_the_host(agent, chassis):
    def on_loan(token):
        cluster = LoanCluster(token=token, gpus_by_host={"host-1": 1})
        agent.start_lease("job-1", TRAINING.model_copy(update={"cluster": cluster}))
        return agent.lease("job-1")

    chassis.detach(FOREIGN_GPU)
    chassis.attach(FOREIGN_GPU, "host-1")
    agent.admit(FOREIGN_GPU)
    first = on_loan("first")
    assert on_loan("first") is first
    assert on_loan("second") is not first
    assert (first.state, first.request.share_of_host) == ("dead", 0.5)


def test_a_lease_that_has_opened_a_leaving_gpu_is_ended_but_no_strangers_process(agent, chassis):
    chassis.detach(FOREIGN_GPU)
    chassis.attach(FOREIGN_GPU, "host-1")
    agent.start_lease("serve", SERVING)
    stranger = FakeLease("not ours", SERVING)
    agent.hardware.bystanders = [agent.lease("serve"), stranger]
    with pytest.raises(HeldError):
        agent.release(FOREIGN_GPU)
    assert (stranger.state, len(agent.leases())) == ("ready", 1)

    stranger.end()
    agent.release(FOREIGN_GPU)
    assert agent.leases() == []


def test_a_job_that_has_opened_a_leaving_gpu_is_named_and_not_killed(run, client, agent):
    agent.start_lease("job-1", LeaseRequest(purpose="training", gpus=[]))
    agent.hardware.bystanders = [agent.lease("job-1")]
    with pytest.raises(HeldByJobsError) as held:
        run(client.release(SERVING.gpus[0]))
    assert (held.value.leases, agent.lease("job-1").state) == (("job-1",), "ready")
