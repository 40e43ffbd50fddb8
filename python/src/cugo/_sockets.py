"""Making connections: dialling, listening, and adopting a socket."""

import contextlib
import errno
import fcntl
import os
import socket
import stat
import threading
import time
from collections.abc import Callable

from . import _system, _wire
from ._channel import Channel
from ._conn import Conn
from ._errors import ClosedError, PeerLostError
from ._link import Link, Options
from ._steps import Pause, Readable, Steps, polling, run, run_async
from ._wire import Type

Path = str | os.PathLike[str]

DEFAULT_MAX_LEASES = 64
_HELLO_WAIT = 3.0
_MAX_UNGREETED = 64


def _address(path: Path) -> str:
    name = os.fspath(path)
    if not name:
        raise ValueError("the socket's path is empty")
    return "\0" + name[1:] if name.startswith("@") else name


def _link(sock: socket.socket, options: Options) -> Link:
    try:
        return Link(sock, options)
    except BaseException:
        sock.close()
        raise


def adopt(
    sock: socket.socket | int,
    *,
    max_leases: int = DEFAULT_MAX_LEASES,
    max_bytes: int | None = None,
    rings: bool = False,
) -> Conn:
    """Take over a connected Unix stream socket, or its fd, such as one inherited from a parent."""
    options = Options(max_leases, max_bytes, rings)
    with contextlib.ExitStack() as borrowed:
        if isinstance(sock, int):
            sock = socket.socket(fileno=sock)
            borrowed.callback(sock.detach)  # a socket that is turned down stays the caller's
        if (sock.family, sock.type) != (socket.AF_UNIX, socket.SOCK_STREAM):
            raise ValueError("cugo needs a Unix stream socket")
        sock.getpeername()
        own = socket.socket(fileno=sock.detach())
    own.set_inheritable(False)
    return Conn(_link(own, options))


def connect(
    path: Path,
    *,
    timeout: float | None = None,
    max_leases: int = DEFAULT_MAX_LEASES,
    max_bytes: int | None = None,
    rings: bool = False,
) -> Conn:
    """Connect to a listener, and wait for its greeting. "@name" is an abstract socket.

    A send blocks while `max_leases` messages, or `max_bytes` of tensors, are out; a larger message
    goes alone. With `rings`, invitations are kept for `Conn.join_ring`, and not turned down.

    Raises OSError if nothing listens, RefusedError, PeerLostError and TimeoutError.
    """
    steps = _connect(path, Options(max_leases, max_bytes, rings))
    return run(steps, timeout, f"a greeting from {os.fspath(path)}")


async def connect_async(
    path: Path,
    *,
    max_leases: int = DEFAULT_MAX_LEASES,
    max_bytes: int | None = None,
    rings: bool = False,
) -> Conn:
    """`connect` for asyncio. If it is cancelled, it hangs up."""
    return await run_async(_connect(path, Options(max_leases, max_bytes, rings)))


def _connect(path: Path, options: Options) -> Steps[Conn]:
    address = _address(path)
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)

    def connected() -> bool:
        status = sock.connect_ex(address)
        if status not in (0, errno.EAGAIN):  # EAGAIN: the listener's backlog is full
            raise OSError(status, os.strerror(status), os.fspath(path))
        return status == 0

    try:
        yield from polling(connected)
    except BaseException:
        sock.close()
        raise
    link = _link(sock, options)
    try:
        yield from link.until(lambda: link.channel.greeted or link.failure)
        if not link.channel.greeted:
            link.require_open()
    except BaseException:
        link.fail(ClosedError("the client gave up"))
        raise
    return Conn(link)


def _remove_if_stale(path: str) -> None:
    try:
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise FileExistsError(errno.EEXIST, "the file is not a socket", path)
    except FileNotFoundError:
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
        if probe.connect_ex(path) != errno.ECONNREFUSED:
            raise OSError(errno.EADDRINUSE, "another process listens there", path)
    os.unlink(path)


def _same_user(uid: int) -> bool:
    return uid == os.geteuid()


