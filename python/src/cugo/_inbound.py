"""What a connection has borrowed: the peer's definitions, and leases on them."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from . import _background, _counters, _cuda, _imports, _wire
from ._channel import Channel
from ._counters import Page
from ._errors import DriverError, Error, ProtocolError, driver_error
from ._imports import ImportedPool, Mapping
from ._outbound import Attachment
from ._steps import Changes
from ._system import close_all
from ._totals import Totals
from ._wire import Descriptor, Envelope, Kind, Type


@dataclass(eq=False)
class Definition:
    id: int
    descriptor: Descriptor
    read_only: bool
    length: int
    parent: "Definition | None"  # a pool buffer's pool
    users: int = 0  # leases on a region, or regions in a pool
    recalled: bool = False
    mapping: Mapping | None = None
    pool: ImportedPool | None = None

    def map(self) -> Mapping:
        if self.mapping is None:
            if self.parent is not None and self.parent.pool is None:
                self.parent.pool = ImportedPool(self.parent.descriptor)
            pool = self.parent.pool if self.parent else None
            self.mapping = _imports.open_region(self.descriptor, pool, self.read_only)
        return self.mapping

    def close(self) -> None:
        try:
            for imported in (self.mapping, self.pool):
                if imported is not None:
                    imported.close()
        finally:
            close_all(self.descriptor.fds)


@dataclass(eq=False)
class Arrival:
    """A message whose lease is open."""

    envelope: Envelope
    regions: list[Definition | None]
    fds: tuple[int, ...]
    length: int
    offer: int = -1  # the fd of a ring's shadow
    failure: Error | None = None  # why it cannot be imported
    delivered: bool = False
    hold: "weakref.ref[Any] | None" = None  # alive while the user has it, or a tensor over it
    attachment: Attachment | None = None

    @property
    def mapped(self) -> bool:
        return all(region is None or region.mapping for region in self.regions)

    @property
    def on_host(self) -> bool:
        return any(region and region.mapping and region.mapping.host for region in self.regions)


class Inbound:
    """Calls are made under the connection's lock, unless they say otherwise.

    `notify` is called, under that lock, when something has ended on another thread.
    """

    def __init__(
        self,
        channel: Channel,
        changed: Changes,
        notify: Callable[[], None],
        totals: Totals,
        attachments: set[Attachment],
    ) -> None:
        self.page: Page | None = None
        self.queue: deque[Arrival] = deque()
        self.invitations: deque[Arrival] = deque()
        self.takes_rings = False
        self.leases: set[Arrival] = set()
        self.regions = 0  # defined, and not yet dropped
        self.unclosed = 0  # the same, with pools
        self.preparing = 0  # calls of `prepare` under way
        self.refusing = False
        self._channel = channel
        self._changed = changed
        self._notify = notify
        self._totals = totals
        self._attachments = attachments
        self._page_lost = False  # there was no room for its fd
        self._offer = -1  # the fd of the shadow that was last offered
        self._importing = threading.Lock()
        self._defined: dict[int, Definition] = {}
        self._last_id = 0
        self._last_lease = 0
        self._definition_bytes = 0
        self._lease_bytes = 0

    def on_page(self, frame: _wire.Reader) -> None:
        fds = frame.take_fds(1)
        frame.end()
        if self.page is not None or self._page_lost:
            raise ProtocolError("there is a counter page already")
        self._page_lost = fds[0] < 0
        if not self._page_lost:
            self.page = Page(fds[0], offer=self._offer)
            self._offer = -1
            close_all(fds)

    def take_offer(self) -> int:
        fd, self._offer = self._offer, -1
        return fd

    def on_define(self, frame: _wire.Reader) -> None:
        number, pool_id = frame.unpack("QQ")
        read_only, descriptor = frame.flag(), frame.descriptor()
        frame.end()
        if number <= self._last_id:
            raise ProtocolError(f"id {number} is not above the last, {self._last_id}")
        if descriptor.kind == Kind.EVENT:
            raise ProtocolError("an event cannot be defined")
        parent = self._defined.get(pool_id)
        if descriptor.kind == Kind.POOL_BUFFER:
            if parent is None or parent.descriptor.kind != Kind.POOL:
                raise ProtocolError(f"there is no pool {pool_id}")
        elif pool_id != 0:
            raise ProtocolError("only a pool buffer has a pool")
        if (
            len(self._defined) >= _wire.MAX_DEFINITIONS
            or self._definition_bytes + frame.length > _wire.MAX_DEFINITION_BYTES
        ):
            raise ProtocolError("the definitions pass their limit")
        if descriptor.device == _counters.SHADOW_DEVICE and len(descriptor.fds) == 1:
            close_all([self.take_offer()])
            self._offer, descriptor = descriptor.fds[0], replace(descriptor, fds=(-1,))
        self._defined[number] = Definition(number, descriptor, read_only, frame.length, parent)
        self._last_id = number
        self._definition_bytes += frame.length
        self.unclosed += 1
        self.regions += descriptor.kind != Kind.POOL
        if parent is not None:
            parent.users += 1

    def _region_of(self, part: _wire.Part) -> Definition | None:
        if part.region == part.offset == part.size == 0:
            return None
        region = self._defined.get(part.region)
        if region is None or region.descriptor.kind == Kind.POOL:
            raise ProtocolError(f"there is no region {part.region}")
        if part.offset + part.size > region.descriptor.size:
            raise ProtocolError(f"{part.size} bytes at offset {part.offset} are outside the region")
        return region

    def on_message(self, frame: _wire.Reader) -> None:
        envelope = frame.envelope()
        frame.end()
        if envelope.lease <= self._last_lease:
            raise ProtocolError(f"lease {envelope.lease} is not above the last, {self._last_lease}")
        if envelope.value and self.page is None and not self._page_lost:
            raise ProtocolError("it names a counter, and no page has come")
        if (
            len(self.leases) >= _wire.MAX_LEASES
            or self._lease_bytes + frame.length > _wire.MAX_LEASE_BYTES
        ):
            raise ProtocolError("the leases pass their limit")
        regions = [self._region_of(part) for part in envelope.parts]
        arrival = Arrival(envelope, regions, frame.fds, frame.length)
        for region in filter(None, regions):
            region.users += 1
        self._last_lease = envelope.lease
        self._lease_bytes += frame.length
        self.leases.add(arrival)
        if envelope.value and self._page_lost:
            arrival.failure = Error(
                "the peer's counters were dropped on arrival; raise the limit (ulimit -n), "
                "and connect again"
            )
        if envelope.ring:
            arrival.offer = self.take_offer()
        if self.refusing or (envelope.ring and not self.takes_rings):
            self.end(arrival)
        else:
            (self.invitations if envelope.ring else self.queue).append(arrival)

    def on_recall(self, frame: _wire.Reader) -> None:
        number = frame.number("Q", "the id")
        frame.end()
        if number not in self._defined:
            raise ProtocolError(f"there is no definition {number}")
        self._recall(number)

    def _recall(self, number: int) -> None:
        definition = self._defined.pop(number)
        definition.recalled = True
        self._definition_bytes -= definition.length
        self._drop_if_unused(definition)

    def recall_all(self) -> None:
        for number in list(self._defined):
            self._recall(number)

    def refuse_queued(self, *, keep_whole: bool = False) -> None:
        """Give back the messages that the user has not taken."""
        for queue in (self.queue, self.invitations):
            for _ in range(len(queue)):
                arrival = queue.popleft()
                if keep_whole and not self.is_torn(arrival):
                    queue.append(arrival)
                else:
                    self._totals.lost += keep_whole
                    self.end(arrival)

    def is_torn(self, arrival: Arrival) -> bool:
        """Whether a lost peer is known not to have finished the message."""
        page, envelope = self.page, arrival.envelope
        return bool(page and not page.provisional and page.value(envelope.lane) < envelope.value)

    def prepare(self, arrival: Arrival) -> None:
        """Map what a queued message needs. It calls the driver, so the lock must not be held."""
        regions = [region for region in arrival.regions if region]
        with self._changed:
            if arrival not in self.leases:
                return
            self.preparing += 1
            for region in regions:
                region.users += 1
        try:
            with self._importing, _cuda.relaxed():
                devices = [region.map().device for region in regions]
                if arrival.envelope.value and self.page is not None:
                    self.page.look_at_shadow(devices[0] if devices else _cuda.current_device())
        except DriverError as error:  # a new one, whose traceback keeps nothing
            arrival.failure = driver_error(str(error), error.status)
        except (Error, OSError) as error:
            arrival.failure = Error(str(error))
        finally:
            with self._changed:
                self.preparing -= 1
                self._leave(regions)
                self._notify()

    def finish(self, arrival: Arrival) -> None:
        """End a lease. It takes the lock."""
        with self._changed:
            self.end(arrival)
            self._notify()

    def end(self, arrival: Arrival) -> None:
        self.leases.remove(arrival)
        self._lease_bytes -= arrival.length
        close_all((*arrival.fds, arrival.offer))
        self._channel.post(Type.DONE, _wire.done(arrival.envelope.lease, not arrival.delivered))
        if arrival.attachment is not None:
            self._attachments.remove(arrival.attachment)
            arrival.attachment.detach(None)
        self._leave(arrival.regions)

    def _leave(self, regions: Iterable[Definition | None]) -> None:
        for region in regions:
            if region is not None:
                region.users -= 1
                self._drop_if_unused(region)

    def _drop_if_unused(self, definition: Definition) -> None:
        if not definition.recalled or definition.users:
            return
        if definition.mapping is None and definition.descriptor.device == _counters.SHADOW_DEVICE:
            self._drop(definition)  # at once, so that an offer is gone before the message behind it
            return
        waits = definition.mapping is not None and definition.mapping.legacy
        (_background.blocking if waits else _background.soon)(lambda: self._drop(definition))

    def _drop(self, definition: Definition) -> None:
        try:
            definition.close()
        finally:
            with self._changed:
                self.unclosed -= 1
                if definition.descriptor.kind != Kind.POOL:
                    self.regions -= 1
                    self._channel.post(Type.DROPPED, _wire.identifier(definition.id))
                if definition.parent is not None:
                    definition.parent.users -= 1
                    self._drop_if_unused(definition.parent)
                self._notify()
