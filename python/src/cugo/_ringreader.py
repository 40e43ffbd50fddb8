"""Reading another process's ring."""

import copy
import os
from collections.abc import AsyncIterator, Iterator
from types import TracebackType

from . import _background, _imports, _receiving, _system, _waits, _wire
from ._buffer import Buffer, Hold
from ._counters import Page
from ._errors import ClosedError, Error, PeerLostError, ProtocolError
from ._inbound import Arrival
from ._link import Link
from ._message import memory_of
from ._ringlink import (
    DONE,
    DROPPED,
    MAX_META,
    PUBLISHED,
    RECORD,
    RELEASED,
    WRITER_CLOSED,
    WRITTEN,
    End,
    SlotHold,
    cut_slots,
    page_size,
    record_at,
)
from ._steps import Steps, polling, run, run_async
from ._streams import Stream
from ._totals import Totals
from ._wire import Invitation

_WAS_DROPPED = "the writer has dropped this reader, and reuses the slots that it had not finished"


def _is_whole(page: Page, frames: int) -> bool:
    """Whether so many frames have been written. Raises if the last never will be, or is spoilt."""
    if 0 < page.words[DROPPED] <= frames:
        raise PeerLostError(_WAS_DROPPED)
    return page.complete(WRITTEN, frames)


class _ReadSlot(SlotHold):
    def __init__(self, whole: Hold, stream: Stream, page: Page) -> None:
        super().__init__(whole, stream)
        self.frames = 0  # 1 more than the number of the frame that it has
        self._page = page

    def complete(self) -> bool:
        return _is_whole(self._page, self.frames)


class Frame:
    """One frame of a ring. As a context manager it releases itself."""

    __slots__ = ("_reader", "buffer", "index", "meta", "number", "size")

    buffer: Buffer
    """All of the slot, read-only. It, and tensors over it, may be read until the release."""
    index: int
    """Which of the reader's `slots` that is."""
    size: int
    """How many of its bytes are the frame."""
    meta: bytes
    number: int
    """Counted from the ring's first frame."""

    def __init__(self, reader: "RingReader", number: int, size: int, meta: bytes) -> None:
        self._reader, self.number, self.size, self.meta = reader, number, size, meta
        self.index = number % len(reader.slots)
        self.buffer = reader.slots[self.index]

    def release(self) -> None:
        """Hand the slot back, after the work now queued on it. It does not wait."""
        self._reader._release(self.number)

    def _complete(self) -> bool:
        return _is_whole(self._reader._end.page, self.number + 1)

    def wait(self, timeout: float | None = None) -> None:
        """Wait on the CPU until the frame is whole, also after `release`.

        Raises PeerLostError if the writer was lost first, or has dropped this reader before its
        work on the frame was done. To rule the latter out, call it once that work has finished.
        """
        run(polling(self._complete), timeout, "the writer's work")

    async def wait_async(self) -> None:
        """`wait` for asyncio."""
        await run_async(polling(self._complete))

    def __enter__(self) -> "Frame":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        """Release, and raise PeerLostError if the frame is known by now not to be whole."""
        self.release()
        if kind is None and (self._reader._end.ended or self._reader._end.page.words[DROPPED]):
            self._complete()


