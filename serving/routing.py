"""Gets a query scored in time: by a ranker if one is free, else on the gateway's own CPU.

`ScoringRouter` makes that choice. `RouteTable` holds the rankers that a gateway may call: a ranker
enters it once warm, and leaves when it stalls. Each of the two has its own `batching.Batcher`.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

from gputide.models.errors import BadModelError, ModelsError
from gputide.serving.batching import Batcher, BatchTimeouts, Lane
from gputide.serving.control import Route
from gputide.serving.cuda_errors import fatal_cuda_error
from gputide.serving.device import DeviceScorer
from gputide.serving.errors import ServingError
from gputide.serving.scoring import BURST_S, Model, Query, Ranking, Scorer, Speed, warm_up_query

log = logging.getLogger(__name__)

# Batches in flight to one ranker: one is scored, one travels, and the gateway works on a third.
_SLOTS = 3
# A paced device is never kept waiting by the gateway, so a third would only queue there.
_PACED_SLOTS = 2
_FAILURES_TO_TRIP = 3
# A call to an application without a replica hangs, with no error.
_WARM_UP_TIMEOUT_S = 20
# Triton, or a large catalogue, takes many seconds. Only the swap waits for a ranker that hangs.
_PRELOAD_TIMEOUT_S = 60

# A stricter SLO is measured as given, but must not make healthy rankers look stalled.
LEAST_BUDGET_S = 0.1


class NoRankerLoadsError(BadModelError):
    """Rankers that can run another version fail on this one, and none runs it."""


class ScoringRouter:
    """Offers a query to the rankers, and then to the gateway's CPU, within the SLO's time."""

    def __init__(
        self,
        *,
        host: str,
        threshold_s: float,
        cpu: DeviceScorer,
        connect_ranker: Callable[[str], Scorer] | None,
    ) -> None:
        budget_s = max(threshold_s, LEAST_BUDGET_S)
        self._budget_s = budget_s
        self._cpu = cpu
        self._cpu_lane = Lane(cpu, Speed(fixed_s=1, each_s=1))  # until a model is loaded
        # Rankers get only part of the budget: unless they are saturated, the CPU has the rest.
        self.rankers = RouteTable(
            host,
            connect_ranker,
            BatchTimeouts(queue_s=0.2 * budget_s, batch_s=0.2 * budget_s, answer_s=0.5 * budget_s),
        )
        # A late answer from the CPU is no worse a miss than the popular list, so it may take long.
        self._cpu_batcher = Batcher(
            BatchTimeouts(queue_s=0.6 * budget_s, batch_s=0.2 * budget_s, answer_s=8 * budget_s)
        )
        self._cpu_batcher.add(self._cpu_lane)

    @property
    def cpu_rps(self) -> float:
        return self._cpu_batcher.capacity_rps(self._cpu_lane) if self._cpu_is_fast_enough else 0

    @property
    def lone_s(self) -> float:
        """How long the slowest device that counts as capacity takes over one query."""
        lanes = self.rankers.lanes + [self._cpu_lane] * self._cpu_is_fast_enough
        return max((lane.speed.batch_s(1) for lane in lanes), default=0)

    @property
    def _cpu_is_fast_enough(self) -> bool:
        return self._cpu_lane.speed.batch_s(1) < self._budget_s

    def cpu_recall(self, version: str) -> float | None:
        """The recall of the CPU's shortlist, or None if the CPU scores every item."""
        return self._cpu.recall(version)

    @property
    def burst_s(self) -> float:
        return BURST_S if self._cpu_lane.speed.paced_rps else 0

    @property
    def queued(self) -> int:
        return self.rankers.queued + self._cpu_batcher.queued

    async def load(self, version: str) -> Model:
        """Gets every device warm for a version. One that the CPU cannot load reaches no ranker."""
        model = await self._cpu.model(version)
        try:
            await self.rankers.preload(warm_up_query(model))
        except Exception:
            # If the refused version stayed, the next swap would drop the one in use to make room.
            await self._cpu.unload(version)
            raise
        self._cpu_lane.measured(await self._cpu.load(version))
        return model

    async def score(
        self, query: Query, waited_s: float = 0
    ) -> tuple[Ranking, Literal["gpu", "cpu"]] | None:
        """The ranking and what made it, or None if no device could in time.

        `waited_s` is how much of its time the request has already used.
        """
        due_s = asyncio.get_running_loop().time() + self._budget_s - waited_s
        if (ranking := await self.rankers.score(query, due_s)) is not None:
            return ranking, "gpu"
        if (ranking := await self._cpu_batcher.score(query, due_s)) is not None:
            return ranking, "cpu"
        return None


