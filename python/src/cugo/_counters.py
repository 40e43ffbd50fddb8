"""Counters in shared host memory, which order the GPU work of two processes."""

import ctypes
import mmap
import os
import threading

from . import _system
from ._cuda import Device, driver
from ._deadline import Deadline
from ._errors import Error, ProtocolError
from ._streams import Stream
from ._wire import LANES

SIZE = 8 * LANES


class Page:
    """A mapped page, which is registered with the driver when a stream first needs it."""

    def __init__(self, fd: int) -> None:
        self._map = mmap.mmap(fd, SIZE)
        self._host = ctypes.addressof(ctypes.c_char.from_buffer(self._map))
        self._words = (ctypes.c_uint64 * LANES).from_address(self._host)
        self._lock = threading.Lock()  # never held during a driver call
        self._registering = threading.Lock()
        self._registered: Device | None = None
        self._addresses: dict[Device, int] = {}
        self._final: list[int] | None = None  # the counters when the page broke or closed
        self._mapped = True

    def reached(self, lane: int, value: int) -> bool:
        with self._lock:
            return bool((self._final or self._words)[lane] >= value)

    def _address(self, device: Device, lane: int) -> int:
        with self._registering:
            if self._registered is None:
                flags = driver.CU_MEMHOSTREGISTER_PORTABLE | driver.CU_MEMHOSTREGISTER_DEVICEMAP
                device.call("cuMemHostRegister", self._host, SIZE, flags)
                self._registered = device
            if device not in self._addresses:
                pointer = device.call("cuMemHostGetDevicePointer", self._host, 0)
                self._addresses[device] = int(pointer)
            return self._addresses[device] + 8 * lane

    def close(self) -> None:
        """Unmap the page. The driver makes this wait for every stream of the context."""
        try:
            if self._registered is not None:
                self._registered.call("cuMemHostUnregister", self._host)
        finally:
            with self._lock:
                self._final = self._final or list(self._words)
                self._mapped = False
                self._map.close()


class OwnPage(Page):
    """The page that this process writes. Its owner serializes the calls."""

    def __init__(self, fd: int) -> None:
        super().__init__(fd)
        self._queued: list[tuple[int, Device | None]] = []  # each lane's last write

    def _free_lane(self) -> int | None:
        for lane, (value, _) in enumerate(self._queued):
            if self.reached(lane, value):
                return lane
        if len(self._queued) == LANES:
            return None
        self._queued.append((0, None))
        return len(self._queued) - 1

    def signal(self, stream: Stream, deadline: Deadline) -> tuple[int, int]:
        """Queue a write behind the stream's work, and return its lane and value.

        A lane has one write in flight, so it does not matter in which order streams finish.
        """
        while (lane := self._free_lane()) is None:
            if stream.device.fault is not None:
                raise stream.device.fault
            deadline.poll(lambda: self._free_lane() is not None or stream.device.fault)
        value = self._queued[lane][0] + 1
        address = self._address(stream.device, lane)
        stream.device.call("cuStreamWriteValue64", stream.handle, address, value, 0)
        self._queued[lane] = (value, stream.device)
        return lane, value

    def settled(self) -> bool:
        """Whether no write is still to land."""
        return all(
            device is None or device.fault is not None or self.reached(lane, value)
            for lane, (value, device) in enumerate(self._queued)
        )


class PeerPage(Page):
    """The page that the peer writes. The fd stays the caller's."""

    def __init__(self, fd: int) -> None:
        if not _system.cannot_shrink(fd) or os.fstat(fd).st_size < SIZE:
            raise ProtocolError(f"the page is not a memfd of {SIZE} bytes that cannot shrink")
        super().__init__(fd)
        self._awaited: dict[int, int] = {}
        self._failure: Error | None = None
        _peer_pages[id(self)] = self

    def complete(self, lane: int, value: int) -> bool:
        """Whether the counter has reached the value. Raises if it never will."""
        with self._lock:
            return self._complete(lane, value)

    def _complete(self, lane: int, value: int) -> bool:
        if (self._final or self._words)[lane] >= value:
            return True
        if self._failure is not None:
            raise type(self._failure)(f"the message is not whole: {self._failure}")
        return False

    def order(self, stream: Stream, lane: int, value: int) -> None:
        """Have the stream wait until the counter has reached the value."""
        with self._lock:
            if self._complete(lane, value):
                return
            self._awaited[lane] = max(self._awaited.get(lane, 0), value)
        at_least = int(driver.CUstreamWaitValue_flags.CU_STREAM_WAIT_VALUE_GEQ)
        address = self._address(stream.device, lane)
        stream.device.call("cuStreamWaitValue64", stream.handle, address, value, at_least)

    def release(self, failure: Error) -> bool:
        """Let every waiting stream go, with no driver call.

        Returns whether to do it again, because the peer's GPU may still write a lower value.
        """
        with self._lock:
            self._failure = self._failure or failure
            if not self._mapped:
                return False
            final = self._final = self._final or list(self._words)
            for lane, value in self._awaited.items():
                if not value <= self._words[lane] < 1 << 63:  # the GPU's comparison is cyclic
                    self._words[lane] = value
            return any(final[lane] < value for lane, value in self._awaited.items())

    def unmet(self) -> list[tuple["PeerPage", int, int]]:
        with self._lock:
            if self._final:
                return []
            return [(self, lane, v) for lane, v in self._awaited.items() if self._words[lane] < v]

    def holds(self, lane: int, value: int) -> bool:
        """Whether a wait for the value still holds its stream."""
        with self._lock:
            return not self._final and self._words[lane] < value

    def close(self) -> None:
        _peer_pages.pop(id(self), None)
        super().close()


_peer_pages: dict[int, PeerPage] = {}


def unmet_waits() -> list[tuple[PeerPage, int, int]]:
    """Every wait for a peer that holds a stream of this process now."""
    return [wait for page in _peer_pages.copy().values() for wait in page.unmet()]


def new_page() -> tuple[OwnPage, int]:
    """Return a page, and its fd for the caller to send."""
    fd = _system.sealed_memfd(SIZE)
    try:
        return OwnPage(fd), fd
    except OSError:
        os.close(fd)
        raise
