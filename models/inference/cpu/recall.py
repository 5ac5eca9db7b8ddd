"""How much of the exact lists a shortlist finds. A model holds no shoppers, so they are made up."""

import numpy as np

from gputide.models.history import KINDS, History
from gputide.models.inference.cpu.exact import ExactLister
from gputide.models.inference.lists import Ask, Lister
from gputide.models.inference.popular import Popular

_K = 10
_SHOPPERS = 128
_LONGEST_VISIT = 8


def measure_recall(shortlist: Lister, exact: ExactLister, popular: Popular) -> float:
    """Each synthetic visit starts at an item drawn by popularity, and goes on to neighbours."""
    rng, neighbours = np.random.default_rng(0), exact.model.pairs.neighbours
    demand = popular.counts.cumsum(dtype=np.float64)
    steps = [popular.items[demand.searchsorted(rng.random(_SHOPPERS) * demand[-1])]]
    for _ in range(_LONGEST_VISIT - 1):
        steps.append(neighbours[steps[-1], rng.integers(neighbours.shape[1], size=_SHOPPERS)])
    asks = []
    for shopper, visit in enumerate(np.stack(steps, axis=1)):
        times = np.arange(1 + shopper % _LONGEST_VISIT)
        kinds = np.full(len(times), KINDS.index("purchase"))
        history = History.of(visit[times], times, times.astype(np.float64), kinds)
        # A shopper's own items are always on the shortlist, and would flatter it.
        asks.append(Ask(history, visit[times].tolist(), None))
    return recall(shortlist, exact, asks)


def recall(shortlist: Lister, exact: Lister, asks: list[Ask]) -> float:
    found, wanted = (map(dict, lister(asks, _K)) for lister in (shortlist, exact))
    hits = [item in ours for ours, theirs in zip(found, wanted, strict=True) for item in theirs]
    return float(np.mean(hits))
