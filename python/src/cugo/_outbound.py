"""What a connection has lent: leases, and the regions under them.

Mapping a region costs the peer a millisecond, so an idle one lingers, within bounds, in case it is
sent again. An allocator may free a block that has no tensor in it, and a block of cudaMalloc must
not be freed while the peer has it open. So such a region keeps one tensor, its anchor, until the
peer has unmapped it. Virtual memory needs none: the peer's mapping keeps it.
"""

import copy
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from . import _background, _counters, _wire
from ._arrays import Array
from ._channel import Channel
from ._errors import Error, ProtocolError, RefusedError
from ._exports import Block
from ._steps import Ready, Steps, run, run_async
from ._totals import Peer, Totals
from ._wire import Descriptor, Invitation, Kind, Part, Type

LINGER = 1.0
MAX_IDLE_BYTES = 256 << 20  # of anchors; the latest region stays whatever its size
MAX_IDLE_REGIONS = 256


class Lease:
    """A sent message. Dropping this object does not affect the transfer."""

    def __init__(self, until: Callable[[Ready], Steps[None]]) -> None:
        self._until = until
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
        run(self._wait(), timeout, "the lease to return")

    async def wait_async(self) -> None:
        """`wait` for asyncio. To cancel it does not affect the transfer."""
        await run_async(self._wait())

    def _wait(self) -> Steps[None]:
        _background.record_fences()  # the peer may first want something back
        yield from self._until(lambda: self._returned)
        _background.record_fences()
        if self._failure is not None:
            raise copy.copy(self._failure)


class Attachment(Protocol):
    """What lasts as long as the lease of an invitation. Calls come under the connection's lock."""

    wake_fd: int
    left: bool  # this end has told the other that it is closed

    def at_exit(self) -> None:
        """The program has come to its end."""

    def release(self, failure: Error, aborted: bool) -> bool:
        """Let go of the streams that wait for the peer, as `Page.release` does."""

    def detach(self, failure: Error | None) -> None:
        """The lease has ended."""


class Invite(NamedTuple):
    """A ring's part of a message. Sending it takes over the fds."""

    invitation: Invitation
    offer: int
    attachment: Attachment


class Outgoing(NamedTuple):
    arrays: Sequence[Array]
    blocks: Sequence[Block | None]
    size: int  # of the arrays
    length: int  # of the frame
    meta: bytes
    invite: Invite | None


@dataclass(eq=False)
class _Region:
    id: int
    block: Block
    legacy: bool
    length: int  # of its definition
    anchor: list[object] = field(default_factory=list)
    anchor_size: int = 0
    users: int = 0
    recalled: bool = False

    @property
    def size(self) -> int:
        return sum(size for _, size in self.block.ranges)


class _Loan(NamedTuple):
    lease: Lease
    regions: list[_Region]
    keep: list[object]
    size: int
    length: int
    attachment: Attachment | None


def _let_go(objects: list[object]) -> None:
    """A tensor's deleter may call the driver, so it must not run under the connection's lock."""
    if objects:
        _background.after((), objects.clear)


