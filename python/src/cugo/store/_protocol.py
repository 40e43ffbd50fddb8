"""Requests to the server, as docs/store-protocol.md lays them out."""

import array
import contextlib
import errno
import json
import os
import socket
import stat
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._cuda import Device
from .._errors import Error, RefusedError
from .._steps import Deadline, Pause, Readable, Steps, run
from .._system import close_all
from .._wire import MAX_SIZE
from ._errors import NoServerError, NoServerTimeoutError, NotFoundError

Packet = dict[str, Any]

VERSION = 1
_MAX_PACKET, _MAX_NAME, _MAX_FDS, _MAX_PATH = 8192, 255, 65, 107
_REDIAL_EVERY, _PING_EVERY = 0.05, 1.0
_NO_ROOM = (errno.EAGAIN, errno.ETOOMANYREFS, errno.ENOBUFS, errno.ENOMEM)
_FAILURES = {"not_found": NotFoundError, "refused": RefusedError, "invalid": ValueError}

ABSENT = (FileNotFoundError, ConnectionRefusedError)
GONE = (*ABSENT, EOFError, ConnectionError, BlockingIOError)


@dataclass(frozen=True)
class Info:
    """A version of an entry."""

    name: str
    version: int
    device: str
    """The GPU's UUID, as nvidia-smi shows it."""
    size: int
    """The bytes of its tensors, with tied ones counted once."""
    tensor_count: int
    readers: int
    """How many had this version open and awake, when the server answered."""


def info_of(entry: Packet) -> Info:
    counts = (entry.get(key, 0) for key in ("size", "tensors", "readers"))
    return Info(entry.get("name", ""), entry.get("version", 0), entry.get("device", ""), *counts)


def checked_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"an entry's name is text, and not a {type(name).__name__}")
    if not 0 < len(name.encode()) <= _MAX_NAME:
        raise ValueError(f"an entry's name has 1 to {_MAX_NAME} bytes of UTF-8; not {name!r:.300}")
    return name


def key_of(name: str, device: Device) -> Packet:
    return {"name": checked_name(name), "device": f"GPU-{uuid.UUID(bytes=device.uuid)}"}


def socket_path(given: str | os.PathLike[str] | None) -> str:
    path = os.fspath(given or "") or os.environ.get("CUGO_STORE")
    if not path:
        runtime, user = os.environ.get("XDG_RUNTIME_DIR", ""), os.geteuid()
        folder = os.path.join(runtime, "cugo") if os.path.isabs(runtime) else f"/tmp/cugo-{user}"
        with contextlib.suppress(FileNotFoundError):
            found = os.lstat(folder)
            if not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077 or found.st_uid != user:
                raise RefusedError(
                    f"{folder!r} is not a folder that only this user can use; "
                    "remove it, or set CUGO_STORE"
                )
        path = os.path.join(folder, "store.sock")
    if len(os.fsencode(path)) > _MAX_PATH or path.startswith("@"):
        raise ValueError(f"a store's socket is a file whose path has at most {_MAX_PATH} bytes")
    absolute = os.path.abspath(path)  # the process may change its directory
    return absolute if len(os.fsencode(absolute)) <= _MAX_PATH else path


def no_server(path: str) -> NoServerError:
    return NoServerError(
        f'no store is running at {path!r}; start one with "cugo serve" and the same --socket '
        "or CUGO_STORE"
    )


def encode(packet: Packet) -> bytes:
    text = json.dumps({"protocol": VERSION, **packet}, ensure_ascii=False, separators=(",", ":"))
    return text.encode()


