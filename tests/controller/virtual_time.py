"""An event loop whose clock jumps to the next timer, so that minutes pass in milliseconds."""

import asyncio
import selectors


class _JumpingSelector(selectors.SelectSelector):
    now_s = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for something that will never happen"
        self.now_s += timeout
        return []


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """It has no sockets and no threads: a thread's work is done in line, after `thread_s`."""

    def __init__(self):
        self.thread_s = 0
        self._jumper = _JumpingSelector()
        super().__init__(self._jumper)

    def time(self):
        return self._jumper.now_s

    def run_in_executor(self, executor, func, *args):
        async def work():
            await asyncio.sleep(self.thread_s)
            return func(*args)

        return self.create_task(work())
