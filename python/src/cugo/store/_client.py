"""The store, as its user sees it."""

import builtins
import contextlib
import os
import time
from collections.abc import Callable, Mapping

from .. import _cuda, _tracebacks
from .._errors import RefusedError
from .._steps import Steps, run
from . import _protocol, _writer
from ._entry import Entry, fetch
from ._errors import NotFoundError
from ._protocol import Info

_REPLACEMENT_TIME = 2.0  # for which a server that hangs up may be one that is being replaced


def _ordinal(device: int | str | None) -> int | None:
    return _cuda.ordinal_of(device) if isinstance(device, str) else device


class Client:
    """Where a store is, from `connect`. Never construct one.

    It holds no connection, and needs no closing. While no server is running, a call waits for the
    next one until its timeout, whose TimeoutError is then a NoServerError too.

    A `device` is an ordinal, or a UUID such as `Info.device`.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._awaited = f"the store at {path!r}"

    def open(
        self, name: str, *, device: int | str | None = None, timeout: float | None = None
    ) -> Entry:
        """Map the current version of an entry, on a device that is by default the current one.

        Raises NotFoundError.
        """
        chosen = _cuda.chosen_device(_ordinal(device))
        request = {"op": "open", **_protocol.key_of(name, chosen)}
        exchange = run(_protocol.call(self._path, request), timeout, self._awaited)
        return Entry(self._path, fetch(self._path, exchange, exchange.answer, chosen))

    def open_or_create(
        self,
        name: str,
        create: Callable[[], Mapping[str, object]],
        *,
        device: int | str | None = None,
        timeout: float | None = None,
    ) -> Entry:
        """Like `open`, for workers that start together.

        If the entry is missing, one of them calls `create` and the rest wait. If that one fails,
        dies, or is stopped for five seconds, another takes over. `create` returns the tensors, or
        the entry that it has put. The timeout is for each wait, and not for `create`.

        If that entry has another name or device, it is closed, and ValueError is raised.
        """
        chosen = _cuda.chosen_device(_ordinal(device))
        claim = {"op": "claim", **_protocol.key_of(name, chosen)}
        exchange = run(_protocol.call(self._path, claim), timeout, f"entry {name!r} to be created")
        if exchange.answer.get("op") != "granted":
            return Entry(self._path, fetch(self._path, exchange, exchange.answer, chosen))
        standing = _protocol.Standing(self._path, exchange, {**claim, "resume": True}, [])
        try:
            made = create()
            if not isinstance(made, Entry):
                return self.put(name, made, device=chosen.ordinal, timeout=timeout)
            if (made.info.name, made._device) != (name, chosen):
                made.close()
                raise ValueError(
                    f"the function did not create entry {name!r} on {claim['device']}, "
                    f"but returned {made.info.name!r} on {made.info.device}"
                )
            return made
        finally:
            standing.stop()

    @_tracebacks.cleared
    def put(
        self,
        name: str,
        tensors: Mapping[str, object],
        metadata: Mapping[str, str] | None = None,
        *,
        device: int | str | None = None,
        stream: object = None,
        timeout: float | None = None,
    ) -> Entry:
        """Commit copies of tensors as a new version, after the work now queued on them.

        They may be on a GPU or the CPU, and those that are the very same bytes stay one. The device
        is by default that of the first on a GPU. It returns the version, open. After TimeoutError
        it may or may not be current. An entry's buffers keep their stored types and shapes.
        """
        if not isinstance(tensors, Mapping):
            raise TypeError(
                f"a {type(tensors).__name__} does not map names to tensors; "
                "put takes a mapping such as a state_dict() or an Entry"
            )
        steps = _writer.put(self._path, name, tensors, metadata, _ordinal(device), stream)
        return Entry(self._path, run(steps, timeout, f"the tensors, or {self._awaited}"))

    def list(self, *, timeout: float | None = None) -> builtins.list[Info]:
        """The current version of each entry, by name and then device."""
        return run(_list(self._path), timeout, self._awaited)

    def remove(self, name: str, *, timeout: float | None = None) -> None:
        """Take a name off every device. Its readers go on. Raises NotFoundError."""
        run(_remove(self._path, name), timeout, self._awaited)


def _list(path: str) -> Steps[list[Info]]:
    while True:
        exchange, entries = (yield from _protocol.call(path, {"op": "list"})), []
        with contextlib.closing(exchange), contextlib.suppress(*_protocol.GONE):
            while exchange.answer.get("op") == "entry":
                entries.append(_protocol.info_of(exchange.answer))
                yield from exchange.recv()
            return entries


def _remove(path: str, name: str) -> Steps[None]:
    request, asked = {"op": "remove", "name": _protocol.checked_name(name)}, False
    pause = _protocol.Redial(path)
    while True:
        try:
            (yield from _protocol.ask(path, request)).close()
            return
        except NotFoundError:
            if asked:  # the last server did it, and died before it could say so
                return
            raise
        except _protocol.GONE as error:
            pause.absent = isinstance(error, _protocol.ABSENT)
            asked = asked or not pause.absent
        yield pause


def _greet(path: str) -> Steps[None]:
    pause, give_up = _protocol.Redial(path), time.monotonic() + _REPLACEMENT_TIME
    while True:
        try:
            (yield from _protocol.ask(path, {"op": "hello"})).close()
            return
        except _protocol.GONE as error:
            if isinstance(error, _protocol.ABSENT) or time.monotonic() > give_up:
                raise _protocol.no_server(path) from None
        yield pause


def connect(path: str | os.PathLike[str] | None = None, *, timeout: float | None = None) -> Client:
    """Check that a server answers. The socket is `path`, or CUGO_STORE, or the user's default.

    Raises NoServerError, with no wait, and RefusedError.
    """
    found = _protocol.socket_path(path)
    try:
        run(_greet(found), timeout, f"the store at {found!r}")
    except PermissionError as error:
        raise RefusedError(f"this user may not connect to {found!r}: {error.strerror}") from None
    return Client(found)
