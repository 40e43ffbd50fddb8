"""Reading another process's ring."""

import copy
import os
from collections.abc import AsyncIterator, Iterator
from types import TracebackType

from . import _background, _imports, _receiving, _sources, _system, _waits, _wire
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
    Slot,
    SlotHold,
    cut_slots,
    page_size,
    record_at,
)
from ._sources import WAS_DROPPED, Source, is_whole
from ._steps import Steps, polling, run, run_async
from ._streams import Stream
from ._totals import Totals
from ._wire import Invitation

_RELEASED = "the frame has been released, and the writer may be reusing its slot"


class _ReadSlot(SlotHold):
    def __init__(self, whole: Hold, stream: Stream, page: Page) -> None:
        super().__init__(whole, stream)
        self.frames = 0  # 1 more than the number of the frame that it has
        self.held = False
        self._page = page

    def require_data(self) -> None:
        if not self.held:
            raise ClosedError(_RELEASED if self.frames else "no frame in this slot has been taken")

    def complete(self) -> bool:
        return is_whole(self._page, self.frames)


class Frame:
    """One frame of a ring, from `RingReader.next`. Never construct one.

    As a context manager it releases itself.
    """

    __slots__ = ("_index", "_meta", "_number", "_reader", "_size")

    def __init__(
        self, reader: "RingReader", number: int, index: int, size: int, meta: bytes
    ) -> None:
        self._reader, self._number, self._index = reader, number, index
        self._size, self._meta = size, meta

    @property
    def buffer(self) -> Buffer:
        """The frame's bytes, read-only. They may be read until the release."""
        slot = self.slot
        return slot if self._size == slot.size else self._reader._first_bytes(slot, self._size)

    @property
    def slot(self) -> Buffer:
        """All of the slot that the frame starts, read-only. It may be read until the release."""
        reader = self._reader
        if reader._next != self._number:
            raise ClosedError(_RELEASED)
        return reader.slots[self._index]

    @property
    def index(self) -> int:
        """Which of the reader's `slots` that is."""
        return self._index

    @property
    def size(self) -> int:
        """How many bytes the frame has."""
        return self._size

    @property
    def meta(self) -> bytes:
        """The writer's own bytes."""
        return self._meta

    @property
    def number(self) -> int:
        """Counted from the ring's first frame."""
        return self._number

    def release(self) -> None:
        """Hand the slot back, after the work now queued on it. It does not wait."""
        self._reader._release(self._number)

    def _complete(self) -> bool:
        return is_whole(self._reader._end.page, self._number + 1)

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
    """The frames of a ring, one at a time and in order, from `Conn.join_ring`. Never construct one.

    One thread or task takes and releases frames, and any may close. As a context manager it closes
    itself, and as an iterator, plain or asynchronous, it takes frames until the writer closes.
    """

    slots: tuple[Buffer, ...]
    """Make a tensor over each once, and pick it by `Frame.index`. To close one does nothing.

    Their views and tensors keep the ring's lease, also after `close`."""

    def __init__(
        self, end: End, hold: Hold, arrival: Arrival, ring: Invitation, whole: bool
    ) -> None:
        memory = memory_of(arrival, 0)._replace(read_only=True)
        self._end, self._on_host, self._whole = end, memory.host, whole
        self._holds = [_ReadSlot(hold, end.stream, end.page) for _ in range(ring.slots)]
        self.slots = self._slots = cut_slots(list(self._holds), memory, ring)
        self._part: Slot | None = None  # the buffer of a held frame that does not fill its slot
        self._next = end.first  # the frame that is held, or comes next
        self._held = self._closed = False
        self._totals = Totals()
        self._soon = _background.soon  # modules may be gone when the finalizer runs
        self._source, self._reading = Source(end, hold.streams), _sources.reading
        self._reading.add(self._source)

    def __del__(self) -> None:
        self._reading.discard(self._source)
        if not self._closed and not self._held:  # or else the lease tells the writer
            self._soon(self._end.say_closed)

    def next(self, *, whole: bool | None = None, timeout: float | None = None) -> Frame:
        """Return the next frame. The reader's stream then waits for the writer's work on it.

        With `whole`, for host memory, and where `Conn.recv` would, the CPU waits instead. The
        default of `whole` is that of `Conn.join_ring`. The last frame must have been released.

        Raises TimeoutError, and after the last whole frame ClosedError or PeerLostError.
        """
        if timeout is None and self._is_ready(whole):
            return self._claim()
        return run(self._take(whole), timeout, "a frame")

    async def next_async(self, *, whole: bool | None = None) -> Frame:
        """`next` for asyncio. If it is cancelled, the frame stays next in line."""
        return await run_async(self._take(whole))

    def _is_ready(self, whole: bool | None) -> bool:
        """Whether the next frame can be taken, or refused, with no wait on the CPU."""
        page, stream, frames = self._end.page, self._end.stream, self._next + 1
        if page.words[PUBLISHED] < frames:
            return False
        if whole is None:
            whole = self._whole
        if not (whole or self._on_host) and page.may_order(stream):
            return True
        return page.passed(WRITTEN, frames) and _waits.has_room(stream, to_wait=False)

    def _take(self, whole: bool | None) -> Steps[Frame]:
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
                raise PeerLostError(WAS_DROPPED)
            if size > self.slots[0].size or count > MAX_META or number >= _wire.MAX_VALUE:
                raise PeerLostError(f"the protocol was broken: frame {number} overflows its slot")
            stream.require_live()
            page.order(stream, WRITTEN, number + 1)
            hold = self._holds[index]
            self._held = hold.held = True
            self._source.frames = hold.frames = number + 1
            self._totals.received += 1
            self._totals.received_bytes += size
        return Frame(self, number, index, size, meta[:count])

    def _first_bytes(self, slot: Buffer, size: int) -> Buffer:
        with self._end.lock:  # a part that a close has missed would keep the lease
            if self._closed:
                raise ClosedError("the ring is closed")
            if self._part is None:
                self._part = Slot(slot._held(), slot._memory._replace(size=size))
            return self._part

    def _close_part(self) -> None:
        part, self._part = self._part, None
        if part is not None:
            part._hold = None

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
            raise PeerLostError(WAS_DROPPED)
        if page.words[PUBLISHED] > number:
            return
        if closed:
            raise ClosedError("the writer has closed the ring")
        raise copy.copy(end.ended) or PeerLostError("the protocol was broken: a frame is gone")

    def _release(self, number: int) -> None:
        with (end := self._end).lock:
            if self._held and number == self._next and not self._closed:
                end.stream.require_live()
                hold = self._holds[number % len(self._holds)]
                hold.gather()
                end.page.signal(end.stream, DONE, number + 1)
                self._next, self._held, hold.held = number + 1, False, False
                end.store_and_wake(RELEASED, number + 1)
                if self._part is not None:
                    self._close_part()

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
                self._close_part()
            self._reading.discard(self._source)
            # With a frame still held, the writer learns of the end from the lease.
            if not self._held:
                self._end.say_closed()
            self._end.notify()
            self._holds = []
            for slot in self._slots:
                slot._close()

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


def join(link: Link, stream: object, whole: bool) -> Steps[RingReader]:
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
    return RingReader(end, hold, arrival, ring, whole)