class RouteTable:
    """The rankers that the controller has routed to this gateway, and which of them are warm."""

    def __init__(
        self,
        host: str,
        connect: Callable[[str], Scorer] | None,
        timeouts: BatchTimeouts,
        retry_s: float = 0.5,
    ) -> None:
        """Without `connect` there is no way to a ranker, and routes are ignored."""
        self._host = host
        self._connect = connect
        self._retry_s = retry_s
        self._batcher = Batcher(timeouts, self._count_outcome)
        self._routes: dict[str, Route] = {}
        self._warming: dict[str, asyncio.Task[None]] = {}
        self._ready: dict[str, Lane] = {}
        self._failures: Counter[str] = Counter()
        # Set by `preload`, which must come before the first route.
        self._warm_up: Query | None = None
        # The version served before. Loading it tells a bad model from a bad ranker.
        self.previous_version: str | None = None
        # By GPU: how a ranker that loads the previous version failed on the present one.
        self._model_errors: dict[str, Exception] = {}
        # By GPU: the error that killed its ranker's CUDA context, until a new ranker is warm.
        self.dead: dict[str, str] = {}

    def ready(self) -> dict[str, float]:
        """The capacity of each ranker that takes traffic, by GPU."""
        return {gpu: self._batcher.capacity_rps(lane) for gpu, lane in self._ready.items()}

    @property
    def reachable(self) -> bool:
        return self._connect is not None

    @property
    def lanes(self) -> list[Lane]:
        return list(self._ready.values())

    @property
    def queued(self) -> int:
        return self._batcher.queued

    def score(self, query: Query, due_s: float) -> asyncio.Future[Ranking | None]:
        return self._batcher.score(query, due_s)

    def set_routes(self, routes: Sequence[Route]) -> None:
        if not self.reachable:
            return
        before, self._routes = self._routes, {route.gpu: route for route in routes}
        for gpu in before.keys() - self._routes.keys():
            self._withdraw(gpu)
        for gpu in self._routes.keys() - before.keys():
            self._start_warming(gpu, after_s=0)

    async def preload(self, warm_up: Query) -> None:
        """Gets the rankers warm for the query's version before any request names it.

        If some are ready and none loads it, this raises, and they serve on with what they have.
        """
        tried: dict[Lane, Exception | None] = {}
        while lanes := [lane for lane in self.lanes if lane not in tried]:  # More may join.
            outcomes = await asyncio.gather(
                *(self._preload(lane, warm_up.version) for lane in lanes)
            )
            tried.update(zip(lanes, outcomes, strict=True))
        if (errors := list(tried.values())) and all(errors):
            if blamed := next(filter(_may_be_the_models_fault, errors), None):
                raise NoRankerLoadsError(_last_line(blamed))
            raise ServingError(f"no ranker has loaded it yet ({errors[0]!r})")
        if self._warm_up:
            self.previous_version = self._warm_up.version
        self._warm_up = warm_up
        self._model_errors.clear()

    def check_model(self) -> None:
        """Raises if the present version keeps every ranker out.

        That shows only when GPUs come home, if the version went live while all were lent.
        """
        if self._model_errors and not self._ready:
            raise NoRankerLoadsError(_last_line(next(iter(self._model_errors.values()))))

    async def _preload(self, lane: Lane, version: str) -> Exception | None:
        try:
            async with asyncio.timeout(_PRELOAD_TIMEOUT_S):
                lane.measured(await lane.scorer.load(version))
        except Exception as error:  # The circuit breaker deals with one ranker that stays broken.
            log.warning("a ranker did not load model %s: %r", version, error)
            return error
        return None

    def _start_warming(self, gpu: str, after_s: float) -> None:
        self._warming[gpu] = asyncio.create_task(self._warm(self._routes[gpu], after_s))

    async def _warm(self, route: Route, after_s: float) -> None:
        await asyncio.sleep(after_s)
        while not (lane := await self._try_to_warm(route)):
            await asyncio.sleep(self._retry_s)
        del self._warming[route.gpu]
        self.dead.pop(route.gpu, None)
        self._model_errors.pop(route.gpu, None)
        self._ready[route.gpu] = lane
        self._batcher.add(lane)

    async def _try_to_warm(self, route: Route) -> Lane | None:
        assert self._connect is not None
        assert self._warm_up is not None
        query = self._warm_up
        try:
            scorer = self._connect(route.gpu)
            async with asyncio.timeout(_WARM_UP_TIMEOUT_S):
                speed = await scorer.load(query.version)
                await scorer.score([query])
        except Exception as error:
            log.info("the ranker on %s is not warm yet: %r", route.gpu, error)
            self._note_if_dead(route.gpu, error)
            if _may_be_the_models_fault(error):
                is_sound = await self._loads_previous_version(route.gpu)
                if is_sound and query is self._warm_up:
                    self._model_errors[route.gpu] = error
                else:
                    self._model_errors.pop(route.gpu, None)
            return None
        if query is not self._warm_up:
            return None
        slots = _PACED_SLOTS if speed.paced_rps else _SLOTS
        return Lane(scorer, speed, slots, local=route.host == self._host)

    async def _loads_previous_version(self, gpu: str) -> bool:
        if not (self._connect and self.previous_version):
            return False
        try:
            async with asyncio.timeout(_PRELOAD_TIMEOUT_S):
                await self._connect(gpu).load(self.previous_version)
        except Exception:
            return False
        return True

    def _withdraw(self, gpu: str) -> None:
        self._failures.pop(gpu, None)
        self.dead.pop(gpu, None)
        self._model_errors.pop(gpu, None)
        if warming := self._warming.pop(gpu, None):
            warming.cancel()
        if lane := self._ready.pop(gpu, None):
            self._batcher.remove(lane)

    def _count_outcome(self, lane: Lane, error: Exception | None) -> None:
        """The circuit breaker: a ranker that keeps failing must warm up again."""
        gpu = next((gpu for gpu, ready in self._ready.items() if ready is lane), None)
        if gpu is None:
            return
        failures = self._failures[gpu] = self._failures[gpu] + 1 if error else 0
        if error and (failures == _FAILURES_TO_TRIP or fatal_cuda_error(error)):
            log.warning("the ranker on %s failed %d batches in a row", gpu, failures)
            self._withdraw(gpu)
            self._note_if_dead(gpu, error)
            self._start_warming(gpu, after_s=self._retry_s)

    def _note_if_dead(self, gpu: str, error: Exception) -> None:
        if words := fatal_cuda_error(error):
            self.dead[gpu] = words


def _may_be_the_models_fault(error: Exception | None) -> bool:
    """Whether the model may be to blame. A silent ranker or unreadable files are an outage."""
    if isinstance(error, ModelsError):
        return isinstance(error, BadModelError)
    return error is not None and not isinstance(error, TimeoutError)


def _last_line(error: Exception) -> str:
    """An error's own words, without the ranker's traceback that Ray puts before them."""
    return str(error).strip().rpartition("\n")[2] or repr(error)
