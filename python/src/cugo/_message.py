"""Received messages."""

import weakref
from types import TracebackType

from . import _background, _cuda
from ._buffer import Buffer, Hold, Memory
from ._counters import Page
from ._errors import ClosedError
from ._inbound import Arrival, Inbound
from ._steps import polling, run, run_async
from ._streams import Stream
from ._wire import Descriptor


class Progress:
    """The counter that says when a message's data is complete."""

    __slots__ = ("_lane", "_page", "_value")

    def __init__(self, page: Page | None, lane: int, value: int) -> None:
        self._page, self._lane, self._value = page if value else None, lane, value

    def complete(self) -> bool:
        return self._page is None or self._page.complete(self._lane, self._value)

    def order(self, stream: Stream) -> None:
        if self._page is not None:
            self._page.order(stream, self._lane, self._value)


class LeaseHold(Hold):
    """The hold of a received message. Its end is the lease's."""

    def __init__(self, inbound: Inbound, arrival: Arrival) -> None:
        super().__init__(lambda: inbound.finish(arrival))
        self.progress = Progress(inbound.page, arrival.envelope.lane, arrival.envelope.value)
        arrival.hold = weakref.ref(self)

    def complete(self) -> bool:
        return self.progress.complete()

    def order(self, stream: Stream) -> None:
        self.progress.order(stream)


def memory_of(arrival: Arrival, index: int) -> Memory:
    """A part of a message whose regions are mapped."""
    part, region = arrival.envelope.parts[index], arrival.regions[index]
    if region is None or (mapping := region.mapping) is None:
        return Memory(_cuda.current_device(), 0, 0)
    ptr, kind = mapping.ptr + part.offset, region.descriptor.kind
    return Memory(mapping.device, ptr, part.size, mapping.host, region.read_only, kind)


class Message:
    """What `Conn.recv` returns. It is a context manager that closes it.

    The sender gets its memory back once the message is closed or collected, every tensor over it
    is gone, and the streams that used it have finished that work.
    """

    meta: bytes
    """The sender's own bytes."""
    buffers: tuple[Buffer, ...]
    """Empty once the message is closed."""
    events: tuple[Descriptor, ...]
    """IPC events, which the sender keeps until the lease ends. See `import_event`."""
    descriptors: tuple[Descriptor, ...]
    """Bare descriptors. Their fds are closed when the lease ends. See `import_buffer`."""

    def __init__(self, hold: LeaseHold, arrival: Arrival) -> None:
        envelope = arrival.envelope
        self._hold: Hold | None = hold
        self._progress = hold.progress
        self.meta, self.events = envelope.meta, envelope.events
        self.descriptors = envelope.descriptors
        parts = enumerate(envelope.parts)
        self.buffers = tuple([Buffer(hold, memory_of(arrival, i), p.tensor) for i, p in parts])

    @property
    def buffer(self) -> Buffer:
        """The message's only buffer."""
        if self._hold is None:
            raise ClosedError("the message is closed")
        if len(self.buffers) != 1:
            raise ValueError(f"the message has {len(self.buffers)} buffers; use .buffers")
        return self.buffers[0]

    def wait(self, timeout: float | None = None) -> None:
        """Wait on the CPU until the sender has finished writing, also after `close`.

        Raises PeerLostError if it never will. Streams are then let go, and what they computed
        from the message is wrong. Raises TimeoutError.
        """
        run(polling(self._progress.complete), timeout, "the sender's work")

    async def wait_async(self) -> None:
        """`wait` for asyncio."""
        await run_async(polling(self._progress.complete))

    def close(self) -> None:
        """Let go of the message. It does not wait, and tensors over it stay valid."""
        for buffer in self.buffers:
            buffer._hold = None
        self._hold, self.buffers = None, ()
        if not _background.inherited():
            _background.record_fences()

    def __enter__(self) -> "Message":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        """Close, and raise PeerLostError if the message is known by now not to be whole."""
        self.close()
        if kind is None:
            self._progress.complete()
