"""What a connection has lent: leases, and the regions under them.

A region is an allocator's whole block, and the allocator may free a block that has no tensor in
it. So a region keeps one tensor, its anchor, until the peer has unmapped it. Mapping costs the
peer a millisecond, so an idle region lingers, within bounds, in case its block is sent again.
"""

import copy
import threading
import time
from dataclasses import dataclass, field

from . import _background, _wire
from ._channel import Channel
from ._deadline import Deadline
from ._errors import Error, ProtocolError, RefusedError
from ._exports import Block, Export
from ._wire import Part, Type

LINGER = 1.0
MAX_IDLE_BYTES = 256 << 20  # of anchors; the latest region stays whatever its size
MAX_IDLE_REGIONS = 256


class Lease:
    """A sent message. Dropping this object does not affect the transfer."""

    def __init__(self, changed: threading.Condition) -> None:
        self._changed = changed
        self._returned = False
        self._failure: Error | None = None

    @property
    def returned(self) -> bool:
        """Whether the receiver is done with the tensors, so that they may be written again."""
        return self._returned

    def wait(self, timeout: float | None = None) -> None:
        """Wait until the lease is returned.

        Raises RefusedError if the message never reached the peer's user, PeerLostError if the
        peer was lost while it held the lease, and TimeoutError.
        """
        with self._changed:
            Deadline(timeout, "the lease to return").wait(self._changed, lambda: self._returned)
        if self._failure is not None:
            raise copy.copy(self._failure)

    def _end(self, failure: Error | None) -> None:
        self._failure, self._returned = failure, True


@dataclass(eq=False)
class _Region:
    id: int
    block: Block
    anchor: list[object] = field(default_factory=list)
    anchor_size: int = 0
    users: int = 0
    recalled: bool = False


@dataclass
class _Loan:
    lease: Lease
    regions: list[_Region]
    keep: list[object]
    size: int
    length: int


def _let_go(objects: list[object]) -> None:
    """A tensor's deleter may call the driver, so it must not run on the connection's thread."""
    if objects:
        _background.soon(objects.clear)


class Outbound:
    """Every call is made under the connection's lock."""

    def __init__(self, channel: Channel, changed: threading.Condition) -> None:
        self.loans: dict[int, _Loan] = {}
        self.regions: dict[int, _Region] = {}
        self._channel = channel
        self._changed = changed
        self._by_block: dict[Block, _Region] = {}
        self._idle: dict[_Region, float] = {}  # when each is due, oldest first
        self._last_lease = 0
        self._last_region = 0
        self._length = 0

    def has_room(self, max_leases: int, length: int) -> bool:
        return len(self.loans) < max_leases and self._length + length <= _wire.MAX_LEASE_BYTES

    def _use(self, export: Export, block: Block) -> _Region:
        region = self._by_block.get(block)
        if region is None:
            self._last_region += 1
            region = _Region(self._last_region, block)
            self._by_block[block] = self.regions[region.id] = region
            body = _wire.define_legacy(region.id, block.device.uuid, block.handle, block.size)
            self._channel.post(Type.DEFINE, body)
        if not region.anchor or export.tensor.span() < region.anchor_size:
            _let_go(region.anchor)
            region.anchor, region.anchor_size = [export.keep], export.tensor.span()
        region.users += 1
        self._idle.pop(region, None)
        return region

    def send(self, exports: list[Export], lane: int, value: int, meta: bytes) -> Lease:
        loan = _Loan(Lease(self._changed), [], [], 0, 0)
        parts = []
        for export in exports:
            region_id = 0
            if export.block is not None:
                loan.regions.append(self._use(export, export.block))
                loan.keep.append(export.keep)
                region_id = loan.regions[-1].id
            parts.append(Part(region_id, export.offset, export.tensor.span(), export.tensor))
        self._last_lease += 1
        body = _wire.message(self._last_lease, lane, value, parts, meta)
        loan.size, loan.length = sum(part.size for part in parts), len(body)
        self.loans[self._last_lease] = loan
        self._length += loan.length
        self._channel.post(Type.MESSAGE, body)
        return loan.lease

    def on_done(self, frame: _wire.Reader) -> None:
        number, refused = frame.number("Q", "the lease"), frame.flag()
        frame.end()
        loan = self.loans.pop(number, None)
        if loan is None:
            raise ProtocolError(f"lease {number} is not open")
        self._length -= loan.length
        for region in loan.regions:
            region.users -= 1
            if refused:
                self._recall(region)
            elif region.users == 0 and not region.recalled:
                self._idle[region] = time.monotonic() + LINGER
        _let_go(loan.keep)
        failure = RefusedError("the peer could not import the message, or had closed")
        loan.lease._end(failure if refused else None)

    def on_dropped(self, frame: _wire.Reader) -> None:
        number = frame.number("Q", "the id")
        frame.end()
        region = self.regions.get(number)
        if region is None or not region.recalled:
            raise ProtocolError(f"region {number} was not recalled")
        del self.regions[number]
        _let_go(region.anchor)  # a lease that is still open has its own tensors

    def _recall(self, region: _Region) -> None:
        if not region.recalled:
            region.recalled = True
            del self._by_block[region.block]
            self._idle.pop(region, None)
            self._channel.post(Type.RECALL, _wire.identifier(region.id))

    def trim(self, everything: bool) -> float | None:
        """Recall the idle regions that are due, and return the seconds until the next is."""
        now, held = time.monotonic(), sum(region.anchor_size for region in self._idle)
        for region, due in list(self._idle.items()):
            count = len(self._idle)
            crowded = count > MAX_IDLE_REGIONS or (count > 1 and held > MAX_IDLE_BYTES)
            if not (everything or crowded or due <= now):
                return due - now
            held -= region.anchor_size
            self._recall(region)
        return None

    def abandon(self, failure: Error) -> None:
        """End everything, because the peer's GPU work has stopped."""
        for loan in self.loans.values():
            _let_go(loan.keep)
            loan.lease._end(failure)
        for region in self.regions.values():
            _let_go(region.anchor)
        for table in (self.loans, self.regions, self._by_block, self._idle):
            table.clear()
