"""A connection's life: its thread, its greeting, and the ways that it ends.

The thread makes no driver call, and the lock is never held during one, so a dead peer's counters
are released even while every other thread is stuck behind them.
"""

import atexit
import contextlib
import copy
import functools
import os
import select
import socket
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from . import _background, _cuda, _imports, _system, _wire
from ._channel import NOT_CUGO, Channel
from ._counters import Lanes, Page
from ._errors import (
    ClosedError,
    DriverError,
    Error,
    PeerLostError,
    ProtocolError,
    RefusedError,
    driver_error,
)
from ._inbound import Arrival, Inbound
from ._outbound import Attachment, Outbound
from ._steps import Changes, Deadline, Ready, Steps, Until, poll
from ._totals import Peer, Totals
from ._wire import Type

_GRACE = 0.5  # how long GPU work may go on after the last process has closed the socket
# A thread that waits for the peer reads the socket itself, which spares two hand-overs of the GIL.
# The connection's thread leaves it to that one for this long after a success.
_ATTENDED_FOR = 0.005
_RELEASE_PERIOD = 0.005
_EXIT_WAIT = 2.0


@dataclass(frozen=True)
class Options:
    max_leases: int
    max_bytes: int | None
    rings: bool

    def __post_init__(self) -> None:
        if not 1 <= self.max_leases <= _wire.MAX_LEASES:
            raise ValueError(f"max_leases is {self.max_leases}; give 1 to {_wire.MAX_LEASES}")
        if self.max_bytes is not None and not self.max_bytes > 0:
            raise ValueError(f"max_bytes is {self.max_bytes}; give a positive number, or None")