class Listener:
    """A listening socket, from `listen`. It is a context manager that closes it."""

    def __init__(self, path: Path, allow: Callable[[int], bool], options: Options) -> None:
        self._allow, self._options = allow, options
        self._accepting = threading.Lock()  # held by the one call that watches the socket
        self._lock = threading.Lock()  # never held during a wait
        self._closed = False
        self._ungreeted: dict[Link, float] = {}  # each with the time that it must greet by
        self._file: tuple[str, os.stat_result] | None = None
        address = _address(path)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            self._bind(address)
        except BaseException:
            self._socket.close()
            raise

    def _bind(self, address: str) -> None:
        with contextlib.ExitStack() as held:
            in_files = not address.startswith("\0")
            if in_files:
                # Two listeners that start together must not both find the file stale.
                directory = os.open(os.path.dirname(address) or ".", os.O_RDONLY | os.O_DIRECTORY)
                held.callback(os.close, directory)
                fcntl.flock(directory, fcntl.LOCK_EX)
                _remove_if_stale(address)
            self._socket.bind(address)
            if in_files:
                self._file = (os.path.abspath(address), os.lstat(address))
                os.chmod(address, 0o600 if self._allow is _same_user else 0o666)
            self._socket.listen()  # only now, so that nobody connects before the chmod

    def _admit(self) -> None:
        try:
            sock, _ = self._socket.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        private = self._file is not None and self._allow is _same_user
        with contextlib.ExitStack() as unless_admitted:
            unless_admitted.enter_context(sock)
            _, uid = _system.credentials(sock, private)
            if self._allow(uid):
                self._ungreeted[Link(sock, self._options, private)] = time.monotonic() + _HELLO_WAIT
                unless_admitted.pop_all()
            else:
                reason = _wire.fault(_wire.FAULT_REFUSED, f"user {uid} may not connect")
                Channel(sock, lambda: None).post(Type.FAULT, reason)

    def _greeted(self) -> Link | None:
        for link, due in list(self._ungreeted.items()):
            if link.channel.greeted:
                del self._ungreeted[link]
                return link
            crowded = len(self._ungreeted) > _MAX_UNGREETED
            if link.failure is not None or crowded or time.monotonic() > due:
                del self._ungreeted[link]
                link.fail(PeerLostError("the client sent no greeting in time"), 0)
        return None

    def accept(self, timeout: float | None = None) -> Conn:
        """Return the next client that is allowed and has greeted. Others are dropped.

        Raises ClosedError and TimeoutError.
        """
        return run(self._accept(), timeout, "a client")

    async def accept_async(self) -> Conn:
        """`accept` for asyncio. If it is cancelled, no client is lost."""
        return await run_async(self._accept())

    def _accept(self) -> Steps[Conn]:
        pause = Pause()
        while not self._accepting.acquire(blocking=False):
            yield pause
        try:
            while True:
                with self._lock:
                    if self._closed:
                        raise ClosedError("the listener is closed")
                    self._admit()
                    if link := self._greeted():
                        return Conn(link)
                yield Readable(self._socket.fileno(), 0.002 if self._ungreeted else 60)
        finally:
            with self._lock:
                if self._closed:
                    self._socket.close()
                self._accepting.release()

    def close(self) -> None:
        """Stop listening, and remove the socket's file. Accepted connections stay open."""
        with self._lock:
            self._closed = True
            file, self._file = self._file, None
            with contextlib.suppress(FileNotFoundError):
                if file is not None and os.path.samestat(os.lstat(file[0]), file[1]):
                    os.unlink(file[0])
            if self._accepting.locked() and self._socket.fileno() >= 0:
                self._socket.shutdown(socket.SHUT_RDWR)  # wakes that call, which closes it
            else:
                self._socket.close()
            while self._ungreeted:
                self._ungreeted.popitem()[0].fail(ClosedError("the listener is closed"), 0)

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def listen(
    path: Path,
    *,
    allow: Callable[[int], bool] | None = None,
    max_leases: int = DEFAULT_MAX_LEASES,
    max_bytes: int | None = None,
    rings: bool = False,
) -> Listener:
    """Listen on a Unix socket. A stale socket file is replaced, and a live one is an OSError.

    `allow` is given each client's user id, or -1 for one that cannot be told from a user that the
    user namespace does not map. By default only this process's user may connect. The other
    choices are those of `connect`.
    """
    return Listener(path, allow or _same_user, Options(max_leases, max_bytes, rings))
