"""Bare descriptors: reading Go's marshalled forms, and opening what they name."""

import base64
import json
import struct
import uuid
from contextlib import ExitStack
from decimal import Decimal
from typing import Any

from . import _background, _cuda, _imports, _streams, _wire
from ._buffer import Buffer, Hold, Memory
from ._cuda import driver
from ._errors import ClosedError, ProtocolError
from ._steps import polling, run, run_async
from ._wire import Descriptor, Kind

_MAGIC = b"CUGO"
_MAX_JSON = 4 << 20
_JSON_KINDS = {
    "pool-buffer": Kind.POOL_BUFFER,
    "event": Kind.EVENT,
    "fabric": Kind.FABRIC,
    "legacy": Kind.LEGACY,
}


def _require_version(version: int) -> None:
    if version != _wire.VERSION:
        raise ValueError(f"it has format version {version}, and this cugo reads {_wire.VERSION}")


def _decode(body: bytes, fds: tuple[int, ...] = ()) -> Descriptor:
    try:
        reader = _wire.Reader(body, fds)
        descriptor = reader.descriptor()
        reader.end()
    except ProtocolError as error:
        raise ValueError(f"the descriptor is not valid: {error}") from None
    return descriptor


def _checked(descriptor: Descriptor) -> Descriptor:
    """Hold one that was put together by hand to the rules of the format."""
    if not isinstance(descriptor, Descriptor):
        raise TypeError(f"a {type(descriptor).__name__} is not a cugo.Descriptor")
    try:
        return _decode(_wire.descriptor(descriptor), descriptor.fds)
    except struct.error as error:
        raise ValueError(f"the descriptor is not valid: {error}") from None


def descriptor_from_bytes(data: bytes) -> Descriptor:
    """Read what MarshalBinary gave in Go. Raises ValueError."""
    data = bytes(memoryview(data))
    if len(data) < 5 or data[:4] != _MAGIC:
        raise ValueError("the data is not a descriptor of cugo's")
    _require_version(data[4])
    return _decode(data[5:])


def _whole(value: Any) -> int:
    number = Decimal(value)
    if isinstance(value, bool) or not 0 <= number <= _wire.MAX_SIZE or number != int(number):
        raise ValueError(f"{value!r:.32} is not a whole number from 0 to 2^53")
    return int(number)


def _handle(text: str) -> bytes:
    if len(handle := base64.b64decode(text)) != 64:
        raise ValueError(f"a handle has {len(handle)} bytes, not 64")
    return handle


def _from_fields(fields: Any) -> Descriptor:
    _require_version(_whole(fields["version"]))
    if (kind := _JSON_KINDS.get(fields["kind"])) is None:
        raise ValueError(f"there is no kind {fields['kind']!r:.32}")
    named = "pool" if kind == Kind.POOL_BUFFER else "device"
    parts: dict[str, Any] = {"device": bytes(16)}
    parts[named] = uuid.UUID(fields[named].lower().removeprefix("gpu-")).bytes
    if kind != Kind.EVENT:
        parts.update(offset=_whole(fields["offset"]), size=_whole(fields["size"]))
    owners = fields["chunks"] if kind == Kind.FABRIC else [fields]
    if kind == Kind.FABRIC:
        parts["chunks"] = tuple(_whole(chunk["size"]) for chunk in owners)
    return Descriptor(kind, handles=tuple(_handle(each["handle"]) for each in owners), **parts)


def descriptor_from_json(text: str | bytes) -> Descriptor:
    """Read what MarshalJSON gave in Go. Raises ValueError."""
    if len(text) > _MAX_JSON:
        raise ValueError(f"the descriptor has {len(text)} bytes, above the limit of {_MAX_JSON}")
    try:
        data = text.encode() if isinstance(text, str) else text  # json skips a mark only in bytes
        descriptor = _from_fields(json.loads(data, parse_float=Decimal))
    except KeyError as error:
        raise ValueError(f"the descriptor is not valid: it has no {error}") from None
    except (ValueError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"the descriptor is not valid: {error}") from None
    return _checked(descriptor)


