"""A connection's life: its thread, its greeting, and the ways that it ends.

The thread makes no driver call, and the lock is never held during one, so a dead peer's counters
are released even while every other thread is stuck behind them.
"""

import atexit
import contextlib
import copy
import os
import select
import socket
import threading
import time

from . import _background, _cuda, _imports, _system, _wire
from ._channel import NOT_CUGO, Channel
from ._counters import OwnPage
from ._deadline import Deadline
from ._errors import ClosedError, DriverError, Error, PeerLostError, ProtocolError, RefusedError
from ._inbound import Inbound
from ._outbound import Outbound
from ._wire import Type

_GRACE = 0.5  # how long a lost peer with no pidfd is given to stop
_RELEASE_PERIOD = 0.005
_EXIT_WAIT = 2.0


class Link:
    """Owns the socket. Its fields are guarded by `changed`."""

    def __init__(self, sock: socket.socket) -> None:
        _background.start()
        self.changed = threading.Condition()
        self.sending = threading.Lock()  # held by a send, across its driver calls
        self.page: OwnPage | None = None
        self.closed = False
        self.peer_closed = False
        self.failure: Error | None = None
        self.finished = False
        self._said_goodbye = False
        self._aborted: Error | None = None
        self._shut = False
        self._pidfd: int | None = None
        self._peer_stopped = False
        self._wake_in, self._wake_out = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.channel = Channel(sock, self._wake)
        self.inbound = Inbound(self.channel, self.changed, self._notify)
        self.outbound = Outbound(self.channel, self.changed)
        self._handlers = {
            Type.HELLO: self._on_hello,
            Type.PAGE: self.inbound.on_page,
            Type.DEFINE: self.inbound.on_define,
            Type.MESSAGE: self.inbound.on_message,
            Type.DONE: self.outbound.on_done,
            Type.RECALL: self.inbound.on_recall,
            Type.DROPPED: self.outbound.on_dropped,
            Type.GOODBYE: self._on_goodbye,
            Type.FAULT: self._on_fault,
        }
        self.channel.post(Type.HELLO, _wire.hello(), _system.own_pidfd())
        _links.add(self)
        _background.watch(self._on_device_fault)
        threading.Thread(target=self._run, name="cugo-conn", daemon=True).start()

    @property
    def ended(self) -> bool:
        """Whether nothing more can be sent, or will arrive."""
        return self.closed or self.peer_closed or self.failure is not None

    def require_open(self) -> None:
        with self.changed:
            if self.closed:
                raise ClosedError("the connection is closed")
            if self.failure is not None:
                raise copy.copy(self.failure)  # each raise needs its own traceback
            if self.peer_closed:
                raise ClosedError("the peer closed the connection")

    def abort(self) -> None:
        with self.changed:
            self._aborted = PeerLostError("the connection was aborted")
            self._release_if_aborted()
            self.close()

    def _release_if_aborted(self) -> bool:
        page = self.inbound.page
        return self._aborted is not None and page is not None and page.release(self._aborted)

    def close(self) -> None:
        with self.changed:
            self.closed = self.inbound.refusing = True
            self.inbound.refuse_queued()
            self._say_goodbye()
            self._notify()

    def fail(self, failure: Error, tell: int | None = None) -> None:
        """Lose the peer. `tell` is the flags of a FAULT frame that gives it the reason."""
        with self.changed:
            if self._shut:
                return
            if self.inbound.page is not None:
                self.inbound.page.release(failure)
            if tell is not None:
                self.channel.post(Type.FAULT, _wire.fault(tell, str(failure)))
            self.failure = failure
            self._disconnect()
            self.inbound.refuse_queued(keep_whole=isinstance(failure, PeerLostError))

    def _disconnect(self) -> None:
        self._shut = True
        self.channel.shut()
        self.inbound.recall_all()
        self._notify()

    def _wake(self) -> None:
        if not self.finished:
            with contextlib.suppress(BlockingIOError):
                os.write(self._wake_out, b"\0")

    def _notify(self) -> None:
        self.changed.notify_all()
        if self._said_goodbye or self._shut:
            self._wake()

    def _say_goodbye(self) -> None:
        if not self._said_goodbye:
            self._said_goodbye = True
            self.channel.post(Type.GOODBYE)

    def _on_hello(self, frame: _wire.Reader) -> None:
        if self.channel.greeted or frame.take(4) != _wire.MAGIC:
            raise ProtocolError(NOT_CUGO)
        if (version := frame.number("I", "the version")) != _wire.VERSION:
            raise ProtocolError(
                f"it speaks wire format version {version}, and this cugo speaks {_wire.VERSION}"
            )
        fds = frame.take_fds(len(frame.fds))
        frame.end()
        self.channel.greeted = True
        self._pidfd = next((fd for fd in fds if fd >= 0), None)

    def _on_goodbye(self, frame: _wire.Reader) -> None:
        frame.end()
        self.peer_closed = True
        self._say_goodbye()

    def _on_fault(self, frame: _wire.Reader) -> None:
        flags = frame.number("B", "the flags field", 3)
        text = frame.rest(_wire.MAX_FAULT_TEXT).decode(errors="replace")
        frame.end()
        self._peer_stopped = bool(flags & _wire.FAULT_STOPPED)
        if flags & _wire.FAULT_REFUSED:
            raise RefusedError(f"the listener refused the connection: {text!r}")
        raise PeerLostError(f"the peer gave up: {text!r}")

    def _on_device_fault(self, faulted: list[_cuda.Device]) -> None:
        cause = faulted[0].fault or DriverError("unknown")
        # Another device, or the CPU, could still be using what the peer sent.
        stopped = len(faulted) == len(_cuda.opened()) and not _imports.any_on_host()
        text = f"a kernel fault ended the context of device {faulted[0].ordinal} ({cause})"
        self.fail(DriverError(text, cause.status), _wire.FAULT_STOPPED if stopped else 0)

    def _handle(self, kind: Type, frame: _wire.Reader) -> None:
        if self.peer_closed and kind in (Type.PAGE, Type.DEFINE, Type.MESSAGE, Type.GOODBYE):
            raise ProtocolError("it came after GOODBYE")
        self._handlers[kind](frame)

    def _settled(self) -> bool:
        inbound, outbound = self.inbound, self.outbound
        busy = inbound.leases or inbound.regions or outbound.loans or outbound.regions
        return self.peer_closed and not busy

    def _poll(self, fds: dict[int, int], timeout: float | None) -> set[int]:
        poller = select.poll()
        for fd, events in {**fds, self._wake_in: select.POLLIN}.items():
            poller.register(fd, events)
        ready = {fd for fd, _ in poller.poll(None if timeout is None else 1000 * timeout)}
        if self._wake_in in ready:
            os.read(self._wake_in, 4096)
        return ready

    def _exit_watch(self) -> dict[int, int]:
        return {} if self._pidfd is None else {self._pidfd: select.POLLIN}

    def _converse(self) -> None:
        exited = False
        while True:
            with self.changed:
                if self._shut:
                    return
                try:
                    self.channel.flush()
                    # What a peer wrote before it exited is read to the end.
                    if not self.channel.read(self._handle) and exited:
                        raise EOFError  # a child of it has the socket
                except EOFError:
                    if not self._settled():
                        raise PeerLostError("the peer exited, or dropped the connection") from None
                    self._disconnect()
                    return
                finally:
                    self.changed.notify_all()
                timeout = self.outbound.trim(self._said_goodbye)
                if self._release_if_aborted():
                    timeout = _RELEASE_PERIOD
                if self._settled() and not self.channel.backlog:
                    self._disconnect()
                    return
                events = select.POLLIN | (select.POLLOUT if self.channel.backlog else 0)
            watched = {self.channel.socket.fileno(): events, **self._exit_watch()}
            exited = self._pidfd in self._poll(watched, timeout)

    def _outlive(self, failure: Error) -> None:
        """Keep what the peer's GPU may touch, and our streams free, until it has stopped."""
        give_up = None if self._pidfd is not None else time.monotonic() + _GRACE
        exited = False
        while True:
            with self.changed:
                stopped = exited or (give_up is not None and time.monotonic() >= give_up)
                page = self.inbound.page
                again = page is not None and page.release(failure)
                if stopped or self._peer_stopped:
                    self.outbound.abandon(failure)
                    self.changed.notify_all()
                lent = self.outbound.loans or self.outbound.regions
                if stopped or not (lent or (again and self.inbound.leases)):
                    return
            timeout = _RELEASE_PERIOD if again or give_up is not None else None
            exited = self._pidfd in self._poll(self._exit_watch(), timeout)

    def _run(self) -> None:
        try:
            self._converse()
        except ProtocolError as error:
            self.fail(PeerLostError(f"the protocol was broken: {error}"), 0)
        except Error as error:
            self.fail(error)
        except Exception as error:  # whatever it is, the streams must be let go
            self.fail(PeerLostError(f"the connection failed: {error!r}"), 0)
        with self.changed:
            self.channel.close()
        if self.failure is not None:
            self._outlive(self.failure)
        _system.close_all(self._exit_watch())
        with self.changed:
            self.changed.wait_for(lambda: not (self.inbound.leases or self.inbound.unclosed))
        with self.sending:
            page = self.page
        if page is not None:
            Deadline(None, "the counters").poll(page.settled)
        _background.blocking(self._finish)

    def _finish(self) -> None:
        with contextlib.ExitStack() as last:
            last.callback(self._mark_finished)
            for page in (self.page, self.inbound.page):
                if page is not None:
                    last.callback(page.close)

    def _mark_finished(self) -> None:
        with self.changed:
            self.finished = True
            _system.close_all((self._wake_in, self._wake_out))
            _background.watchers.discard(self._on_device_fault)
            _links.remove(self)
            self.changed.notify_all()

    def may_exit(self) -> bool:
        """Whether waiting any longer would do the peer no good."""
        with self.changed:
            if self._shut:
                return True
            lent = self.outbound.loans or self.outbound.regions or self.channel.backlog
            return not lent and any(arrival.held for arrival in self.inbound.leases)


_links: set[Link] = set()


@atexit.register
def _at_exit() -> None:
    if _background.inherited():
        return
    links = _links.copy()
    for link in links:
        link.close()
    with contextlib.suppress(TimeoutError):
        Deadline(_EXIT_WAIT, "the peers").poll(lambda: all(link.may_exit() for link in links))
    _background.stop()