class RingReader:
    """The frames of a ring, one at a time and in order, from `Conn.join_ring`.

    One thread or task takes and releases frames, and any may close. As a context manager it closes
    itself, and as an iterator, plain or asynchronous, it takes frames until the writer closes.
    """

    slots: tuple[Buffer, ...]
    """Make a tensor over each once, and pick it by `Frame.index`."""

    def __init__(self, end: End, whole: Hold, arrival: Arrival, ring: Invitation) -> None:
        memory = memory_of(arrival, 0)._replace(read_only=True)
        self._end, self._on_host = end, memory.host
        self._holds = [_ReadSlot(whole, end.stream, end.page) for _ in range(ring.slots)]
        self.slots = cut_slots(list(self._holds), memory, ring)
        self._next = end.first  # the frame that is held, or comes next
        self._held = self._closed = False
        self._totals = Totals()
        self._soon = _background.soon  # modules may be gone when the finalizer runs

    def __del__(self) -> None:
        if not self._closed and not self._held:  # or else the lease tells the writer
            self._soon(self._end.say_closed)

    def next(self, *, whole: bool = False, timeout: float | None = None) -> Frame:
        """Return the next frame. The reader's stream then waits for the writer's work on it.

        With `whole`, for host memory, and where `Conn.recv` would, the CPU waits instead. The last
        frame must have been released. Raises TimeoutError, and after the last whole frame
        ClosedError or PeerLostError.
        """
        if timeout is None and self._is_ready(whole):
            return self._claim()
        return run(self._take(whole), timeout, "a frame")

    async def next_async(self, *, whole: bool = False) -> Frame:
        """`next` for asyncio. If it is cancelled, the frame stays next in line."""
        return await run_async(self._take(whole))

    def _is_ready(self, whole: bool) -> bool:
        """Whether the next frame can be taken, or refused, with no wait on the CPU."""
        page, stream, frames = self._end.page, self._end.stream, self._next + 1
        if page.words[PUBLISHED] < frames:
            return False
        if not (whole or self._on_host) and page.may_order(stream):
            return True
        return page.passed(WRITTEN, frames) and _waits.has_room(stream, to_wait=False)

    def _take(self, whole: bool) -> Steps[Frame]:
        if not self._held and self._end.page.words[PUBLISHED] <= self._next:
            yield from self._await_writer(self._next)
        yield from polling(lambda: self._held or self._closed or self._is_ready(whole))
        return self._claim()

    def _claim(self) -> Frame:
        end, number = self._end, self._next
        page, stream = end.page, end.stream
        if self._held:
            raise ValueError(f"frame {number} must be released before the next is taken")
        with end.lock:
            if self._closed:
                raise ClosedError("the ring is closed")
            index = number % len(self.slots)
            size, count, meta = RECORD.unpack_from(page.data, record_at(index))
            if page.words[DROPPED]:  # after the record, which a drop spoils
                raise PeerLostError(_WAS_DROPPED)
            if size > self.slots[0].size or count > MAX_META or number >= _wire.MAX_VALUE:
                raise PeerLostError(f"the protocol was broken: frame {number} overflows its slot")
            stream.require_live()
            page.order(stream, WRITTEN, number + 1)
            self._held, self._holds[index].frames = True, number + 1
            self._totals.received += 1
            self._totals.received_bytes += size
        return Frame(self, number, size, meta[:count])

    def _await_writer(self, number: int) -> Steps[None]:
        end, page = self._end, self._end.page
        _background.record_fences()
        yield end.wait_for(
            lambda: (
                page.words[PUBLISHED] > number
                or page.words[WRITER_CLOSED]
                or end.ended
                or self._closed
            )
        )
        if self._closed:
            raise ClosedError("the ring is closed")
        closed = page.words[WRITER_CLOSED]  # first, since it is stored last
        if page.words[DROPPED]:
            raise PeerLostError(_WAS_DROPPED)
        if page.words[PUBLISHED] > number:
            return
        if closed:
            raise ClosedError("the writer has closed the ring")
        raise copy.copy(end.ended) or PeerLostError("the protocol was broken: a frame is gone")

    def _release(self, number: int) -> None:
        with (end := self._end).lock:
            if self._held and number == self._next and not self._closed:
                end.stream.require_live()
                self._holds[number % len(self._holds)].gather()
                end.page.signal(end.stream, DONE, number + 1)
                self._next, self._held = number + 1, False
                end.store_and_wake(RELEASED, number + 1)

    def __iter__(self) -> Iterator[Frame]:
        try:
            while True:
                yield self.next()
        except ClosedError:
            return

    def __aiter__(self) -> AsyncIterator[Frame]:
        return self

    async def __anext__(self) -> Frame:
        try:
            return await self.next_async()
        except ClosedError:
            raise StopAsyncIteration from None

    def totals(self) -> Totals:
        """Read what the reader has counted over its life."""
        return copy.copy(self._totals)

    def close(self) -> None:
        """Release the frame that is held, and leave the ring. It does not wait."""
        if _background.inherited():
            return
        try:
            self._release(self._next)
        finally:
            with self._end.lock:
                self._closed = True
            # With a frame still held, the writer learns of the end from the lease.
            if not self._held:
                self._end.say_closed()
            self._end.notify()
            self._holds = []
            for slot in self.slots:
                slot.close()

    def __enter__(self) -> "RingReader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _open(link: Link, arrival: Arrival, ring: Invitation, stream: Stream) -> End:
    """Take the invitation's eventfds and shadow, if it succeeds."""
    _imports.require_fds(ring.fds)
    page_fd, wake_fd, peer_fd = ring.fds
    for fd in (wake_fd, peer_fd):
        if not _system.is_eventfd(fd):
            raise ProtocolError("it came with another file in place of an eventfd")
        os.set_blocking(fd, False)
    page = Page(page_fd, page_size(ring.slots), arrival.offer)
    arrival.offer = -1
    end = End(link, page, stream, wake_fd, peer_fd, reader=True)
    try:
        if end.first > _wire.MAX_VALUE // 2:
            raise ProtocolError(f"it starts at frame {end.first}")
        page.look_at_shadow(stream.device)
    except BaseException:
        page.close()
        raise
    arrival.fds = tuple(fd for fd in arrival.fds if fd not in (wake_fd, peer_fd))
    return end


def join(link: Link, stream: object) -> Steps[RingReader]:
    if not link.options.rings:
        raise ValueError("this connection turns invitations down; make it with rings=True")
    hold, arrival, chosen = yield from _receiving.take(
        link, link.inbound.invitations, stream, False
    )
    ring = arrival.envelope.ring
    assert ring is not None  # it came from that queue
    assert chosen is not None  # and has a buffer
    try:
        end = _open(link, arrival, ring, chosen)
    except (Error, OSError) as error:
        del hold  # this frame would keep the lease for as long as the user keeps the error
        raise Error(f"the ring cannot be joined: {error}") from None
    with link.changed:
        arrival.attachment, arrival.delivered = end, True
        link.attach(end)
    return RingReader(end, hold, arrival, ring)