def import_buffer(
    descriptor: Descriptor,
    *,
    pool: Descriptor | None = None,
    read_only: bool = False,
    stream: object = None,
) -> Buffer:
    """Map the memory that a descriptor names, as a row of bytes. Its fds stay the caller's.

    A pool's buffer needs `pool`, its pool's descriptor. Nothing orders the two processes' work, and
    nothing keeps the exporter from freeing the memory. It is unmapped once the buffer and its
    tensors are gone, and `stream`, by default the current one, is done.
    """
    descriptor = _checked(descriptor)
    if descriptor.kind in (Kind.POOL, Kind.EVENT):
        raise ValueError(f"a descriptor of kind {descriptor.kind.name} names no buffer")
    if stream is not None:
        _streams.handle_of(stream)
    _background.start()
    if descriptor.size == 0:
        return Buffer(Hold(lambda: None), Memory(_cuda.current_device(), 0, 0))
    with _cuda.relaxed(), ExitStack() as undo:
        imported = None
        if descriptor.kind == Kind.POOL_BUFFER:
            if pool is None or (pool := _checked(pool)).kind != Kind.POOL:
                raise ValueError("a pool's buffer needs the descriptor of its pool, as pool=")
            if any(pool.pool) and any(descriptor.pool) and pool.pool != descriptor.pool:
                raise ValueError("the buffer is from another pool")
            imported = _imports.ImportedPool(pool)
            undo.callback(imported.close)
        mapping = _imports.open_region(descriptor, imported, read_only)
        rest = undo.pop_all()
    hold = Hold(lambda: mapping.close_later(rest.close))
    hold.use(_streams.chosen(stream, mapping.device))
    memory = Memory(mapping.device, mapping.ptr, mapping.size, mapping.host, read_only)
    return Buffer(hold, memory._replace(transport=descriptor.kind))


class Event:
    """Another process's IPC event, from `import_event`. Never construct one.

    Unlike a message's counter, it lets go of no stream when that process dies. As a context manager
    it closes itself.
    """

    def __init__(self, descriptor: Descriptor) -> None:
        self._device = device = _cuda.device_by_uuid(descriptor.device)
        handle = _cuda.from_blob(driver.CUipcEventHandle, descriptor.handles[0])
        self._event = event = device.call("cuIpcOpenEventHandle", handle)
        self._hold: Hold | None = Hold(lambda: device.call("cuEventDestroy", event))

    def _held(self) -> Hold:
        if (hold := self._hold) is None:
            raise ClosedError("the event is closed")
        return hold

    def wait_on(self, stream: object = None) -> None:
        """Have a stream, by default the current one, wait for the event."""
        hold, waiting = self._held(), _streams.chosen(stream, self._device)
        hold.use(waiting)
        waiting.device.call("cuStreamWaitEvent", waiting.handle, self._event, 0)

    def _done(self) -> bool:
        return bool(self._held()) and self._device.query("cuEventQuery", self._event)

    def wait(self, timeout: float | None = None) -> None:
        """Wait for it on the CPU."""
        _kept = self._held()
        run(polling(self._done), timeout, "the event")

    async def wait_async(self) -> None:
        """`wait` for asyncio."""
        _kept = self._held()
        await run_async(polling(self._done))

    def close(self) -> None:
        self._hold = None

    def __enter__(self) -> "Event":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def import_event(descriptor: Descriptor) -> Event:
    """Open an IPC event. Both processes need the same /dev/shm."""
    descriptor = _checked(descriptor)
    if descriptor.kind != Kind.EVENT:
        raise ValueError(f"a descriptor of kind {descriptor.kind.name} names no event")
    _background.start()
    return Event(descriptor)
