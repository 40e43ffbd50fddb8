"""Writing a ring."""

import copy
import operator
import os
import struct
import threading
import weakref
from contextlib import ExitStack

from . import _allocator, _background, _dlpack, _sending, _sources, _streams, _system, _waits, _wire
from ._arrays import Array
from ._buffer import Buffer
from ._conn import Bytes, Conn
from ._counters import Page
from ._errors import ClosedError, Error, PeerLostError, RefusedError
from ._outbound import Invite
from ._ringlink import (
    DONE,
    DROPPED,
    FIRST,
    MAX_META,
    PUBLISHED,
    READER_CLOSED,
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
from ._steps import Poll, Steps, polling, run, run_async
from ._streams import Stream
from ._totals import Totals, blocked_by
from ._wire import Invitation

_SLOT_ALIGNMENT = 512  # suits any kernel, and video engines' pitches


def _owed(end: End, frames: int) -> int:
    """How many of so many frames a reader must finish. If it closed, only those it released."""
    words = end.page.words
    return min(frames, words[RELEASED]) if words[READER_CLOSED] else frames


def _require_conn(conn: object) -> None:
    if not isinstance(conn, Conn):
        raise TypeError(f"a {type(conn).__name__} is not a cugo.Conn")


class _WriterEnd(End):
    def __init__(
        self, conn: Conn, page: Page, stream: Stream, fds: list[int], totals: Totals
    ) -> None:
        super().__init__(conn._link, page, stream, fds[1], fds[0], reader=False)
        self.conn = weakref.ref(conn)  # a connection that is collected closes
        self._totals = totals

    def release(self, failure: Error, aborted: bool) -> bool:
        if aborted:  # the reader may still be using the slots
            return False
        self._totals.lost += self.ended is None and isinstance(failure, PeerLostError)
        return super().release(failure, aborted)

    def detach(self, failure: Error | None) -> None:
        self._totals.refused += isinstance(failure, RefusedError)
        super().detach(failure)

    def at_exit(self) -> None:
        _background.soon(self.say_closed)

    def drop(self, slots: int) -> None:
        """Tell the reader first, and only then let the writer's stream go on to its slots."""
        with self.lock:
            if not self.open:
                return
            self.page.store(DROPPED, self.page.value(DONE) + 1)
            for slot in range(slots):  # a reader that does not know that word refuses this length
                struct.pack_into("<Q", self.page.data, record_at(slot), (1 << 64) - 1)
            self.store_and_wake(WRITER_CLOSED, 1)
        failure, passed = PeerLostError("the reader was dropped"), threading.Event()
        self.release(failure, False)
        self.notify()
        # Its GPU may wake, and lower the counter.
        _background.after([self.stream], passed.set)
        _background.repeat(lambda: not self.release(failure, False) or passed.is_set())


class Ring:
    """The writer of a stream of frames, which go through fixed slots that each reader maps once.

    Every reader gets every frame that is published after it was added, and no slot is reused
    before all of them have finished with it. One thread or task acquires and publishes, and any may
    call the rest. As a context manager it closes itself.
    """

    def __init__(
        self, slots: int, slot_size: int, *, device: int | None = None, stream: object = None
    ) -> None:
        """All of the writer's work is ordered on `stream`, by default the current one."""
        slots, slot_size = operator.index(slots), operator.index(slot_size)
        if not (0 < slots <= _wire.MAX_SLOTS and 0 < slot_size <= _wire.MAX_SIZE // 2 // slots):
            raise ValueError(
                f"a ring has 1 to {_wire.MAX_SLOTS} slots of a positive size that memory can "
                f"hold, not {slots} of {slot_size} bytes"
            )
        stride = -(-slot_size // _SLOT_ALIGNMENT) * _SLOT_ALIGNMENT
        self._geometry = Invitation(slots, slot_size, stride, ())
        self._stream = _streams.on_device(stream, device)
        whole, memory = _allocator.new_memory(self._stream, slots * stride)
        tensor = _dlpack.row_of_bytes(memory.size)
        self._whole: Array | None = Array(
            memory.device, memory.ptr, memory.size, tensor, False, whole, []
        )
        self._holds = [SlotHold(whole, self._stream) for _ in range(slots)]
        self._slots = cut_slots(self._holds, memory, self._geometry)
        self._lock = threading.Lock()
        self._ends: list[_WriterEnd] = []
        self._next = 0  # the frame that is being written, or will be
        self._acquired = False
        self._totals = Totals()
        self._soon = _background.soon  # modules may be gone when the finalizer runs

    def __del__(self) -> None:
        for end in getattr(self, "_ends", ()):
            self._soon(end.say_closed)

    def _require_open(self) -> Array:
        if (whole := self._whole) is None:
            raise ClosedError("the ring is closed")
        return whole

    def _live(self) -> list[_WriterEnd]:
        return [end for end in self._ends if end.ended is None]

    def add_reader(self, conn: Conn, timeout: float | None = None) -> None:
        """Invite the peer. The ring waits for it until it leaves, turns that down, or is lost."""
        run(self._add_reader(conn), timeout, "the peer to return a lease")

    async def add_reader_async(self, conn: Conn) -> None:
        """`add_reader` for asyncio. If it is cancelled, the peer is not invited."""
        await run_async(self._add_reader(conn))

    def _add_reader(self, conn: Conn) -> Steps[None]:
        _background.require_own_process()
        whole = self._require_open()
        _require_conn(conn)
        yield from polling(_waits.unblocked)
        with ExitStack() as unless_sent:
            page, fd, offer = Page.make(self._stream.device, page_size(len(self._slots)))
            sent, kept = [fd], list[int]()
            unless_sent.callback(lambda: _system.close_all([*sent, offer]))
            with ExitStack() as unless_made:
                unless_made.callback(page.close)
                unless_made.callback(_system.close_all, kept)
                for _ in range(2):
                    sent.append(_system.eventfd())
                    kept.append(os.dup(sent[-1]))
                with self._lock:
                    self._require_open()
                    for word in (WRITTEN, DONE, PUBLISHED, RELEASED, FIRST):
                        page.store(word, self._next)
                    end = _WriterEnd(conn, page, self._stream, kept, self._totals)
                    self._ends[:] = [*self._live(), end]
                unless_made.pop_all()
            unless_sent.callback(end.notify)
            unless_sent.callback(end.detach, None)
            invite = Invite(self._geometry._replace(fds=tuple(sent)), offer, end)
            yield from _sending.send(conn._link, _sending.outgoing([whole], b"", invite))
            unless_sent.pop_all()
        with conn._link.changed:
            conn._link.wake()  # to watch the eventfd

    @property
    def readers(self) -> int:
        """How many readers the ring waits for."""
        return len(self._live())

    def _needed(self) -> int:
        """How many frames a reader must have finished before the next slot is free."""
        return self._next + 1 - len(self._slots)

    def slow_readers(self) -> list[Conn]:
        """The connections of the readers that hold up `acquire`, or the ring's stream."""
        slow = (
            end.conn()
            for end in self._live()
            if _owed(end, self._needed()) > max(end.first, end.page.value(DONE))
        )
        return list(dict.fromkeys(conn for conn in slow if conn is not None))

    def drop_reader(self, conn: Conn) -> None:
        """Go on without the reader at the other end. If it wakes, it gets PeerLostError."""
        _require_conn(conn)
        with self._lock:
            self._require_open()
            for end in self._live():
                if end.conn() is conn:
                    end.drop(len(self._slots))

    def acquire(self, timeout: float | None = None) -> Buffer:
        """Wait until every reader has released the next slot, and return it.

        The ring's stream then waits for their work on it. Until `publish`, it gives the same slot.
        The slot is the ring's, so to close it does nothing.
        """
        return run(self._acquire(False), timeout, "the readers to release a slot")

    async def acquire_async(self) -> Buffer:
        """`acquire` for asyncio. If it is cancelled, no slot is acquired."""
        return await run_async(self._acquire(False))

    def try_acquire(self) -> Buffer | None:
        """Like `acquire`, but return None unless every reader's work on the slot is done."""
        try:
            return run(self._acquire(True), 0, "a slot")
        except TimeoutError:
            self._totals.skipped += 1
            return None

    def _acquire(self, on_cpu: bool) -> Steps[Buffer]:
        self._require_open()
        self._stream.require_live()
        if not self._acquired:
            # A reader that is added meanwhile starts at a later frame, so it is not waited for.
            for end in self._live():
                if (need := self._needed()) > end.first:
                    yield from self._await_reader(end, need, on_cpu)
            yield from polling(lambda: _waits.has_room(self._stream, to_wait=False))
        self._require_open()
        self._acquired = True
        return self._slots[self._next % len(self._slots)]

    def _await_reader(self, end: _WriterEnd, need: int, on_cpu: bool) -> Steps[None]:
        page, totals = end.page, None if on_cpu else self._totals

        def released() -> object:
            gone = page.words[READER_CLOSED] or end.ended or self._whole is None
            return gone or page.words[RELEASED] >= need

        if not released():
            yield from blocked_by(end.wait_for(released), totals)
        need = _owed(end, need)

        def ready() -> bool:
            if self._whole is None or page.passed(DONE, need):
                return True
            return not on_cpu and page.may_order(self._stream)

        if not ready():
            yield from blocked_by(Poll(ready), totals)
        self._require_open()
        with end.lock:
            try:
                if end.open:
                    page.order(self._stream, DONE, need)
            except Error:
                if not page.passed(DONE, need):  # a lost reader is no error
                    raise

    def publish(self, size: int | None = None, *, meta: Bytes = b"") -> None:
        """Hand the acquired slot to the readers, after the work now queued. It does not wait.

        The frame is its first `size` bytes, by default all. `meta` has at most 240.

        Raises PeerLostError, and the slot stays acquired, if that work has used another ring's
        frame that is known not to be whole.
        """
        meta, most = bytes(memoryview(meta)), self._geometry.slot_size
        size = most if size is None else operator.index(size)
        if not 0 <= size <= most:
            raise ValueError(f"a frame of {size} bytes does not fit a slot of {most}")
        if len(meta) > MAX_META:
            raise ValueError(f"meta has {len(meta)} bytes, above a frame's limit of {MAX_META}")
        with self._lock:
            self._require_open()
            if not self._acquired:
                raise ValueError("no slot is acquired, so there is nothing to publish")
            index, frames = self._next % len(self._slots), self._next + 1
            self._stream.require_live()
            if _sources.reading:
                _sources.require_whole([self._stream, *self._holds[index].others])
            self._holds[index].gather()
            ends = self._live()
            for end in ends:  # before any reader is told, so that a failure publishes to none
                with end.lock:
                    if end.open:
                        end.page.signal(self._stream, WRITTEN, frames)
            for end in ends:
                with end.lock:
                    if end.open:
                        RECORD.pack_into(end.page.data, record_at(index), size, len(meta), meta)
                        end.store_and_wake(PUBLISHED, frames)
            self._next, self._acquired = frames, False
            self._totals.sent += 1
            self._totals.sent_bytes += size

    def totals(self) -> Totals:
        """Read what the ring has counted over its life."""
        return copy.copy(self._totals)

    def close(self) -> None:
        """End the ring. It does not wait, and readers still get the frames that were published."""
        if _background.inherited():
            return
        with self._lock:
            self._whole, self._holds = None, []
        for end in self._ends:
            end.say_closed()
            end.notify()
        for slot in self._slots:
            slot._close()

    def __enter__(self) -> "Ring":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
