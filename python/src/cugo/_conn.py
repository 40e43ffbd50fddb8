"""A connection, as its user sees it."""

import copy
from collections.abc import AsyncIterator, Iterator, Sequence

from . import _arrays, _background, _exports, _receiving, _ringreader, _sending, _tracebacks, _wire
from ._errors import ClosedError
from ._link import Link
from ._message import Message
from ._outbound import Lease
from ._ringreader import RingReader
from ._steps import Steps, run, run_async
from ._totals import Peer, Stats, Totals

Bytes = bytes | bytearray | memoryview

_A_LEASE = "the peer to return a lease"


class Conn:
    """One end of a connection, from `connect`, `adopt` or `Listener.accept`.

    It is safe to use from several threads and tasks. As a context manager it closes itself, and as
    an iterator it receives messages until the connection is closed. Both may be asynchronous.

    A method that waits has a twin for asyncio, whose name ends in `_async`. If that is cancelled,
    it has sent nothing and taken nothing.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._soon = _background.soon  # modules may be gone when the finalizer runs

    def __del__(self) -> None:
        self._soon(self._link.close)

    def send(
        self,
        *tensors: object,
        meta: Bytes = b"",
        stream: object = None,
        copy: bool = False,
        timeout: float | None = None,
    ) -> Lease:
        """Lend tensors to the peer, with no copy and no wait for the GPU.

        The peer sees them after the work now queued on `stream`, by default the current stream
        of each tensor's library. They are kept alive until the lease returns, and must not be
        written before then. It blocks while `max_leases` or `max_bytes` are out.

        With `copy`, the stream copies them to memory that any peer can map, and that is lent.

        Raises NotShareableError, ClosedError, PeerLostError and TimeoutError. Nothing is sent then.
        PeerLostError may also say that the stream has used a ring's frame that is not whole.
        """
        try:
            # The steps get no variable: in Python 3.12 a closed generator keeps its arguments.
            return run(self._send(tensors, meta, stream, copy), timeout, _A_LEASE)
        except BaseException as error:
            del tensors
            _tracebacks.clear(error)
            raise

    @_tracebacks.cleared_async
    async def send_async(
        self, *tensors: object, meta: Bytes = b"", stream: object = None, copy: bool = False
    ) -> Lease:
        """`send` for asyncio. If it is cancelled, nothing is sent."""
        return await run_async(self._send(tensors, meta, stream, copy))

    def try_send(
        self, *tensors: object, meta: Bytes = b"", stream: object = None, copy: bool = False
    ) -> Lease | None:
        """Like `send`, but where that would block, it sends nothing and returns None."""
        try:
            return run(self._send(tensors, meta, stream, copy, timed=False), 0, "room")
        except TimeoutError:
            with self._link.changed:
                self._link.totals.skipped += 1
            return None
        except BaseException as error:
            del tensors
            _tracebacks.clear(error)
            raise

    def _send(
        self, tensors: Sequence[object], meta: Bytes, stream: object, copy: bool, timed: bool = True
    ) -> Steps[Lease]:
        _background.require_own_process()
        meta = bytes(memoryview(meta))
        if len(meta) > _wire.MAX_META:
            raise ValueError(f"meta has {len(meta)} bytes, above the limit of {_wire.MAX_META}")
        if len(tensors) > _wire.MAX_ITEMS:
            raise ValueError(f"{len(tensors)} tensors are above the limit of {_wire.MAX_ITEMS}")
        self._link.require_open()
        _background.record_fences()  # first, so that the peer wakes while the arrays are read
        arrays = [_arrays.read(tensor, stream) for tensor in tensors]
        if copy:
            arrays = [_exports.copy_of(array) for array in arrays]
        return _sending.send(self._link, _sending.outgoing(arrays, meta), timed)

    def recv(
        self, *, stream: object = None, whole: bool = False, timeout: float | None = None
    ) -> Message:
        """Return the next message. `stream` then waits for the sender's work; the CPU does not.

        By default that is PyTorch's current stream, or else CuPy's, or else the default stream.
        With `whole` the CPU waits and no stream does, so a stalled peer holds up only this call.
        It is the same while the stream is full, or four others wait for peers.

        Raises TimeoutError, and after the last whole message ClosedError or PeerLostError. Any
        other Error says that this one message could not be imported, and was given back.
        """
        return run(self._recv(stream, whole), timeout, "a message")

    async def recv_async(self, *, stream: object = None, whole: bool = False) -> Message:
        """`recv` for asyncio. If it is cancelled, the message stays next in line."""
        return await run_async(self._recv(stream, whole))

    def _recv(self, stream: object, whole: bool) -> Steps[Message]:
        link = self._link
        hold, arrival, _ = yield from _receiving.take(link, link.inbound.queue, stream, whole)
        message = Message(hold, arrival)
        arrival.delivered = True
        return message

    def __iter__(self) -> Iterator[Message]:
        try:
            while True:
                yield self.recv()
        except ClosedError:
            return

    def __aiter__(self) -> AsyncIterator[Message]:
        return self

    async def __anext__(self) -> Message:
        try:
            return await self.recv_async()
        except ClosedError:
            raise StopAsyncIteration from None

    def join_ring(
        self, *, stream: object = None, whole: bool = False, timeout: float | None = None
    ) -> RingReader:
        """Wait for the peer's invitation, and map that ring. The connection needs `rings=True`.

        All of the reader's work is ordered on `stream`, by default the current one. `whole` is the
        default of its `next`, and so applies to iteration. Messages are left for `recv`.
        """
        return run(_ringreader.join(self._link, stream, whole), timeout, "an invitation to a ring")

    async def join_ring_async(self, *, stream: object = None, whole: bool = False) -> RingReader:
        """`join_ring` for asyncio. If it is cancelled, the invitation stays next in line."""
        return await run_async(_ringreader.join(self._link, stream, whole))

    def peer(self, timeout: float | None = None) -> Peer:
        """Wait until the peer has opened its end, and say who it is."""
        return run(self._peer(), timeout, "the peer's greeting")

    async def peer_async(self) -> Peer:
        """`peer` for asyncio."""
        return await run_async(self._peer())

    def _peer(self) -> Steps[Peer]:
        link = self._link
        yield from link.until(lambda: link.channel.greeted or link.ended)
        with link.changed:
            if not link.channel.greeted:
                link.require_open()
            return link.outbound.peer

    def stats(self) -> Stats:
        """Count the leases and regions in each direction."""
        with self._link.changed:
            sent, received = self._link.outbound, self._link.inbound
            return Stats(
                len(sent.loans),
                sent.bytes,
                len(sent.regions),
                len(received.leases),
                sum(part.size for a in received.leases for part in a.envelope.parts),
                received.regions,
            )

    def totals(self) -> Totals:
        """Read what the connection has counted over its life."""
        with self._link.changed:
            return copy.copy(self._link.totals)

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
        run(self._wait_closed(), timeout, "the transfers to end")

    async def wait_closed_async(self) -> None:
        """`wait_closed` for asyncio."""
        await run_async(self._wait_closed())

    def _wait_closed(self) -> Steps[None]:
        _background.require_own_process()
        return self._link.until(lambda: self._link.finished)

    def __enter__(self) -> "Conn":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "Conn":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