class Outbound:
    """Every call is made under the connection's lock."""

    def __init__(self, channel: Channel, totals: Totals, attachments: set[Attachment]) -> None:
        self.loans: dict[int, _Loan] = {}
        self.regions: dict[int, _Region] = {}
        self.bytes = 0  # of the loans
        self.peer = Peer(0, -1)
        self._channel = channel
        self._totals = totals
        self._attachments = attachments
        self._by_block: dict[Block, _Region] = {}
        self._idle: dict[_Region, float] = {}  # when each is due, oldest first
        self._offers: set[int] = set()  # the ids of offered shadows, until they are dropped
        self._last_lease = 0
        self._last_id = 0
        self._length = 0
        self._definition_bytes = 0
        self._idle_bytes = 0
        self._recalled_bytes = 0

    def has_room(self, out: Outgoing, max_leases: int, max_bytes: int | None) -> bool:
        if len(self.loans) >= max_leases or self._length + out.length > _wire.MAX_LEASE_BYTES:
            return False
        if max_bytes is not None and self.loans and self.bytes + out.size > max_bytes:
            return False
        # Half of the format's limits leaves room for the definitions of any one message.
        return (
            2 * len(self.regions) <= _wire.MAX_DEFINITIONS
            and 2 * self._definition_bytes <= _wire.MAX_DEFINITION_BYTES
            and (max_bytes is None or self._recalled_bytes <= max_bytes)
        ) or not self.undefined(out)

    def undefined(self, out: Outgoing) -> list[Block]:
        return [block for block in out.blocks if block and block not in self._by_block]

    def offer_shadow(self, fd: int) -> None:
        """Take over the fd, unless it is negative."""
        if fd >= 0:
            self._last_id += 1
            self._offers.add(self._last_id)
            body = _wire.define(self._last_id, False, _counters.shadow_offer(fd))
            self._channel.post(Type.DEFINE, body, [fd])
            self._channel.post(Type.RECALL, _wire.identifier(self._last_id))

    def _define(self, block: Block, descriptor: Descriptor) -> _Region:
        self._last_id += 1
        body = _wire.define(self._last_id, block.read_only, descriptor)
        region = _Region(self._last_id, block, descriptor.kind == Kind.LEGACY, len(body))
        self._by_block[block] = self.regions[region.id] = region
        self._definition_bytes += region.length
        self._channel.post(Type.DEFINE, body, descriptor.fds)
        return region

    def _use(self, region: _Region, array: Array) -> None:
        self._not_idle(region)
        region.users += 1
        if region.legacy and (not region.anchor or array.size < region.anchor_size):
            _let_go(region.anchor)
            region.anchor, region.anchor_size = [array.keep], array.size

    def _not_idle(self, region: _Region) -> None:
        if self._idle.pop(region, None) is not None:
            self._idle_bytes -= region.anchor_size

    def send(
        self, out: Outgoing, described: dict[Block, Descriptor], lane: int, value: int, lease: Lease
    ) -> None:
        """Take from `described` the blocks that are undefined."""
        invite = out.invite
        loan = _Loan(lease, [], [], out.size, out.length, invite.attachment if invite else None)
        parts = []
        for array, block in zip(out.arrays, out.blocks, strict=True):
            if block is None:
                parts.append(Part(0, 0, 0, array.tensor))
                continue
            region = self._by_block.get(block) or self._define(block, described.pop(block))
            self._use(region, array)
            loan.regions.append(region)
            loan.keep.append(array.keep)
            parts.append(
                Part(region.id, array.ptr - block.ranges[0].base, array.size, array.tensor)
            )
        self._last_lease += 1
        self.loans[self._last_lease] = loan
        self._length += loan.length
        self.bytes += loan.size
        self._totals.sent += 1
        self._totals.sent_bytes += loan.size
        ring = invite.invitation if invite else None
        if invite:
            self._attachments.add(invite.attachment)
            self.offer_shadow(invite.offer)
        body = _wire.message(self._last_lease, lane, value, parts, out.meta, ring)
        self._channel.post(Type.MESSAGE, body, ring.fds if ring else ())

    def on_done(self, frame: _wire.Reader) -> None:
        number, refused = frame.number("Q", "the lease"), frame.flag()
        frame.end()
        loan = self.loans.pop(number, None)
        if loan is None:
            raise ProtocolError(f"lease {number} is not open")
        for region in loan.regions:
            region.users -= 1
            if refused:
                self._recall(region)
            elif region.users == 0 and not region.recalled:
                self._idle[region] = time.monotonic() + LINGER
                self._idle_bytes += region.anchor_size
        self._totals.refused += refused
        self._end(loan, self._refusal(loan) if refused else None)

    def _refusal(self, loan: _Loan) -> RefusedError:
        text = "the peer could not import the message, or had closed"
        if self.peer.pid == 0 and any(region.legacy for region in loan.regions):
            text += (
                f"; it is in another pid namespace, and if its pid there is this process's "
                f"({os.getpid()}) it can open no memory of cudaMalloc: allocate under "
                f"cugo.shareable(), or send with copy=True"
            )
        return RefusedError(text)

    def _end(self, loan: _Loan, failure: Error | None) -> None:
        self._length -= loan.length
        self.bytes -= loan.size
        _let_go(loan.keep)
        if loan.attachment is not None:
            self._attachments.remove(loan.attachment)
            loan.attachment.detach(failure)
        loan.lease._failure, loan.lease._returned = failure, True

    def on_dropped(self, frame: _wire.Reader) -> None:
        number = frame.number("Q", "the id")
        frame.end()
        if number in self._offers:
            self._offers.remove(number)
            return
        region = self.regions.get(number)
        if region is None or not region.recalled:
            raise ProtocolError(f"region {number} was not recalled")
        del self.regions[number]
        self._definition_bytes -= region.length
        self._recalled_bytes -= region.size
        _let_go(region.anchor)  # a lease that is still open has its own tensors

    def _recall(self, region: _Region) -> None:
        if not region.recalled:
            region.recalled = True
            del self._by_block[region.block]
            self._not_idle(region)
            self._recalled_bytes += region.size
            self._channel.post(Type.RECALL, _wire.identifier(region.id))

    def trim(self, everything: bool) -> float | None:
        """Recall the idle regions that are due, and return the seconds until the next is."""
        now = time.monotonic()
        while self._idle:
            (region, due), count = next(iter(self._idle.items())), len(self._idle)
            crowded = count > MAX_IDLE_REGIONS or (count > 1 and self._idle_bytes > MAX_IDLE_BYTES)
            if not (everything or crowded or due <= now):
                return due - now
            self._recall(region)
        return None

    def abandon(self, failure: Error) -> None:
        """End everything, because the peer's GPU work has stopped."""
        self._totals.lost += len(self.loans)
        for loan in self.loans.values():
            self._end(loan, failure)
        for region in self.regions.values():
            _let_go(region.anchor)
        for table in (self.loans, self.regions, self._by_block, self._idle):
            table.clear()
