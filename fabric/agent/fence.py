"""A host obeys one controller at a time."""

import threading
import time
from collections.abc import Callable

from gputide.fabric.errors import FencedError

CLAIM_LASTS_S = 30


class Fence:
    """A controller is named by its machine and state folder, whose lock admits one process.

    So one that was started again is obeyed at once, and any other only once the first is silent.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._holder: str | None = None
        self._heard_s = 0.0
        self._deciding = threading.Lock()

    def admit(self, controller: str) -> None:
        with self._deciding:
            silent_s = self._clock() - self._heard_s
            if self._holder not in (None, controller) and silent_s < CLAIM_LASTS_S:
                raise FencedError(
                    f"it obeys the controller {self._holder}, last heard {silent_s:.0f} s ago; "
                    f"stop that one and wait {CLAIM_LASTS_S} s"
                )
            self._holder, self._heard_s = controller, self._clock()
