"""One timeout spread over several waits."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SHORTEST_PAUSE = 50e-6
LONGEST_PAUSE = 2e-3


class Deadline:
    """Its waits raise TimeoutError, saying what was awaited."""

    def __init__(self, timeout: float | None, awaited: str) -> None:
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout is {timeout}; give seconds, or None for no limit")
        self._end = None if timeout is None else time.monotonic() + timeout
        self._text = f"waited {timeout} s for {awaited}"

    def left(self) -> float | None:
        if self._end is None:
            return None
        return min(max(self._end - time.monotonic(), 0), 1e6)

    def error(self) -> TimeoutError:
        return TimeoutError(self._text)

    def check(self) -> None:
        if self.left() == 0:
            raise self.error()

    def wait(self, condition: threading.Condition, ready: Callable[[], object]) -> None:
        while not condition.wait_for(ready, self.left()):
            self.check()

    def poll(self, ready: Callable[[], object]) -> None:
        """Wait for something that cannot notify, such as a write by a GPU."""
        pause = SHORTEST_PAUSE
        while not ready():
            self.check()
            time.sleep(pause)
            pause = min(pause * 1.5, LONGEST_PAUSE)

    @contextmanager
    def holding(self, lock: threading.Lock) -> Iterator[None]:
        while not lock.acquire(timeout=-1 if (left := self.left()) is None else left):
            self.check()
        try:
            yield
        finally:
            lock.release()
