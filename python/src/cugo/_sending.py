"""Sending a message: waiting for room, exporting its memory, and ordering it."""

from collections.abc import Sequence

from . import _exports, _sources, _waits, _wire
from ._arrays import Array
from ._counters import Lanes, Page
from ._cuda import Device
from ._exports import Block
from ._link import Link
from ._outbound import Invite, Lease, Outgoing
from ._steps import LONGEST_PAUSE, Pause, Poll, Slow, Steps, polling
from ._streams import Stream
from ._system import close_all
from ._totals import blocked_by
from ._wire import Descriptor, Type


class _Described(dict[Block, Descriptor]):
    """Exports that no definition has taken. They may be finished after their send has given up."""

    def add(self, blocks: list[Block]) -> None:
        for block in blocks:
            if block not in self:
                self[block] = _exports.describe(block)

    def close(self) -> None:
        while self:
            close_all(self.popitem()[1].fds)

    __del__ = close


def _make_page(link: Link, device: Device) -> None:
    with link.sending:
        if link.lanes is None:
            link.require_open()
            page, fd, offer = Page.make(device)
            with link.changed:
                link.lanes = Lanes(page)
                if link.ended:
                    close_all([fd, offer])
                else:
                    link.outbound.offer_shadow(offer)
                    link.channel.post(Type.PAGE, fds=[fd])


def has_room(link: Link, out: Outgoing) -> bool:
    return link.outbound.has_room(out, link.options.max_leases, link.options.max_bytes)


def outgoing(arrays: Sequence[Array], meta: bytes, invite: Invite | None = None) -> Outgoing:
    tensors = [array.tensor for array in arrays]
    size = sum([array.size for array in arrays])
    length = _wire.message_length(tensors, meta) + (20 if invite else 0)
    return Outgoing(arrays, [_exports.block_of(a) for a in arrays], size, length, meta, invite)


def send(link: Link, out: Outgoing, timed: bool = True) -> Steps[Lease]:
    """Nothing is sent unless it returns. If it is `timed`, its waits count as blocked."""
    streams = dict.fromkeys([stream for array in out.arrays for stream in array.streams])
    described, pause = _Described(), Pause()
    while True:
        link.require_open()
        # Before the wait for room, so that memory which cannot be sent is refused at once.
        if missing := [b for b in link.outbound.undefined(out) if b not in described]:
            yield from polling(_waits.unblocked)
            yield Slow(lambda: described.add(missing))
        if not has_room(link, out):
            wait = link.wait_for(lambda: has_room(link, out) or link.ended)
            yield from blocked_by(wait, link.totals if timed else None)
            continue
        busy = [stream for stream in streams if not stream.idle()]
        if _sources.reading:  # after every wait, and after the work that is seen to be done
            _sources.require_whole(streams)
        if busy and link.lanes is None:
            yield from polling(_waits.unblocked)
            yield Slow(lambda: _make_page(link, busy[0].device))  # noqa: B023 (likewise)
        if busy and not _waits.has_room(busy[0], to_wait=False):
            full = Poll(lambda: _waits.has_room(busy[0], to_wait=False) or link.ended)  # noqa: B023
            yield from blocked_by(full, link.totals if timed else None)
        elif lease := _try_post(link, out, described, busy):
            return lease
        else:
            yield pause


def _try_post(link: Link, out: Outgoing, described: _Described, busy: list[Stream]) -> Lease | None:
    """Give up if another send is slow, or has just taken the room."""
    if not link.sending.acquire(timeout=LONGEST_PAUSE):
        return None
    try:
        link.require_open()
        lane = value = 0
        if busy:
            first, lanes = busy[0], link.lanes
            if not (lanes and lanes.claim(first)):
                return None
            for other in busy[1:]:
                first.wait_for(other)
            lane, value = lanes.signal(first)
        with link.changed:
            link.require_open()
            missing = link.outbound.undefined(out)  # one may have been recalled meanwhile
            if not has_room(link, out) or any(block not in described for block in missing):
                return None
            lease = Lease(link.until)
            link.outbound.send(out, described, lane, value, lease)
            return lease
    finally:
        link.sending.release()