class Link:
    """Owns the socket. Its fields are guarded by `changed`."""

    def __init__(self, sock: socket.socket, options: Options, private: bool = False) -> None:
        """`private` says that only this process's user could have connected."""
        _background.start()
        self.options = options
        self.totals = Totals()
        self.attachments: set[Attachment] = set()
        self.changed = Changes(self._stop_attending)
        self.sending = threading.Lock()  # held by a send, across its driver calls
        self.lanes: Lanes | None = None
        self.closed = False
        self.peer_closed = False
        self.failure: Error | None = None
        self.finished = False
        self._said_goodbye = False
        self._aborted: Error | None = None
        self._shut = False
        self._pidfd: int | None = None
        self._peer_stopped = False
        self._peer_exited = False
        self._attended_until = 0.0
        self._deaf = False  # the thread is not watching for frames
        self._spinning = threading.Lock()
        self._readable = select.poll()
        self._readable.register(sock, select.POLLIN)
        peer = Peer(*_system.credentials(sock, private))
        self._wake_in, self._wake_out = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.channel = Channel(sock, self.wake)
        self.inbound = Inbound(
            self.channel, self.changed, self._notify, self.totals, self.attachments
        )
        self.inbound.takes_rings = options.rings
        self.outbound = Outbound(self.channel, self.totals, self.attachments)
        self.outbound.peer = peer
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
        if not self.ended:
            return
        with self.changed:
            if self.closed:
                raise ClosedError("the connection is closed")
            if self.failure is not None:
                raise copy.copy(self.failure)  # each raise needs its own traceback
            if self.peer_closed:
                raise ClosedError("the peer closed the connection")

    def wait_for(self, ready: Ready) -> Until:
        """`ready` is also called without the lock."""
        return Until(self.changed, ready, lambda seconds: self._spin(ready, seconds))

    def until(self, ready: Ready) -> Steps[None]:
        if not ready():
            yield self.wait_for(ready)

    def _spin(self, ready: Ready, seconds: float) -> bool:
        if not self._spinning.acquire(blocking=False):
            return False
        try:
            end = time.monotonic() + seconds
            while True:
                if self._readable.poll(0):
                    with self.changed:
                        self._read()
                        self._notify()
                if ready():
                    break
                if time.monotonic() >= end:
                    return False
        finally:
            self._spinning.release()
        with self.changed:
            if not (self.changed.threads or self.changed.tasks):
                self._attended_until = time.monotonic() + _ATTENDED_FOR
            if not self._deaf:  # what was read may have given it something to time
                self.wake()
        return True

    def _stop_attending(self) -> None:
        self._attended_until = 0
        if self._deaf:
            self.wake()

    def abort(self) -> None:
        with self.changed:
            self._aborted = PeerLostError("the connection was aborted")
            self._release_if_aborted()
            self.close()

    def _release_if_aborted(self) -> bool:
        return self._aborted is not None and self._release(self._aborted, aborted=True)

    def _release(self, failure: Error, aborted: bool = False) -> bool:
        """Let go of the streams that wait for the peer, and say whether to do it again."""
        again = [attachment.release(failure, aborted) for attachment in self.attachments]
        return (self.inbound.page is not None and self.inbound.page.release(failure)) or any(again)

    def attach(self, attachment: Attachment) -> None:
        """The lock is held."""
        self.attachments.add(attachment)
        if failure := self.failure or self._aborted:
            attachment.release(failure, self.failure is None)
        self.wake()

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
            self._release(failure)
            if tell is not None:
                self.channel.post(Type.FAULT, _wire.fault(tell, str(failure)))
            self.failure = failure
            self._disconnect()
            self.inbound.refuse_queued(keep_whole=isinstance(failure, PeerLostError))

    def _disconnect(self) -> None:
        self._shut = True
        self.channel.stop_writing()
        if not self._peer_exited:  # or else the socket tells when its children have gone too
            self.channel.shut()
        self.inbound.recall_all()
        self._notify()

    def wake(self) -> None:
        if not self.finished:
            with contextlib.suppress(BlockingIOError):
                os.write(self._wake_out, b"\0")

    def _notify(self) -> None:
        self.changed.notify_all()
        if self._said_goodbye or self._shut:
            self.wake()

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
        if self._pidfd is not None and self.outbound.peer.pid == os.getpid():
            # The kernel names the process that made a socket pair, at both of its ends.
            self.outbound.peer = Peer(*_system.process_of(self._pidfd))
        self.wake()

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
        self.fail(driver_error(text, cause.status), _wire.FAULT_STOPPED if stopped else 0)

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

    def _read(self) -> None:
        if self._shut:
            return
        try:
            # What a peer wrote before it exited is read to the end.
            if not self.channel.read(self._handle) and self._peer_exited:
                raise EOFError  # a child of it has the socket
        except EOFError:
            if self._settled():
                self._disconnect()
            else:
                self.fail(PeerLostError("the peer exited, or dropped the connection"))
        except BaseException as error:  # a frame that was half handled cannot be taken up again
            self._end_by(error)
            if not isinstance(error, Exception):
                raise

    def _end_by(self, error: BaseException) -> None:
        if isinstance(error, ProtocolError):
            self.fail(PeerLostError(f"the protocol was broken: {error}"), 0)
        elif isinstance(error, Error):
            self.fail(error.with_traceback(None))
        else:  # whatever it is, the streams must be let go
            self.fail(PeerLostError(f"the connection failed: {error!r}"), 0)

    def _converse(self) -> None:
        ready: set[int] = set()
        while True:
            with self.changed:
                self._peer_exited = self._pidfd in ready
                for attachment in self.attachments:
                    if attachment.wake_fd in ready:
                        with contextlib.suppress(BlockingIOError):
                            os.read(attachment.wake_fd, 8)
                self.channel.flush()
                self._read()
                self.changed.notify_all()
                if not self._shut and self._settled() and not self.channel.backlog:
                    self._disconnect()
                if self._shut:
                    return
                timeout = self.outbound.trim(self._said_goodbye)
                if self._release_if_aborted() or self.channel.starved:
                    timeout = _RELEASE_PERIOD
                self._deaf = time.monotonic() < self._attended_until
                if self._deaf:
                    timeout = _ATTENDED_FOR
                events = select.POLLRDHUP if self._deaf else select.POLLIN
                if self.channel.backlog and not self.channel.starved:
                    events |= select.POLLOUT
                watched = {attachment.wake_fd: select.POLLIN for attachment in self.attachments}
            watched[self.channel.socket.fileno()] = events
            ready = self._poll(watched | self._exit_watch(), timeout)

    def _outlive(self, failure: Error) -> None:
        """Keep what the peer's GPU may touch, and our streams free, until it has stopped.

        A child that it forked has the driver's files, so its kernels run on for as long as that
        child has the socket.
        """
        sock = self.channel.socket.fileno()
        watched = {sock: select.POLLRDHUP} if self._peer_exited else self._exit_watch()
        grace_ends = None if self._peer_exited else time.monotonic() + _GRACE
        while True:
            with self.changed:
                graced = grace_ends is not None and time.monotonic() >= grace_ends
                stopped = graced and not watched
                again = self._release(failure)
                if stopped or self._peer_stopped or not self.channel.greeted:
                    self.outbound.abandon(failure)
                    self.changed.notify_all()
                lent = self.outbound.loans or self.outbound.regions
                if stopped or not (lent or (self.inbound.leases and (again or self.attachments))):
                    return
            timeout = _RELEASE_PERIOD if again or (grace_ends and not graced) else None
            if self._poll(watched, timeout) & watched.keys():
                watched, grace_ends = {}, grace_ends or time.monotonic() + _GRACE

    def _run(self) -> None:
        try:
            self._converse()
        except Exception as error:
            self._end_by(error)
        if self.failure is not None:
            self._outlive(self.failure)
        inbound = self.inbound
        with self.changed:
            self.channel.close()
            _system.close_all([*self._exit_watch(), inbound.take_offer()])
        Until(self.changed, self._returned, lambda _: False).block(Deadline(None, "the user"))
        with self.sending:  # a send may still be on its way to finding the connection ended
            _background.repeat(self._close_once_written)

    def _close_once_written(self) -> bool:
        lanes = self.lanes
        if lanes is not None and not lanes.settle():
            return False
        self._close_pages([page for page in (self.inbound.page, lanes and lanes.page) if page])
        return True

    def _returned(self) -> bool:
        return not (self.inbound.leases or self.inbound.unclosed or self.inbound.preparing)

    def _close_pages(self, pages: list[Page]) -> None:
        if pages:
            pages[0].close(lambda: self._close_pages(pages[1:]))
        else:
            self._mark_finished()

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
            return not lent and any(a.hold and a.hold() for a in self.inbound.leases)

    def close_at_exit(self, failed: bool) -> None:
        with self.changed:
            for attachment in () if failed else self.attachments:
                attachment.at_exit()
            self.close()

    def give_back(self, unused: bool) -> bool:
        """End the leases that the program still has, if that is safe and lets the connection end.

        It is safe for a ring whose reader is closed, and for the GPU's memory if that is `unused`.
        Host memory is not unmapped, since the interpreter's last finalizers may still read it.
        """

        def safe(arrival: Arrival) -> bool:
            left = arrival.attachment is not None and arrival.attachment.left
            return left or (unused and not arrival.on_host)

        with self.changed:
            holds = {a: hold for a in self.inbound.leases if a.hold and (hold := a.hold())}
            if self._shut or self.outbound.loans or not all(map(safe, holds)):
                return False
            for hold in holds.values():
                hold.end_early()
            return True


