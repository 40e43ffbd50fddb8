"""Allocating memory that can be sent by fd."""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack

from . import _background, _cuda, _dlpack, _streams, _virtual
from ._buffer import Buffer, Hold, Memory
from ._cuda import Device
from ._errors import OutOfMemoryError
from ._streams import Stream

MAX_CACHED = 256 << 20
_SMALL = 256 << 10  # allocations up to this share a chunk
_ALIGNMENT = 512


class _Chunk:
    def __init__(self, device: Device, size: int) -> None:
        self.device, self.size = device, size
        with device, _cuda.relaxed(), ExitStack() as undo:
            self.ptr = _virtual.allocate(device, size, undo)
            self._undo = undo.pop_all()

    def free(self) -> None:
        with self.device, _cuda.relaxed():
            self._undo.close()


class Claim:
    """Keeps a chunk from reuse. It must outlive the work on that memory."""

    def __init__(self, chunk: _Chunk) -> None:
        self.chunk, self.used = chunk, 0
        self._returned, self._soon, self._tidy = _returned, _background.soon, _tidy

    def __del__(self) -> None:
        self._returned.append(self.chunk)
        self._soon(self._tidy)


# A chunk that is used again is one that the peer has mapped already.
_lock = threading.Lock()
_returned: deque[_Chunk] = deque()  # a finalizer may not take the lock
_cached: list[_Chunk] = []  # oldest first
_shared: dict[Device, Claim] = {}  # the chunk that small allocations are cut from


def _collect() -> None:
    while _returned:
        _cached.append(_returned.popleft())


def _tidy(keep: int = MAX_CACHED) -> None:
    with _lock:
        _collect()
        excess, total = [], sum(chunk.size for chunk in _cached)
        while total > keep:
            excess.append(_cached.pop(0))
            total -= excess[-1].size
    for chunk in excess:
        chunk.free()


def trim() -> None:
    """Give back every chunk that is not in use."""
    _shared.clear()
    _tidy(0)


def _claim(device: Device, size: int) -> Claim:
    size = _virtual.round_up(device, size)
    with _lock:
        _collect()
        for chunk in reversed(_cached):
            if (chunk.device, chunk.size) == (device, size):
                _cached.remove(chunk)
                return Claim(chunk)
    try:
        return Claim(_Chunk(device, size))
    except OutOfMemoryError:
        trim()
    try:
        return Claim(_Chunk(device, size))
    except OutOfMemoryError as error:
        raise OutOfMemoryError(f"{error}, for {size} bytes", error.status) from None


def allocate(device: Device, size: int) -> tuple[int, Claim]:
    _background.start()
    if size > _SMALL:
        claim = _claim(device, size)
        return claim.chunk.ptr, claim
    size = -(-size // _ALIGNMENT) * _ALIGNMENT
    while True:
        with _lock:
            shared = _shared.get(device)
            if shared and shared.used + size <= shared.chunk.size:
                shared.used += size
                return shared.chunk.ptr + shared.used - size, shared
        _shared[device] = _claim(device, _SMALL)


def new_memory(stream: Stream, size: int) -> tuple[Hold, Memory]:
    """Bytes that stay until the hold's streams, of which this is the first, are done with them."""
    stream.require_live()
    _background.record_fences()
    ptr, claim = allocate(stream.device, size) if size else (0, None)
    hold = Hold([claim].clear)
    hold.streams.append(stream)
    return hold, Memory(stream.device, ptr, size)


def empty(
    shape: int | Sequence[int],
    dtype: object = "uint8",
    *,
    device: int | None = None,
    stream: object = None,
) -> Buffer:
    """Allocate GPU memory that can be sent to any peer. It needs no array library.

    `dtype` is a name, or a type of NumPy, PyTorch or JAX. The memory is not cleared. It is reused
    once the buffer and its tensors are gone, and `stream`, by default the current one, is done.
    """
    tensor = _dlpack.layout(shape, dtype)
    hold, memory = new_memory(_streams.on_device(stream, device), tensor.span())
    return Buffer(hold, memory, tensor)
