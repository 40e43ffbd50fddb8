"""GPU memory with a type and a shape, as array libraries take it."""

import ctypes
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy
from numpy.typing import ArrayLike, NDArray

from . import _background, _dlpack, _streams, _tracebacks, _waits
from ._cuda import Device, call, relaxed
from ._errors import ClosedError
from ._steps import Slow, Steps, polling, run, run_async
from ._streams import Stream
from ._wire import Kind, Tensor

_NEVER_COPIED = "a cugo buffer is never copied; copy the tensor that is made from it"


class Hold:
    """Buffers, and every tensor over them, refer to this.

    After the last of them, `end` is called once the streams that used the memory have got that far.
    """

    def __init__(self, end: Callable[[], object]) -> None:
        self.streams: list[Stream] = []
        self._end = end
        self._after = _background.after  # modules may be gone when the finalizer runs

    def __del__(self) -> None:
        self._after(self.streams, self._end)

    def end_early(self) -> None:
        """Have `end` called without waiting for the last reference."""
        end, self._end = self._end, lambda: None
        self._after(self.streams, end)

    def require(self, ptr: int, size: int) -> None:
        """Raise unless those bytes may be used now."""

    def require_data(self) -> None:
        """Raise if the bytes, though mapped, are not this process's to read now."""

    def complete(self) -> bool:
        """Whether another process has finished writing. Raises if it never will."""
        return True

    def order(self, stream: Stream) -> None:
        """Have the stream wait for those writes."""

    def use(self, stream: Stream) -> None:
        if stream not in self.streams:
            stream.require_live()
            self.streams.append(stream)
            self.order(stream)


class Memory(NamedTuple):
    """Some bytes, and what kind they are."""

    device: Device
    ptr: int
    size: int
    host: bool = False
    read_only: bool = False
    transport: Kind | None = None


