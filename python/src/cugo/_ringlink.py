"""What a ring's writer and one of its readers share: a page, and an eventfd each to wake them."""

import contextlib
import os
import struct
import threading

from . import _background, _counters, _system
from ._buffer import Buffer, Hold, Memory
from ._counters import Page
from ._errors import ClosedError, Error
from ._link import Link
from ._steps import Ready, Until, spin
from ._streams import Stream
from ._wire import Invitation

# The words of the page, each on a cache line of its own. docs/wire-format.md explains them.
(
    WRITTEN,
    DONE,
    PUBLISHED,
    RELEASED,
    WRITER_CLOSED,
    READER_CLOSED,
    _WRITER_ASLEEP,
    _READER_ASLEEP,
    FIRST,
    DROPPED,
) = range(0, 80, 8)

RECORD = struct.Struct("<QQ240s")  # a frame's length, the count of user bytes, and those bytes
MAX_META = 240
_ONE = struct.pack("=Q", 1)


def page_size(slots: int) -> int:
    return _counters.SIZE * (1 + -(-slots * RECORD.size // _counters.SIZE))


def record_at(slot: int) -> int:
    return _counters.SIZE + slot * RECORD.size


class End:
    """One end of that. It takes over the page and the eventfds, until the invitation's lease ends.

    `lock` keeps them open.
    """

    def __init__(
        self, link: Link, page: Page, stream: Stream, wake_fd: int, peer_fd: int, *, reader: bool
    ) -> None:
        self.link, self.page, self.stream, self.wake_fd = link, page, stream, wake_fd
        self.lock = threading.Lock()
        self.open = True
        self.left = False
        self.ended: Error | None = None  # the peer is lost, or the lease has ended
        self.first = page.words[FIRST]
        self._peer_fd = peer_fd
        self._ours, self._theirs = _WRITER_ASLEEP, _READER_ASLEEP
        self._closed_word = READER_CLOSED if reader else WRITER_CLOSED
        if reader:
            self._ours, self._theirs = self._theirs, self._ours

    def store_and_wake(self, word: int, value: int) -> None:
        """The caller holds the lock, and the end is open."""
        self.page.store(word, value)
        if self.page.words[self._theirs]:
            self.page.store(self._theirs, 0)
            with contextlib.suppress(BlockingIOError):  # it is readable already
                os.write(self._peer_fd, _ONE)

    def say_closed(self) -> None:
        with self.lock:
            if self.open:
                self.store_and_wake(self._closed_word, 1)
            self.left = True

    def at_exit(self) -> None:
        """A reader may still hold a frame, so its writer learns of the end from the lease."""

    def wait_for(self, ready: Ready) -> Until:
        """A word that the other end stores. The connection's thread hears the eventfd."""

        def before_sleep() -> object:
            self.page.store(self._ours, 1)
            return ready()

        return Until(self.link.changed, before_sleep, lambda seconds: spin(ready, seconds))

    def notify(self) -> None:
        with self.link.changed:
            self.link.changed.notify_all()

    def release(self, failure: Error, aborted: bool) -> bool:
        again = self.page.release(failure)
        self.ended = self.ended or failure
        return again

    def detach(self, failure: Error | None) -> None:
        closed = ClosedError("the ring is closed")
        self.page.release(closed)  # nobody writes to the page any more
        self.ended = self.ended or closed
        _background.soon(self._close)

    def _close(self) -> None:
        with self.lock:
            self.open = False
            _system.close_all([self.wake_fd, self._peer_fd])
        _background.after([self.stream], self.page.close)


class SlotHold(Hold):
    """Keeps the ring's memory, and knows the other streams that have used one slot's frame."""

    def __init__(self, whole: Hold, stream: Stream) -> None:
        self.streams = [stream]
        self.others: list[Stream] = []
        self._whole, self._stream = whole, stream

    def __del__(self) -> None:
        """The ring's own hold waits for the streams."""

    def use(self, stream: Stream) -> None:
        if stream != self._stream and stream not in self.others:
            self._whole.use(stream)
            self._stream.require_live()
            stream.wait_for(self._stream)
            self.others.append(stream)

    def gather(self) -> None:
        """Order the ring's stream after those."""
        while self.others:
            self._stream.wait_for(self.others[-1])
            self.others.pop()


class Slot(Buffer):
    """A ring's slot, or the part that a frame fills."""

    def close(self) -> None:
        """Do nothing, since a slot is its ring's."""

    def _close(self) -> None:
        super().close()


def cut_slots(holds: list[SlotHold], memory: Memory, ring: Invitation) -> tuple[Slot, ...]:
    return tuple(
        Slot(hold, memory._replace(ptr=memory.ptr + i * ring.stride, size=ring.slot_size))
        for i, hold in enumerate(holds)
    )
