"""Puts a whole list together, lazily. No list depends on how much of it is read, so pages fit."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence

from gputide.serving.lists.shelf import Selection, Shelf

# An item's id and its score. Scores never rise along a list.
Entry = tuple[str, float]

# Counted from 0: the fifth place of every ten may go to a new item.
_NEW_ITEM_PLACE = 4
_NEW_ITEM_EVERY = 10


def popular_list(
    shelf: Shelf, categories: frozenset[str], also_in: frozenset[str] = frozenset()
) -> Iterator[Entry]:
    """Scored by each item's share of the recent events."""
    selection = shelf.select(categories, also_in) if also_in else shelf.select(categories)
    known, new = shelf.popular(selection), shelf.new_items.popular(categories, also_in)
    for item_id, count in heapq.merge(known, new, key=lambda entry: -entry[1]):
        yield item_id, min(1.0, count / shelf.total_count)


def popular_among(shelf: Shelf, selection: Selection) -> Iterator[Entry]:
    return ((item_id, count / shelf.total_count) for item_id, count in shelf.popular(selection))


def popular_near(shelf: Shelf, categories: frozenset[str], near: frozenset[str]) -> Iterator[Entry]:
    """The popular list, with the items that are in a `near` category first."""
    if not near:
        yield from popular_list(shelf, categories)
        return
    for item_id, share in popular_list(shelf, near, also_in=categories):
        yield item_id, 1 + share
    yield from (e for e in popular_list(shelf, categories) if not shelf.admits(e[0], near))


def with_new_items(
    ranked: Iterable[Entry], featured: Iterable[str], others: Iterable[str]
) -> Iterator[Entry]:
    """Gives featured items their places in the model's list, and the others those after it."""
    waiting, placed = iter(featured), set[str]()
    place, score = 0, 0.0
    for item_id, score in ranked:
        if place % _NEW_ITEM_EVERY == _NEW_ITEM_PLACE:
            for new in itertools.islice(_unplaced(waiting, placed), 1):
                yield new, score
                place += 1
        yield item_id, score
        place += 1
    for new in _unplaced(itertools.chain(waiting, others), placed):
        yield new, score


def followed_by(ranked: Iterable[Entry], last: Sequence[str]) -> Iterator[Entry]:
    return with_new_items(ranked, (), last)


def _unplaced(item_ids: Iterator[str], placed: set[str]) -> Iterator[str]:
    for item_id in item_ids:
        if item_id not in placed:
            placed.add(item_id)
            yield item_id