_links: set[Link] = set()


class _AfterExitHandlers:
    """Runs `job` after the last of atexit's handlers, which is when their arguments are dropped."""

    def __init__(self) -> None:
        self.job: Callable[[], object] | None = None
        self._finalizing = sys.is_finalizing  # modules may be gone when the finalizer runs

    def __del__(self) -> None:
        if self.job is not None and not self._finalizing():
            self.job()


def _at_exit(last: _AfterExitHandlers) -> None:
    if _background.inherited():
        return
    links, deadline = _links.copy(), Deadline(_EXIT_WAIT, "the peers")
    failed = hasattr(sys, "last_value")  # an exception has ended the program
    for link in links:
        link.close_at_exit(failed)
    with contextlib.suppress(TimeoutError):
        poll(lambda: all(link.may_exit() for link in links), deadline.left())
    for link in links:
        if link.lanes is not None:
            link.lanes.page.relay()
    if any(link.inbound.leases for link in links):
        last.job = functools.partial(_end_leases, links, failed, deadline.left())
    else:
        _background.stop()


def _end_leases(links: set[Link], failed: bool, seconds: float) -> None:
    """A peer takes an exit with a lease open for a crash, though only a variable may have kept it.

    The memory must not be used afterwards, so it stays while a thread of the program's runs on.
    """
    others = [t for t in threading.enumerate() if t is not threading.main_thread()]
    alone = all(thread.name.startswith("cugo-") for thread in others)
    ending = [link for link in links if link.give_back(alone and not failed)]
    with contextlib.suppress(TimeoutError):
        poll(lambda: all(link._shut for link in ending), seconds)
    _background.stop()


atexit.register(_at_exit, _AfterExitHandlers())
