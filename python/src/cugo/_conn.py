"""A connection, as its user sees it."""

from collections.abc import Iterator
from dataclasses import dataclass

from . import _background, _counters, _cuda, _exports, _streams, _wire
from ._deadline import Deadline
from ._errors import ClosedError, DriverError, Error
from ._inbound import Arrival
from ._link import Link
from ._message import Hold, Message
from ._outbound import Lease
from ._streams import Stream
from ._wire import Part, Type


@dataclass(frozen=True)
class Stats:
    """What is open on a connection."""

    sent_leases: int
    sent_bytes: int
    sent_regions: int
    """Blocks that the peer may have mapped. Each keeps one tensor alive."""
    received_leases: int
    received_bytes: int
    received_regions: int


class Conn:
    """One end of a connection, from `connect`, `adopt` or `Listener.accept`.

    It is safe to use from several threads. As a context manager it closes itself, and as an
    iterator it receives messages until the connection is closed.
    """

    def __init__(self, link: Link, max_leases: int) -> None:
        self._link = link
        self._max_leases = max_leases
        self._soon = _background.soon  # modules may be gone when the finalizer runs

    def __del__(self) -> None:
        self._soon(self._link.close)

    def send(
        self,
        *tensors: object,
        meta: bytes | bytearray | memoryview = b"",
        stream: object = None,
        timeout: float | None = None,
    ) -> Lease:
        """Lend tensors to the peer, with no copy and no wait for the GPU.

        The peer sees them after the work now queued on `stream`, by default the current stream
        of each tensor's library. They are kept alive until the lease returns, and must not be
        written before then. It blocks while `max_leases` are out.

        Raises NotShareableError, ClosedError, PeerLostError and TimeoutError. Nothing is sent then.
        """
        _background.require_own_process()
        link, deadline = self._link, Deadline(timeout, "the peer to return a lease")
        meta = bytes(memoryview(meta))
        if len(meta) > _wire.MAX_META:
            raise ValueError(f"meta has {len(meta)} bytes, above the limit of {_wire.MAX_META}")
        if len(tensors) > _wire.MAX_ITEMS:
            raise ValueError(f"{len(tensors)} tensors are above the limit of {_wire.MAX_ITEMS}")
        link.require_open()
        exports = [_exports.export(tensor, stream) for tensor in tensors]
        streams = list(dict.fromkeys(s for export in exports for s in export.streams))
        length = len(_wire.message(0, 0, 0, [Part(0, 0, 0, e.tensor) for e in exports], meta))
        with deadline.holding(link.sending):
            with link.changed:
                deadline.wait(
                    link.changed,
                    lambda: link.outbound.has_room(self._max_leases, length) or link.ended,
                )
                link.require_open()
            lane, value = self._signal(streams, deadline) if streams else (0, 0)
            with link.changed:
                link.require_open()
                return link.outbound.send(exports, lane, value, meta)

    def _signal(self, streams: list[Stream], deadline: Deadline) -> tuple[int, int]:
        link = self._link
        with link.changed:
            link.require_open()
            if link.page is None:
                link.page, fd = _counters.new_page()
                link.channel.post(Type.PAGE, fds=[fd])
        for other in streams[1:]:
            streams[0].wait_for(other)
        return link.page.signal(streams[0], deadline)

    def recv(self, *, stream: object = None, timeout: float | None = None) -> Message:
        """Return the next message. `stream` then waits for the sender's work; the CPU does not.

        By default that is PyTorch's current stream, or else CuPy's, or else the default stream.

        Raises TimeoutError, and after the last whole message ClosedError or PeerLostError. Any
        other Error says that this one message could not be imported, and was given back.
        """
        _background.require_own_process()
        link, deadline = self._link, Deadline(timeout, "a message")
        if stream is not None and (own := _streams.own(stream)):
            own.require_live()
        _background.record_fences()
        with link.changed:
            deadline.wait(link.changed, lambda: link.inbound.queue or link.ended)
            if not link.inbound.queue:
                link.require_open()
            arrival = link.inbound.queue.popleft()
            hold = Hold(link.inbound, arrival)
        try:
            return self._deliver(hold, arrival, stream)
        except Exception as error:
            # The frames below hold the lease, and would for as long as the user keeps the error.
            failure = error.with_traceback(None)
            failure.__context__ = failure.__cause__ = None
        del hold
        if isinstance(failure, Error) and link.failure is not None:
            link.require_open()
        if isinstance(failure, DriverError):
            raise DriverError(f"the message cannot be imported: {failure}", failure.status)
        if type(failure) is Error:
            raise Error(f"the message cannot be imported: {failure}")
        raise failure

    def _deliver(self, hold: Hold, arrival: Arrival, stream: object) -> Message:
        mappings = self._link.inbound.map(arrival)
        message = Message(hold, arrival, mappings)
        if mappings or arrival.envelope.value:
            devices = (mapping.device for mapping in mappings if mapping)
            device = next(devices, None) or _cuda.current_device()
            given = stream is not None
            hold.use(_streams.resolve(stream, device) if given else _streams.current(device)[0])
        hold.delivered = True
        return message

    def __iter__(self) -> Iterator[Message]:
        try:
            while True:
                yield self.recv()
        except ClosedError:
            return

    def stats(self) -> Stats:
        """Count the leases and regions in each direction."""
        with self._link.changed:
            sent, received = self._link.outbound, self._link.inbound
            return Stats(
                len(sent.loans),
                sum(loan.size for loan in sent.loans.values()),
                len(sent.regions),
                len(received.leases),
                sum(part.size for a in received.leases for part in a.envelope.parts),
                received.regions,
            )

    def close(self) -> None:
        """Stop sending and receiving. It does not wait, and open transfers stay valid."""
        if not _background.inherited():
            self._link.close()

    def abort(self) -> None:
        """Close, for a peer that has hung. Streams that wait for its work go on.

        That data counts as not whole. What the peer was lent comes back only when it lets go.
        """
        if not _background.inherited():
            self._link.abort()

    def wait_closed(self, timeout: float | None = None) -> None:
        """Wait until the connection has ended, every lease is over, and all is unmapped."""
        _background.require_own_process()
        link = self._link
        with link.changed:
            Deadline(timeout, "the transfers to end").wait(link.changed, lambda: link.finished)

    def __enter__(self) -> "Conn":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
