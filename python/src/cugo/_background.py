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
from collections.abc import Callable, Sequence
from typing import Any

from . import _cuda, _waits
from ._cuda import Device
from ._errors import DriverError, Error
from ._steps import LONGEST_PAUSE, SHORTEST_PAUSE, poll
from ._streams import Stream

Job = Callable[[], object]

HEALTH_PERIOD = 0.1
# Waking a thread costs the caller more than a send. So for this long after some work, the thread
# looks for more by itself, and usually finds that the program's next call has done it.
_ALERT_FOR, _ALERT_PAUSE = 0.05, 0.005
_SLOWEST_POLL = 0.02  # of a stream that has long stood still

log = logging.getLogger("cugo")


def _attempt(job: Job) -> None:
    try:
        job()
    except Exception:
        # After a kernel fault every call fails, and the user has been told why.
        if not any(device.faulted() for device in _cuda.opened()):
            log.exception("cleaning up failed")


class _Fence:
    """A job that runs once some streams have finished the work that they have now."""

    __slots__ = ("job", "pending", "streams")

    def __init__(self, streams: Sequence[Stream], job: Job) -> None:
        self.streams, self.job = streams, job  # the first are those that have no event yet
        self.pending = 0  # events; only the thread counts them

    def record(self) -> None:
        events, capturing = [], []
        for stream in self.streams:
            try:
                if stream.capturing():  # the event would join the graph
                    capturing.append(stream)
                elif not stream.idle():
                    events.append((stream, stream.record()))
            except DriverError:
                self.after_device(stream.device)
        self.streams = capturing
        if events:
            soon(lambda: _follow(self, events))
        elif capturing:
            _postponed.append(self)
            _wake()
        else:
            _attempt(self.job)

    def after_device(self, device: Device) -> None:
        """Stand in for a stream that cannot be followed."""
        job = self.job

        def wait_then_run() -> None:
            try:
                device.synchronize()
            finally:
                job()

        if not device.faulted():
            self.job = lambda: blocking(wait_then_run)


_quick: "queue.SimpleQueue[Job | None]" = queue.SimpleQueue()
_slow: "queue.SimpleQueue[Job | None]" = queue.SimpleQueue()
_unrecorded: deque[_Fence] = deque()
_postponed: deque[_Fence] = deque()  # until a capture has ended
_asleep = True  # the thread will not look at _unrecorded unless it is woken
_last_fence = 0.0

# The thread's own. A stream's events complete in order, so only the oldest is asked.
_recorded: dict[Stream, deque[tuple[_Fence, Any]]] = {}
_repeated: list[Callable[[], bool]] = []

_threads: list[threading.Thread] = []
_owner: list[int] = []
_starting = threading.Lock()
_stopping = threading.Event()

watchers: set[Callable[[list[Device]], None]] = set()
"""Called with the devices that have faulted, for as long as there are any."""


soon: Callable[[Job], None] = _quick.put
"""Run a job that may call the driver, but does not wait for the GPU.

It needs none of this module's names, which are gone when the last finalizers run."""


def blocking(job: Job) -> None:
    """Run a job that the driver holds until every stream of the context is idle."""
    _slow.put(job)


def repeat(finished: Callable[[], bool]) -> None:
    """Call a function, at most two milliseconds apart, until it returns true."""
    soon(lambda: _repeated.append(finished))


def after(streams: Sequence[Stream], job: Job) -> None:
    """Run a brief job once the streams have finished their work. A finalizer may call this."""
    _unrecorded.append(_Fence(streams, job))
    _wake()


def _wake() -> None:
    if _asleep:
        _quick.put(None)


def record_fences() -> None:
    """Mark the streams now, so that work which the caller queues next delays no job."""
    global _last_fence
    while _unrecorded and not _waits.blocked:
        try:
            fence = _unrecorded.popleft()
        except IndexError:
            return
        _last_fence = time.monotonic()
        fence.record()


def _follow(fence: _Fence, events: list[tuple[Stream, Any]]) -> None:
    fence.pending = len(events)
    for stream, event in events:
        _recorded.setdefault(stream, deque()).append((fence, event))


def _pass_fences(stream: Stream) -> bool:
    """Say whether any event has completed."""
    entries, device = _recorded[stream], stream.device
    before = len(entries)
    while entries:
        fence, event = entries[0]
        try:
            if not device.query("cuEventQuery", event):
                return len(entries) < before
        except DriverError:
            fence.after_device(device)
        entries.popleft()
        _attempt(lambda: device.return_event(event))  # noqa: B023 (runs at once)
        fence.pending -= 1
        if fence.pending == 0:
            fence.record()
    del _recorded[stream]
    return True


def _check_health() -> None:
    if faulted := [device for device in _cuda.opened() if device.faulted()]:
        for watcher in watchers.copy():
            watcher(faulted)


def _take_jobs(timeout: float | None) -> bool:
    try:
        job = _quick.get(timeout=timeout)
    except queue.Empty:
        return False
    for more in range(_quick.qsize(), -1, -1):
        if job is not None:
            with _cuda.relaxed():
                _attempt(job)
        job = _quick.get() if more else None
    return True


def _run_quick() -> None:
    global _asleep
    active = checked = time.monotonic()
    while not _stopping.is_set():
        _asleep = time.monotonic() - _last_fence > _ALERT_FOR  # before _unrecorded is read
        timeout: float | None = HEALTH_PERIOD if watchers else None
        if _recorded or _repeated:
            timeout = min(max((time.monotonic() - active) / 8, SHORTEST_PAUSE), _SLOWEST_POLL)
        if _repeated or _unrecorded or _postponed or not _asleep:
            longest = LONGEST_PAUSE if _repeated else _ALERT_PAUSE
            timeout = min(timeout or longest, longest)
        if _take_jobs(timeout):
            active = time.monotonic()
        if watchers and time.monotonic() - checked >= HEALTH_PERIOD:
            checked = time.monotonic()
            _attempt(_check_health)
        for _ in range(len(_postponed)):
            _unrecorded.append(_postponed.popleft())
        _attempt(record_fences)
        _repeated[:] = [finished for finished in _repeated if not finished()]
        for stream in list(_recorded):
            if _pass_fences(stream):
                active = time.monotonic()


def _run_slow() -> None:
    while job := _slow.get():
        poll(lambda: _stopping.is_set() or _waits.block())
        try:
            for more in range(_slow.qsize(), -1, -1):  # all in one pause
                if job is None or _stopping.is_set():
                    return
                with _cuda.relaxed():
                    _attempt(job)
                job = _slow.get() if more else None
        finally:
            _waits.unblock()


def watch(watcher: Callable[[list[Device]], None]) -> None:
    watchers.add(watcher)
    _quick.put(None)


def inherited() -> bool:
    """Whether this process is a fork of the one that has the threads."""
    return bool(_owner) and _owner[0] != os.getpid()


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
