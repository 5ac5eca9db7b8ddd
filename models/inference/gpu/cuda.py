"""Every call that needs a real CUDA device. The rest of this package also runs on the CPU."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Protocol
from weakref import WeakSet

import torch
from torch import Tensor

# A process may capture one graph at a time, and must not free device memory meanwhile.
_CAPTURING = threading.Lock()


class Accelerator(Protocol):
    device: torch.device

    def pinned(self, size: int) -> Tensor:
        """Bytes on the host that the device can copy without the host's help."""

    def working(self) -> contextlib.AbstractContextManager[None]:
        """Work is queued inside this, and is complete after it."""

    def capture(self, work: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """What repeats the work. Its result lasts until the next replay of any graph."""

    def half_product(self, left: Tensor, right: Tensor) -> Tensor:
        """Multiplies float16 matrices, with sums and result in float32."""

    def free_cache(self) -> None: ...


class Cuda:
    """One model version's stream, and the pool of memory that its graphs share."""

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        # Streams come round again, and a capture on one in use would swallow its work.
        taken = [other._stream for other in _LIVE]
        streams = (torch.cuda.Stream(self.device) for _ in range(len(taken) + 1))  # type: ignore[no-untyped-call]
        self._stream: torch.cuda.Stream = next(s for s in streams if s not in taken)
        # Training may still be writing the weights.
        self._stream.wait_stream(torch.cuda.current_stream(self.device))
        self._pool = torch.cuda.graph_pool_handle()
        _LIVE.add(self)

    def pinned(self, size: int) -> Tensor:
        return torch.zeros(size, dtype=torch.uint8, pin_memory=True)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            self._stream.synchronize()

    def capture(self, work: Callable[[], Tensor]) -> Callable[[], Tensor]:
        # Not `torch.cuda.graph`, which waits for the whole device and empties its caches.
        graph = torch.cuda.CUDAGraph()
        with _CAPTURING:
            # In the default mode, the thread that serves the older version would break it.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                result = work()
            finally:
                graph.capture_end()

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay

    def half_product(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.mm(left, right, out_dtype=torch.float32)

    def free_cache(self) -> None:
        free_cache()


_LIVE: WeakSet[Cuda] = WeakSet()


def free_cache() -> None:
    """Hands unused memory back to the driver. It does not start CUDA."""
    with _CAPTURING:
        torch.cuda.empty_cache()
