"""Keeps Python's cycle collector off the request path."""

import gc
import importlib

# Enough for a few hundred requests in flight, whose objects then die without a collection.
_YOUNG_OBJECTS = 20_000


def settle() -> None:
    """A pass over torch's and Ray's objects stalls for 100 ms, so they are set aside for good.

    Call it before the first model is loaded, or that one could never be collected.
    """
    importlib.import_module("gputide.models.recommender")
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
