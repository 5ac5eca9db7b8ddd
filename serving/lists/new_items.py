"""Items that the model has not been trained on, known from the catalogue or from live events."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from gputide.models.events.event import SYNTHETIC_ITEM
from gputide.models.events.item import Item

# Fewer events may be a typing error. They put no item on show that the catalogue does not list.
_LEAST_EVENTS = 3


class NewItems:
    def __init__(self, trending_count: float) -> None:
        self._trending_count = max(trending_count, _LEAST_EVENTS)
        self._listed: dict[str, Item] = {}
        # Dictionaries as ordered sets, oldest first.
        self._by_category: dict[str, dict[str, None]] = defaultdict(dict)
        self._counts: Counter[str] = Counter()
        self._busiest_first: list[tuple[str, int]] | None = None

    def update(self, item: Item) -> None:
        if SYNTHETIC_ITEM.fullmatch(item.item_id):
            return
        for category in self._listed.get(item.item_id, item).categories:
            if category not in item.categories:
                self._by_category[category].pop(item.item_id, None)
        for category in item.categories:
            self._by_category[category][item.item_id] = None
        self._listed[item.item_id] = item

    def count(self, events: Mapping[str, int]) -> None:
        for item_id, count in events.items():
            if not SYNTHETIC_ITEM.fullmatch(item_id):
                self._counts[item_id] += count
                self._busiest_first = None

    def admits(self, item_id: str, categories: frozenset[str]) -> bool:
        if item := self._listed.get(item_id):
            return item.passes(categories)
        return not categories and self._counts[item_id] >= _LEAST_EVENTS

    def popular(self, categories: frozenset[str]) -> Iterator[tuple[str, float]]:
        """All that pass the filter, each with its count of events, highest first."""
        yield from (entry for entry in self._counted() if self.admits(entry[0], categories))
        groups = [self._by_category.get(category, {}) for category in sorted(categories)]
        met: set[str] = set()
        for item_id in itertools.chain.from_iterable(groups or [self._listed]):
            if item_id not in self._counts and item_id not in met:
                met.add(item_id)
                if self._listed[item_id].available:
                    yield item_id, 0

    def trending(self, categories: frozenset[str]) -> Iterator[str]:
        for item_id, count in self._counted():
            if count < self._trending_count:
                return
            if self.admits(item_id, categories):
                yield item_id

    def _counted(self) -> list[tuple[str, int]]:
        if self._busiest_first is None:
            self._busiest_first = sorted(self._counts.items(), key=lambda e: (-e[1], e[0]))
        return self._busiest_first
