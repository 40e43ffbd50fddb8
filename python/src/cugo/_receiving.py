"""Taking the next message or invitation: mapping its memory, and ordering a stream after it."""

from collections import deque

from . import _background, _cuda, _streams, _waits
from ._errors import DriverError, Error, driver_error
from ._inbound import Arrival
from ._link import Link
from ._message import LeaseHold
from ._steps import Poll, Slow, Steps, polling
from ._streams import Stream


def _stream_for(arrival: Arrival, stream: object) -> Stream | None:
    if not (arrival.regions or arrival.envelope.value):
        return None
    devices = [region.mapping.device for region in arrival.regions if region and region.mapping]
    chosen = _streams.chosen(stream, devices[0] if devices else _cuda.current_device())
    chosen.require_live()
    return chosen


def _await_counter(
    link: Link, queue: deque[Arrival], arrival: Arrival, stream: Stream, whole: bool
) -> Steps[None]:
    """Wait on the CPU until the message is whole, or else its stream may wait for it."""
    page, envelope = link.inbound.page, arrival.envelope

    def ready() -> bool:
        if page is None or page.passed(envelope.lane, envelope.value):
            return True
        with link.changed:
            taken = not queue or queue[0] is not arrival
        return taken or (not whole and page.may_order(stream))

    if not ready():
        yield Poll(ready)


def explain(link: Link, failure: Error) -> Error:
    """The error for a message that cannot be imported. It raises if the peer is lost."""
    if link.failure is not None:
        link.require_open()
    text = f"the message cannot be imported: {failure}"
    return driver_error(text, failure.status) if isinstance(failure, DriverError) else Error(text)


def take(
    link: Link, queue: deque[Arrival], stream: object, whole: bool
) -> Steps[tuple[LeaseHold, Arrival, Stream | None]]:
    """The message stays next in line until this returns. The caller then sets `delivered`."""
    _background.require_own_process()
    if stream is not None and (own := _streams.own(stream)):
        own.require_live()
    _background.record_fences()
    inbound = link.inbound
    while True:
        if not queue:
            yield link.wait_for(lambda: queue or link.ended)
        with link.changed:
            if not queue:
                link.require_open()
                continue
            arrival = queue[0]
        value, page, chosen = arrival.envelope.value, inbound.page, None
        if arrival.failure is None and (
            not arrival.mapped or (value and page and page.provisional)
        ):
            yield from polling(_waits.unblocked)
            yield Slow(lambda: inbound.prepare(arrival))  # noqa: B023 (the loop waits for it)
        if arrival.failure is None and (chosen := _stream_for(arrival, stream)) and value:
            yield from _await_counter(link, queue, arrival, chosen, whole)
        with link.changed:
            if not queue or queue[0] is not arrival:
                continue
            queue.popleft()
            if arrival.failure is not None:
                link.totals.refused += 1
                inbound.finish(arrival)
                raise explain(link, arrival.failure)
            if link.failure is not None and inbound.is_torn(arrival):
                link.totals.lost += 1
                inbound.finish(arrival)
                continue
            hold = LeaseHold(inbound, arrival)
        if chosen is not None:
            hold.streams.append(chosen)
            try:
                hold.order(chosen)
            except Error as error:
                del hold  # this frame would keep the lease for as long as the user keeps the error
                raise explain(link, error) from None
        with link.changed:
            link.totals.received += 1
            link.totals.received_bytes += sum([part.size for part in arrival.envelope.parts])
        return hold, arrival, chosen