class Exchange:
    """A connection, which carries one request. It owns the fds that have come on it."""

    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self.fds: list[int] = []
        self.answer: Packet = {}
        self._closing = threading.RLock()  # keeps the socket open for `hang_up`

    def send(self, packet: Packet, fds: Sequence[int] = ()) -> Steps[None]:
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))] if fds else []
        pause = Pause()
        while True:
            try:
                self.socket.sendmsg([encode(packet)], rights, socket.MSG_NOSIGNAL)
            except OSError as error:
                if error.errno not in _NO_ROOM:
                    raise
            else:
                return
            yield pause

    def recv(self) -> Steps[Packet]:
        while True:
            try:
                data, control, flags, _ = self.socket.recvmsg(
                    _MAX_PACKET + 1, socket.CMSG_SPACE(4 * _MAX_FDS), socket.MSG_CMSG_CLOEXEC
                )
                break
            except BlockingIOError:
                yield Readable(self.socket.fileno(), 60)
        for _, _, payload in control:
            self.fds += array.array("i", payload[: len(payload) // 4 * 4])
        if not data:
            raise EOFError
        if flags & socket.MSG_CTRUNC:
            raise Error("an entry's files were dropped on arrival; raise the limit (ulimit -n)")
        self.answer = _decode(data)
        return self.answer

    def hang_up(self) -> None:
        """End the connection, also for a forked child that has it. Any thread may call this."""
        with self._closing, contextlib.suppress(OSError):  # it has ended already
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._closing:
            self.hang_up()
            self.socket.close()
        while self.fds:
            os.close(self.fds.pop())


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value <= MAX_SIZE


def _has_its_types(packet: Packet) -> bool:
    texts = (packet.get(key, "") for key in ("op", "name", "device", "id", "code", "text"))
    counts = (packet.get(key, 0) for key in ("protocol", "version", "size", "tensors", "readers"))
    chunks = packet.get("chunks", [])
    return (
        all(type(text) is str for text in texts)
        and type(chunks) is list
        and all(map(_is_count, (*counts, *chunks)))
    )


def _decode(data: bytes) -> Packet:
    if len(data) > _MAX_PACKET:
        raise Error(f"a packet of the store's has at most {_MAX_PACKET} bytes")
    try:
        packet = {k: v for k, v in json.loads(data.decode()).items() if v is not None}
        version = packet["protocol"]
    except (ValueError, AttributeError, KeyError, RecursionError):
        raise Error("the other side does not speak the store's protocol") from None
    if version != VERSION:
        raise Error(f"the store's protocol has version {version!r} there, and {VERSION} here")
    if not _has_its_types(packet):
        raise Error(f"a packet of the store's has a field that is not valid: {packet!r:.500}")
    if packet.get("op") == "error":
        text = str(packet.get("text")).removeprefix("cugo: ")
        raise _FAILURES.get(packet.get("code", ""), Error)(text)
    return packet


Watch = Callable[[Exchange], object]


def ask(
    path: str, request: Packet, fds: Sequence[int] = (), watch: Watch | None = None
) -> Steps[Exchange]:
    """Make a request once. The exchange is the caller's to close.

    `watch` is given it after the attempt to connect, however that went, and may raise.
    """
    exchange = Exchange()
    try:
        try:
            exchange.socket.connect(path)
        finally:
            if watch is not None:
                watch(exchange)
        yield from exchange.send(request, fds)
        yield from exchange.recv()
    except BaseException:
        exchange.close()
        raise
    return exchange


class Redial(Pause):
    """The pause before the next attempt. Its timeout says so if no server was running."""

    def __init__(self, path: str) -> None:
        super().__init__(_REDIAL_EVERY)
        self._path = path
        self.absent = False

    def block(self, deadline: Deadline) -> None:
        try:
            super().block(deadline)
        except TimeoutError as error:
            if self.absent:
                raise NoServerTimeoutError(f"{error}: {no_server(self._path)}") from None
            raise


def call(
    path: str, request: Packet, fds: Sequence[int] = (), watch: Watch | None = None
) -> Steps[Exchange]:
    """Make a request, again and again while there is no server."""
    pause = Redial(path)
    while True:
        try:
            return (yield from ask(path, request, fds, watch))
        except GONE as error:
            pause.absent = isinstance(error, ABSENT)
        yield pause


class Standing:
    """A thread that repeats a request to each new server: a reader's restore, or a writer's claim.

    It takes over the exchange and the fds, and ends at `stop` or when the version is stale.
    """

    def __init__(self, path: str, exchange: Exchange, request: Packet, fds: list[int]) -> None:
        self._path, self._request, self._fds = path, request, fds
        self._exchange = exchange
        self._lock = threading.Lock()  # keeps the socket open for `stop`
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="cugo-store", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            while self._exchange.answer.get("op") != "stale" and not self._stopped.is_set():
                with contextlib.suppress(*GONE, Error, ValueError):
                    self._listen()
                if self._exchange.answer.get("op") != "stale":
                    self._reconnect()
        finally:
            with self._lock:
                self._exchange.close()
            close_all(self._fds)

    def _listen(self) -> None:
        pings = self._request["op"] == "claim"
        while True:
            with contextlib.suppress(TimeoutError):
                if pings:
                    run(self._exchange.send({"op": "ping"}), _PING_EVERY, "room")
                run(self._exchange.recv(), _PING_EVERY if pings else None, "the server")
                return

    def _reconnect(self) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            try:
                with self._lock:
                    self._exchange.close()
                    self._exchange = exchange = Exchange()
                    exchange.socket.connect(self._path)
                if not self._stopped.is_set():  # otherwise `stop` hung up on the last one
                    run(exchange.send(self._request, self._fds), _PING_EVERY, "room")
                    run(exchange.recv(), None, "the server")
                return
            except GONE:
                pause = _REDIAL_EVERY
            except (OSError, Error, ValueError):
                pause = _PING_EVERY

    def stop(self) -> None:
        self._stopped.set()
        with self._lock:
            self._exchange.hang_up()
        self._thread.join()
