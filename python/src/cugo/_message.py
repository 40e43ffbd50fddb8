"""Received messages and their buffers."""

from types import TracebackType
from typing import Any

from . import _background, _cuda, _dlpack, _streams
from ._counters import PeerPage
from ._deadline import Deadline
from ._errors import ClosedError
from ._imports import Mapping
from ._inbound import Arrival, Inbound
from ._streams import Stream
from ._wire import Descriptor, Kind, Tensor


class Progress:
    """The counter that says when a message's data is complete."""

    def __init__(self, page: PeerPage | None, lane: int, value: int) -> None:
        self._page, self._lane, self._value = page, lane, value

    def complete(self) -> bool:
        return self._page is None or self._page.complete(self._lane, self._value)

    def order(self, stream: Stream) -> None:
        if self._page is not None:
            self._page.order(stream, self._lane, self._value)


class Hold:
    """The message, its buffers and every tensor over them refer to this. Its end is the lease's."""

    def __init__(self, inbound: Inbound, arrival: Arrival) -> None:
        self.streams: list[Stream] = []
        self.delivered = False
        self.progress = Progress(inbound.page, arrival.envelope.lane, arrival.envelope.value)
        self._inbound, self._arrival = inbound, arrival
        self._after = _background.after  # modules may be gone when the finalizer runs
        arrival.held = True

    def use(self, stream: Stream) -> None:
        if stream not in self.streams:
            stream.require_live()
            self.streams.append(stream)
            self.progress.order(stream)

    def __del__(self) -> None:
        inbound, arrival, refused = self._inbound, self._arrival, not self.delivered
        arrival.held = False
        self._after(self.streams, lambda: inbound.finish(arrival, refused))


class Buffer:
    """Received memory. Pass it to `torch.from_dlpack` or `cupy.from_dlpack`.

    The tensor keeps the lease, and is ordered on the stream that is current when it is made.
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
    """How the memory crossed. An empty buffer has none."""

    def __init__(self, hold: Hold, arrival: Arrival, index: int, mapping: Mapping | None) -> None:
        part, region = arrival.envelope.parts[index], arrival.regions[index]
        self._hold: Hold | None = hold
        self._pinned: Hold | None = None
        self._device = mapping.device if mapping else _cuda.current_device()
        self._ptr = mapping.ptr + part.offset if mapping else 0
        self._tensor = part.tensor or Tensor(_dlpack.UINT, 8, (part.size,), (1,))
        self.size, self.dtype = part.size, _dlpack.type_name(self._tensor)
        self.shape, self.strides = self._tensor.shape, self._tensor.strides
        self.device, self.host = self._device.ordinal, bool(mapping and mapping.host)
        self.read_only = bool(region and region.read_only)
        self.transport = region.descriptor.kind if region else None

    def __repr__(self) -> str:
        place = "host" if self.host else f"cuda:{self.device}"
        return f"<cugo.Buffer {self.dtype}{list(self.shape)} on {place}>"

    def _held(self) -> Hold:
        hold = self._hold
        if hold is None:
            raise ClosedError("the buffer's message is closed")
        return hold

    @property
    def ptr(self) -> int:
        """The CUdeviceptr, for work that is queued before the message is closed."""
        self._held()
        return self._ptr

    def use(self, stream: object) -> None:
        """Have another stream wait for the data, and the lease wait for that stream."""
        self._held().use(_streams.resolve(stream, self._device))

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
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError("a cugo buffer is never copied; copy the tensor that is made from it")
        if self.host:  # the CPU has no stream to wait in
            Deadline(None, "the data").poll(hold.progress.complete)
        elif stream != -1:
            wanted = _streams.resolve(stream or 0, self._device)
            owned = (s for s in _streams.current(self._device) if s == wanted)
            hold.use(next(owned, wanted))
        versioned = max_version is not None and max_version[0] >= 1
        return _dlpack.write(
            self._ptr, self._tensor, device, hold, read_only=self.read_only, versioned=versioned
        )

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


class Message:
    """What `Conn.recv` returns. It is a context manager that closes it.

    The sender gets its memory back once the message is closed or collected, every tensor over it
    is gone, and the streams that used it have finished that work.
    """

    meta: bytes
    """The sender's own bytes."""
    buffers: tuple[Buffer, ...]
    """Empty once the message is closed."""
    events: tuple[Descriptor, ...]
    """IPC events, which the sender keeps until the lease ends."""
    descriptors: tuple[Descriptor, ...]
    """Bare descriptors. Their fds are closed when the lease ends."""

    def __init__(self, hold: Hold, arrival: Arrival, mappings: list[Mapping | None]) -> None:
        envelope = arrival.envelope
        self._hold: Hold | None = hold
        self._progress = hold.progress
        self.meta, self.events = envelope.meta, envelope.events
        self.descriptors = envelope.descriptors
        self.buffers = tuple(Buffer(hold, arrival, i, m) for i, m in enumerate(mappings))

    @property
    def buffer(self) -> Buffer:
        """The message's only buffer."""
        if self._hold is None:
            raise ClosedError("the message is closed")
        if len(self.buffers) != 1:
            raise ValueError(f"the message has {len(self.buffers)} buffers; use .buffers")
        return self.buffers[0]

    def wait(self, timeout: float | None = None) -> None:
        """Wait on the CPU until the sender has finished writing, also after `close`.

        Raises PeerLostError if it never will. Streams are then let go, and what they computed
        from the message is wrong. Raises TimeoutError.
        """
        Deadline(timeout, "the sender's work").poll(self._progress.complete)

    def close(self) -> None:
        """Let go of the message. It does not wait, and tensors over it stay valid."""
        for buffer in self.buffers:
            buffer._hold = None
        self._hold, self.buffers = None, ()
        if not _background.inherited():
            _background.record_fences()

    def __enter__(self) -> "Message":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        """Close, and raise PeerLostError if the message is known by now not to be whole."""
        self.close()
        if kind is None:
            self._progress.complete()
