"""The two threads of the process that call the driver on nobody's behalf.

A connection's own thread must never be stuck in the driver, and a finalizer can run anywhere,
under any lock. Both hand their work over through queues that need no lock.
"""

import logging
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _counters, _cuda
from ._cuda import Device, driver
from ._deadline import LONGEST_PAUSE, SHORTEST_PAUSE, Deadline
from ._errors import DriverError, Error
from ._streams import Stream

Job = Callable[[], object]

HEALTH_PERIOD = 0.1
_PATIENCE = 1.0  # how long a blocking call looks for a moment when no stream waits for a peer

log = logging.getLogger("cugo")


def _attempt(job: Job) -> None:
    try:
        job()
    except Exception:
        # After a kernel fault every call fails, and the user has been told why.
        if not any(device.faulted() for device in _cuda.opened()):
            log.exception("cleaning up failed")


@dataclass
class _Fence:
    """A job that runs once some streams have finished the work that they have now."""

    streams: list[Stream]
    job: Job
    events: list[tuple[Device, Any]]

    def record(self) -> None:
        for stream in self.streams[:]:
            try:
                if stream.capturing():  # the event would join the graph
                    continue
                self.events.append((stream.device, stream.record()))
            except DriverError:
                if not stream.device.faulted():
                    self._after_device(stream.device)
            self.streams.remove(stream)

    def _after_device(self, device: Device) -> None:
        """Stand in for a stream that cannot be followed."""
        job = self.job

        def wait_then_run() -> None:
            try:
                with _cuda.sweeping:
                    device.call("cuCtxSynchronize")
            finally:
                job()

        self.job = lambda: blocking(wait_then_run)

    def passed(self) -> bool:
        self.record()
        while self.events:
            device, event = self.events[-1]
            try:
                device.call("cuEventQuery", event)
            except DriverError as error:
                if error.status == _cuda.NOT_READY:
                    return False
                if not device.faulted():
                    self._after_device(device)
            self.events.pop()
            _attempt(lambda: device.call("cuEventDestroy", event))  # noqa: B023 (runs at once)
        return not self.streams


_quick: "queue.SimpleQueue[Job | None]" = queue.SimpleQueue()
_slow: "queue.SimpleQueue[Job | None]" = queue.SimpleQueue()
_unrecorded: deque[_Fence] = deque()
_recorded: deque[_Fence] = deque()
_threads: list[threading.Thread] = []
_owner: list[int] = []
_starting = threading.Lock()
_stopping = threading.Event()
_relaxed = threading.local()

watchers: set[Callable[[list[Device]], None]] = set()
"""Called with the devices that have faulted, for as long as there are any."""


def soon(job: Job) -> None:
    """Run a job that may call the driver, but does not wait for the GPU."""
    _quick.put(job)


def blocking(job: Job) -> None:
    """Run a job that the driver holds until every stream of the context is idle."""
    _slow.put(job)


def after(streams: list[Stream], job: Job) -> None:
    """Run a job once the streams have finished their work. A finalizer may call this."""
    _unrecorded.append(_Fence(streams, job, []))
    _quick.put(None)


def record_fences() -> None:
    """Mark the streams now, so that work which the caller queues next delays no job."""
    while _unrecorded:
        try:
            fence = _unrecorded.popleft()
        except IndexError:
            return
        try:
            fence.record()
        finally:
            _recorded.append(fence)
            _quick.put(None)


def _relax() -> None:
    """Keep this thread's calls from breaking a graph capture on another."""
    if _cuda.opened() and not hasattr(_relaxed, "done"):
        _relaxed.done = True
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _attempt(lambda: _cuda.call("cuThreadExchangeStreamCaptureMode", mode))


def _check_health() -> None:
    if faulted := [device for device in _cuda.opened() if device.faulted()]:
        for watcher in watchers.copy():
            watcher(faulted)


def _step(timeout: float | None) -> bool:
    try:
        job = _quick.get(timeout=timeout)
    except queue.Empty:
        return False
    _relax()
    if job is not None:
        _attempt(job)
    return True


def _run_quick() -> None:
    pause, checked = SHORTEST_PAUSE, time.monotonic()
    while not _stopping.is_set():
        idle = HEALTH_PERIOD if watchers else None
        woken = _step(pause if _recorded else idle)
        pause = SHORTEST_PAUSE if woken else min(pause * 1.5, LONGEST_PAUSE)
        _relax()
        if watchers and time.monotonic() - checked >= HEALTH_PERIOD:
            checked = time.monotonic()
            _attempt(_check_health)
        elif not _quick.empty():
            continue
        _attempt(record_fences)
        _attempt(_pass_fences)


def _pass_fences() -> None:
    for _ in range(len(_recorded)):
        fence = _recorded.popleft()
        if fence.passed():
            _attempt(fence.job)
        else:
            _recorded.append(fence)


def _await_quiet() -> None:
    """While a blocking call waits for a stalled peer, other threads' driver calls wait too."""
    start = time.monotonic()
    while time.monotonic() - start < _PATIENCE and (waits := _counters.unmet_waits()):
        for page, lane, value in waits:
            Deadline(None, "a peer").poll(
                lambda: _stopping.is_set() or not page.holds(lane, value)  # noqa: B023 (runs at once)
            )


def _run_slow() -> None:
    while job := _slow.get():
        _await_quiet()
        if _stopping.is_set():
            return
        _relax()
        _attempt(job)
        del job


def watch(watcher: Callable[[list[Device]], None]) -> None:
    watchers.add(watcher)
    _quick.put(None)


def inherited() -> bool:
    """Whether this process is a fork of the one that has the threads."""
    return any(pid != os.getpid() for pid in _owner)


def require_own_process() -> None:
    if inherited():
        raise Error("cugo cannot be used in a fork of a process that uses it; spawn the child")


def start() -> None:
    require_own_process()
    with _starting:
        if not _threads:
            _owner.append(os.getpid())
            for name, run in (("cugo-release", _run_quick), ("cugo-unmap", _run_slow)):
                _threads.append(threading.Thread(target=run, name=name, daemon=True))
                _threads[-1].start()


def stop() -> None:
    """End the threads, so that none is inside PyTorch or the driver when those shut down."""
    _stopping.set()
    _quick.put(None)
    _slow.put(None)
    for thread in _threads:
        thread.join(1)
