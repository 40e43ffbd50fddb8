"""Copying tensors into a new version, and committing it."""

import secrets
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy

from .. import _arrays, _background, _cuda, _dlpack, _sources, _streams, _virtual
from .._buffer import Buffer, Hold, Memory
from .._errors import DriverError, driver_error
from .._steps import Steps, polling
from .._streams import Stream
from .._system import close_all
from .._wire import Tensor
from . import _manifest, _protocol
from ._entry import Fetched, Stored, fetch


class _Source(NamedTuple):
    ptr: int
    tensor: Tensor
    keep: object
    streams: list[Stream] | None  # None in host memory


def _is_packed(tensor: Tensor) -> bool:
    strides = zip(tensor.shape, tensor.strides, _dlpack.packed_strides(tensor.shape), strict=True)
    return 0 in tensor.shape or all(n == 1 or have == want for n, have, want in strides)


def _read_once(value: Any, stream: object) -> _Source:
    if isinstance(value, numpy.ndarray | numpy.generic):
        value = numpy.require(value, value.dtype.newbyteorder("="), ["C", "A"])
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _dlpack.ON_HOST:
        if _streams.library(value) == "torch":
            value = value.detach().resolve_conj().resolve_neg()
        capsule = _arrays.capsule_of(value, None)
        ptr, tensor, _ = _dlpack.read(capsule)
        return _Source(ptr, tensor, capsule, None)
    if not (hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")):
        raise TypeError(
            f"a {type(value).__name__} is not a tensor; put takes arrays of NumPy, PyTorch, CuPy "
            "or JAX, cugo's buffers, and others that have DLPack or the CUDA array interface"
        )
    array = _arrays.read(value, stream)
    return _Source(array.ptr, array.tensor, array.keep, array.streams)


def _read(name: str, value: Any, stream: object) -> tuple[_Source, object]:
    """Give a source that is packed, and a key that tied tensors have in common."""
    try:
        source = _read_once(value, stream)
        if _is_packed(source.tensor):
            return source, (source.ptr, source.tensor.span()) if source.tensor.span() else name
        key = source.ptr, source.tensor
        if not hasattr(value, "contiguous") and _streams.library(value) != "cupy":
            raise ValueError("it is not contiguous")
        packed = value.contiguous() if hasattr(value, "contiguous") else value.copy(order="C")
        return _read_once(packed, stream), key
    except Exception as error:
        error.add_note(f"That was for tensor {name!r}.")
        raise


def _unplaced(name: str, value: object, source: _Source) -> _manifest.Placed:
    if isinstance(value, Stored):
        return value._stored_as
    return _manifest.unplaced(name, source.tensor)


def _fill(memory: Memory, offset: int, source: _Source, hold: Hold, stream: Stream) -> Steps[None]:
    size = source.tensor.span()
    if source.streams is None:
        target = Buffer(hold, memory._replace(ptr=memory.ptr + offset, size=size))
        yield from target._upload(_dlpack.bytes_at(source.ptr, size), stream.handle)
        return
    for other in source.streams:
        if other != stream:
            stream.wait_for(other)
    stream.device.call("cuMemcpyAsync", memory.ptr + offset, source.ptr, size, stream.handle)


def _allocate(stream: Stream, room: int, keep: object) -> tuple[Hold, Memory]:
    """Memory that is never used again, unlike that of `empty`. The hold keeps the sources too."""
    device = stream.device
    with device, _cuda.relaxed(), ExitStack() as undo:
        size = _virtual.round_up(device, max(room, 1))
        try:
            ptr = _virtual.allocate(device, size, undo)
        except DriverError as error:
            raise driver_error(f"{error}, for an entry of {room} bytes", error.status) from None
        undo.callback([keep].clear)
        unmap = undo.pop_all()

    def free() -> None:
        with device, _cuda.relaxed():
            unmap.close()

    hold = Hold(free)
    hold.streams.append(stream)
    return hold, Memory(device, ptr, size)


def put(
    path: str,
    name: str,
    tensors: Mapping[str, object],
    metadata: Mapping[str, str] | None,
    device: int | None,
    given: object,
) -> Steps[Fetched]:
    _background.start()
    _protocol.checked_name(name)
    tensors = dict(tensors)  # a mapping may make a new value at each look
    read = {key: _read(key, value, given) for key, value in tensors.items()}
    if device is None and given is None:
        device = next((s.streams[0].device.ordinal for s, _ in read.values() if s.streams), None)
    stream = _streams.on_device(given, device)
    stream.require_live()
    layout = {key: (_unplaced(key, tensors[key], s), tie) for key, (s, tie) in read.items()}
    manifest, room = _manifest.pack(layout, metadata)
    stored = {key: t for key, t in manifest.tensors.items() if t.size and not t.tied_to}
    with ExitStack() as undo:
        fds = [manifest.seal()]
        undo.callback(close_all, fds)
        undo.callback(_background.record_fences)
        hold, memory = _allocate(stream, room, read)
        with Buffer(hold, memory) as whole:
            del hold  # an error's traceback would keep the memory
            for key, t in stored.items():
                yield from _fill(memory, t.offset, read[key][0], whole._held(), stream)
            yield from stream.drain()
            for value in tensors.values():
                if isinstance(value, Buffer):  # it may be a peer's, and not whole
                    yield from polling(value._held().complete)
                    value._held().require_data()
            _sources.require_whole({s for source, _ in read.values() for s in source.streams or ()})
            with stream.device, _cuda.relaxed():
                fds += _virtual.export(stream.device, [_virtual.Range(memory.ptr, memory.size)]).fds
        entry = {
            **_protocol.key_of(name, stream.device),
            "id": secrets.token_hex(16),
            "size": sum(t.size for t in stored.values()),
            "tensors": len(manifest.tensors),
            "chunks": [memory.size],
        }
        exchange = yield from _protocol.call(path, {"op": "commit", **entry}, fds)
        exchange.fds, fds[:] = [*fds], []
    told = {key: exchange.answer.get(key, 0) for key in ("version", "readers")}
    return fetch(path, exchange, entry | told, stream.device, manifest)
