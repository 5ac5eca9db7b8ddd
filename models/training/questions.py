"""Held-out orders, put as the questions that a mixer will be asked."""

from typing import NamedTuple

import numpy as np

from gputide.models.history import History
from gputide.models.training.event_log import EventLog, Ints

_MAX_CART_QUESTIONS = 1000
_MAX_CART_SIZE = 4


class Question(NamedTuple):
    time_us: int
    history: History
    truth: Ints


def shopper_questions(log: EventLog, orders: Ints) -> list[Question]:
    """Given all that the shopper did before, what is in the order?"""
    days = log.shop_days.days(log.times_us)
    questions = []
    for order in orders.tolist():
        rows = log.events_before(order)
        history = History.of(log.items[rows], log.times_us[rows], days[rows], log.kinds[rows])
        truth = log.items[log.lines_of(order)]
        questions.append(Question(int(log.order_times_us[order]), history, truth))
    return questions


def cart_questions(log: EventLog, orders: Ints, seed: int) -> list[Question]:
    """Given part of an order, what is the rest? An order of one line follows the one before it."""
    rng = np.random.default_rng(seed)
    questions = []
    for order in orders[-_MAX_CART_QUESTIONS:].tolist():
        items = rng.permutation(log.items[log.lines_of(order)])
        size = min(rng.geometric(0.5), _MAX_CART_SIZE)
        if len(items) > 1:
            cart, truth = np.split(items, [min(size, len(items) - 1)])
        else:
            cart = rng.permutation(log.items[log.lines_of(order - 1)])[:size]
            truth = np.setdiff1d(items, cart)
        if len(truth):
            history = History.cart(cart, np.full(len(cart), log.kind_of_type["cart"]))
            questions.append(Question(int(log.order_times_us[order]), history, truth))
    return questions
