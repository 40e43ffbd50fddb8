"""Addresses that outlive the memory in them."""

import operator
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from . import _background, _buffer, _cuda, _dlpack, _streams, _tracebacks, _virtual
from ._buffer import Buffer, Hold, Memory
from ._cuda import Device, call
from ._errors import ClosedError, DriverError, Error, NotShareableError
from ._steps import Steps, run, run_async
from ._streams import Stream
from ._wire import MAX_SIZE


class _Site:
    """The range, and what is mapped at its start."""

    def __init__(self, device: Device, size: int, address: int) -> None:
        self.device, self.size = device, _virtual.round_up(device, size)
        self.ptr = int(device.call("cuMemAddressReserve", self.size, 0, address, 0))
        self.lock = threading.Lock()
        self.mapped = 0  # bytes
        self.unmapping = 0  # calls that wait for the streams
        self.read_only = False
        # What the user is told, which for an entry of the store is in the store's terms.
        self.absent: Callable[[], Error] = lambda: Error(_EMPTY)
        self.unsendable = _UNSENDABLE
        self._undo = ExitStack()
        _sites.add(self)

    def map(self, buffer: Buffer, hold: Hold) -> None:
        with self.device, _cuda.relaxed(), ExitStack() as undo:
            undo.callback([hold].clear)
            chunks = _virtual.ranges(self.device, buffer._ptr, buffer.size)
            total, at = sum(size for _, size in chunks), self.ptr
            if buffer.host or not chunks or chunks[0].base != buffer._ptr:
                raise ValueError(_NOT_A_CHUNK)
            if total > self.size:
                raise ValueError(f"the buffer's chunks have {total} bytes, above {self.size}")
            for base, size in chunks:
                try:
                    chunk = call("cuMemRetainAllocationHandle", base)
                except DriverError as error:
                    if error.status != _cuda.INVALID_VALUE:
                        raise
                    raise ValueError(_NOT_A_CHUNK) from None
                try:
                    call("cuMemMap", at, size, 0, chunk, 0)
                    undo.callback(call, "cuMemUnmap", at, size)
                finally:
                    call("cuMemRelease", chunk)
                at += size
            grants = [_virtual.access(_virtual.ON_DEVICE, self.device.ordinal, buffer.read_only)]
            _virtual.grant("cuMemSetAccess", self.ptr, total, grants, 1)
            self.mapped, self.read_only, self._undo = buffer.size, buffer.read_only, undo.pop_all()

    def unmap(self) -> None:
        self.mapped = 0
        with self.device, _cuda.relaxed():
            self._undo.close()

    def free(self) -> None:
        _sites.discard(self)
        self.unmap()
        self.device.call("cuMemAddressFree", self.ptr, self.size)


_NOT_A_CHUNK = (
    "the buffer does not start a chunk of virtual memory on the GPU, as one of Go's "
    "memory.Virtual does, or one of cugo.empty() that is above 256 KiB"
)
_EMPTY = "the buffer's part of its reservation is empty; map memory there first"
_UNSENDABLE = "the tensor is in a reservation; send the buffer that was mapped, or use copy=True"
_sites: set[_Site] = set()


def require_outside(ptr: int) -> None:
    for site in _sites.copy():
        if site.ptr <= ptr < site.ptr + site.size:
            raise NotShareableError(site.unsendable)


class _SiteHold(Hold):
    def __init__(self, site: _Site) -> None:
        soon = _background.soon
        super().__init__(lambda: soon(site.free))
        self._site = site

    def require(self, ptr: int, size: int) -> None:
        if self._site.unmapping or ptr + size > self._site.ptr + self._site.mapped:
            raise self._site.absent()


class Reservation:
    """A range of addresses that outlives the memory in it. It starts empty.

    Its views, their tensors, and graphs that were captured with them stay valid while memory is
    unmapped and mapped again. While it is empty a view raises Error, and work on a tensor is a
    kernel fault. As a context manager it closes itself.
    """

    ptr: int
    size: int
    """The number of bytes, rounded up to whole chunks."""

    def __init__(self, size: int, *, device: int | None = None, address: int = 0) -> None:
        """`address`, unless it is 0, is where the range must start."""
        if not 0 < operator.index(size) <= MAX_SIZE or not 0 <= operator.index(address) < 1 << 64:
            raise ValueError(f"{size} bytes cannot be reserved at address {address:#x}")
        _background.start()
        self._site = _Site(_cuda.chosen_device(device), size, address)
        self.ptr, self.size = self._site.ptr, self._site.size
        if address not in (0, self.ptr):
            self._site.free()
            raise Error(f"the driver does not grant {self.size} bytes at address {address:#x}")
        self._hold: Hold | None = _SiteHold(self._site)

    def _held(self) -> Hold:
        if (hold := self._hold) is None:
            raise ClosedError("the reservation is closed")
        return hold

    def view(self, shape: int | Sequence[int], dtype: object = "uint8", offset: int = 0) -> Buffer:
        """A contiguous array at `offset` bytes. It is read-only if what is mapped now is."""
        site = self._site
        memory = Memory(site.device, site.ptr, site.size, read_only=site.read_only)
        return _buffer.view(self._held(), memory, _dlpack.layout(shape, dtype), offset)

    @_tracebacks.cleared
    def map(self, buffer: Buffer) -> None:
        """Make a buffer's memory appear at the start too, with no copy. It orders no work.

        The buffer may be closed at once: its memory, or its lease, is kept until `unmap`.
        """
        if not isinstance(buffer, Buffer):
            raise TypeError(f"a {type(buffer).__name__} is not a cugo.Buffer")
        with self._site.lock:
            self._held()
            if self._site.mapped:
                raise ValueError("the reservation has memory in it; unmap it first")
            self._site.map(buffer, buffer._held())

    def unmap(self, *streams: object, timeout: float | None = None) -> None:
        """Wait for the work on the memory, and unmap it. After a timeout the memory stays.

        That is the work on `streams`, on the current stream, and on those that views were used on.
        """
        run(self._unmap(streams), timeout, "the streams that use the reservation")

    async def unmap_async(self, *streams: object) -> None:
        """`unmap` for asyncio. If it is cancelled, the memory stays."""
        await run_async(self._unmap(streams))

    def _unmap(self, given: Sequence[object]) -> Steps[None]:
        site, hold = self._site, self._held()
        streams: list[Stream] = [_streams.resolve(each, site.device) for each in given]
        with site.lock:
            site.unmapping += 1
        try:
            for stream in dict.fromkeys(streams + hold.streams + _streams.current(site.device)):
                yield from stream.drain()
            with site.lock:
                site.unmap()
        finally:
            with site.lock:
                site.unmapping -= 1

    def close(self) -> None:
        """It does not wait. The addresses are freed after the last view, tensor and their work."""
        self._hold = None

    def __enter__(self) -> "Reservation":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