class Buffer:
    """GPU memory. Pass it to the `from_dlpack` of PyTorch, CuPy or JAX.

    The tensor keeps the memory, and is ordered on the stream that is current when it is made.
    As a context manager a buffer closes itself.
    """

    size: int
    """The number of bytes."""
    dtype: str
    """The element type's name, such as "float32". Plain bytes are "uint8"."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    device: int
    """The GPU's ordinal in this process."""
    host: bool
    """Whether this is pinned host memory, which DLPack offers as a CPU tensor."""
    read_only: bool
    """Whether the sender forbids writing. PyTorch does not enforce it."""
    transport: Kind | None
    """How the memory crossed. An empty buffer has none, nor has one of this process's own."""

    def __init__(self, hold: Hold, memory: Memory, tensor: Tensor | None = None) -> None:
        self._hold: Hold | None = hold
        self._pinned: Hold | None = None
        self._memory = memory
        self._device, self._ptr, self.size, self.host, self.read_only, self.transport = memory
        self._tensor = tensor = tensor or _dlpack.row_of_bytes(self.size)
        self.dtype, self.device = _dlpack.type_name(tensor), self._device.ordinal
        self.shape, self.strides = tensor.shape, tensor.strides

    def __repr__(self) -> str:
        place = "host" if self.host else f"cuda:{self.device}"
        return f"<cugo.Buffer {self.dtype}{list(self.shape)} on {place}>"

    def _held(self) -> Hold:
        hold = self._hold
        if hold is None:
            raise ClosedError("the buffer, or its message, is closed")
        hold.require(self._ptr, self.size)
        return hold

    @property
    def ptr(self) -> int:
        """The CUdeviceptr, for work that is queued before the buffer is closed."""
        self._held()
        return self._ptr

    def use(self, stream: object) -> None:
        """Have another stream wait for the data, and the memory stay until that stream is done."""
        self._held().use(_streams.resolve(stream, self._device))

    @_tracebacks.cleared
    def view(self, shape: int | Sequence[int], dtype: object = None, offset: int = 0) -> "Buffer":
        """A contiguous array at `offset` bytes, by default of this buffer's type.

        Like a tensor, it keeps the memory.
        """
        if dtype is None:
            tensor = _dlpack.shaped(shape, self._tensor.code, self._tensor.bits)
        else:
            tensor = _dlpack.layout(shape, dtype)
        return view(self._held(), self._memory, tensor, offset)

    @_tracebacks.cleared
    def upload(
        self, array: ArrayLike, *, stream: object = None, timeout: float | None = None
    ) -> None:
        """Wait for the stream, and copy in a CPU array of this buffer's type and shape."""
        run(self._upload(array, stream), timeout, "the stream")

    @_tracebacks.cleared_async
    async def upload_async(self, array: ArrayLike, *, stream: object = None) -> None:
        """`upload` for asyncio. If it is cancelled, the copy may still be made."""
        await run_async(self._upload(array, stream))

    @_tracebacks.cleared
    def download(self, *, stream: object = None, timeout: float | None = None) -> NDArray[Any]:
        """Wait for the stream, and return a copy.

        Raises PeerLostError if it is not whole, and ClosedError for a frame that is released.
        """
        return run(self._download(stream), timeout, "the stream")

    @_tracebacks.cleared_async
    async def download_async(self, *, stream: object = None) -> NDArray[Any]:
        """`download` for asyncio."""
        return await run_async(self._download(stream))

    def __array__(self, *_: object, **__: object) -> NoReturn:
        also = ", or numpy.from_dlpack() for its pinned memory" if self.host else ""
        raise TypeError(f"a cugo.Buffer is not a NumPy array; call download() for a copy{also}")

    def _numpy_type(self) -> "numpy.dtype[Any]":
        if (typestr := _dlpack.typestr(self._tensor)) is None:
            raise TypeError(f"NumPy has no {self.dtype}; copy a view of another type")
        return numpy.dtype(typestr)

    def _upload(self, array: ArrayLike, stream: object) -> Steps[None]:
        data = numpy.asarray(array, order="C")
        if (data.dtype, data.shape) != (self._numpy_type(), self.shape):
            raise ValueError(f"an array of {data.dtype}{list(data.shape)} does not match {self}")
        if self.read_only:
            raise ValueError("the buffer is read-only")
        packed = zip(self.shape, self.strides, _dlpack.packed_strides(self.shape), strict=True)
        if data.size and any(n > 1 and have != want for n, have, want in packed):
            raise ValueError("the buffer is not contiguous")
        yield from self._copy(data, stream, upload=True)

    def _download(self, stream: object) -> Steps[NDArray[Any]]:
        dtype = self._numpy_type()
        data = numpy.empty(self._tensor.span(), "u1")
        yield from self._copy(data, stream, upload=False)
        steps = [stride * dtype.itemsize for stride in self.strides]
        return numpy.ndarray(self.shape, dtype, data, strides=steps if data.size else None)

    def _copy(self, data: NDArray[Any], stream: object, *, upload: bool) -> Steps[None]:
        """A copy of pageable memory that waited in the driver would hold up other threads."""
        hold, ordered = self._held(), _streams.chosen(stream, self._device)
        hold.require_data()
        yield from polling(hold.complete)
        yield from ordered.drain()
        yield from polling(_waits.unblocked)
        if data.size:  # not a closure, whose hold a traceback would keep
            yield Slow(functools.partial(self._copy_now, hold, data, upload))
        hold.require_data()  # a frame may have been released meanwhile, or its reader dropped
        hold.complete()

    def _copy_now(self, hold: Hold, data: NDArray[Any], upload: bool) -> None:
        hold.require(self._ptr, self.size)
        ends = (self._ptr, data.ctypes.data) if upload else (data.ctypes.data, self._ptr)
        if self.host:
            ctypes.memmove(*ends, data.nbytes)
            return
        name, device = "cuMemcpyHtoDAsync" if upload else "cuMemcpyDtoHAsync", self._device
        with device, relaxed():
            call(name, *ends, data.nbytes, device.copy_stream)
            event = Stream(device, int(device.copy_stream)).record()
            try:
                call("cuEventSynchronize", event)
            finally:
                device.return_event(event)

    def close(self) -> None:
        """Let go of the memory. It does not wait, and tensors and views over it stay valid."""
        self._hold = None
        if not _background.inherited():
            _background.record_fences()

    def __enter__(self) -> "Buffer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_dlpack.CPU, 0) if self.host else (_dlpack.CUDA, self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        hold, device = self._held(), self.__dlpack_device__()
        try:
            if copy or (dl_device is not None and tuple(dl_device) != device):
                raise BufferError(_NEVER_COPIED)
            if self.host:  # the CPU has no stream to wait in
                run(polling(hold.complete), None, "the data")
            elif stream != -1:
                wanted = _streams.resolve(stream or 0, self._device)
                if wanted.handle != _streams.LEGACY:  # its library's object may have to be kept
                    owned = (s for s in _streams.current(self._device) if s == wanted)
                    wanted = next(owned, wanted)
                hold.use(wanted)
            versioned = max_version is not None and max_version[0] >= 1
            return _dlpack.write(
                self._ptr, self._tensor, device, hold, read_only=self.read_only, versioned=versioned
            )
        except BaseException as error:
            del self, hold
            _tracebacks.clear(error)
            raise

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        hold, typestr = self._held(), _dlpack.typestr(self._tensor)
        if typestr is None:
            raise AttributeError(f"the CUDA array interface has no {self.dtype}; use DLPack")
        # The consumer names no stream, and keeps only this object.
        streams = _streams.current(self._device)
        for stream in streams:
            hold.use(stream)
        self._pinned = hold
        return {
            "version": 3,
            "data": (self._ptr, self.read_only),
            "typestr": typestr,
            "shape": self.shape,
            "strides": tuple(stride * self._tensor.bits // 8 for stride in self.strides),
            "stream": streams[0].handle,
        }


def view(hold: Hold, memory: Memory, tensor: Tensor, offset: int) -> Buffer:
    size, offset = tensor.span(), operator.index(offset)
    if not 0 <= offset <= memory.size - size:
        raise ValueError(f"{size} bytes at offset {offset} do not lie in {memory.size}")
    if size and (memory.ptr + offset) % (tensor.bits // 8):
        raise ValueError(f"offset {offset} is not aligned for {_dlpack.type_name(tensor)}")
    return Buffer(hold, memory._replace(ptr=memory.ptr + offset, size=size), tensor)
