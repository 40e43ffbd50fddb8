"""Finding the allocation behind an array, and the handle by which it crosses."""

from typing import NamedTuple

from . import _allocator, _background, _cuda, _imports, _reservation, _virtual
from ._arrays import Array
from ._cuda import Device, call, driver
from ._errors import DriverError, NotShareableError
from ._virtual import Range
from ._wire import MAX_FDS, Descriptor, Kind

_Attribute = driver.CUpointer_attribute
_BUFFER_ID = _Attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID
_KIND = [
    _Attribute.CU_POINTER_ATTRIBUTE_IS_MANAGED,
    _Attribute.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
    _Attribute.CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
    _Attribute.CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
]
_FIX = "allocate it under cugo.shareable() or by cugo.empty(), or send a copy with copy=True"
_PAST_THE_END = "the tensor reaches past the end of its allocation"


class Block(NamedTuple):
    """What the peer maps: an allocation of cudaMalloc, or the chunks that an array lies in."""

    device: Device
    ranges: tuple[Range, ...]
    ids: tuple[int, ...]  # the driver never gives one out again, as it does addresses
    read_only: bool


def _ranges_of(array: Array, device: Device) -> list[Range]:
    try:
        return _virtual.ranges(device, array.ptr, array.size)
    except DriverError as error:
        if error.status not in (_cuda.INVALID_VALUE, _cuda.NOT_FOUND):
            raise
        raise NotShareableError(f"{_PAST_THE_END}, or its memory has been freed") from None


def block_of(array: Array) -> Block | None:
    if array.device is None:
        return None
    ranges = tuple(_ranges_of(array, array.device))
    ids = tuple([array.device.call("cuPointerGetAttribute", _BUFFER_ID, r.base) for r in ranges])
    return Block(array.device, ranges, ids, array.read_only)


def describe(block: Block) -> Descriptor:
    """The fds are the caller's."""
    base, size = block.ranges[0]
    if any(_imports.overlaps(*each) for each in block.ranges):
        raise NotShareableError(
            "the tensor is over received memory, whose lease cannot be passed on; "
            "send a copy with copy=True"
        )
    _reservation.require_outside(base)
    with block.device, _cuda.relaxed():
        kinds = [call("cuPointerGetAttributes", len(_KIND), _KIND, at) for at, _ in block.ranges]
        managed, pool, legacy, types = map(int, kinds[0])
        if managed:
            raise NotShareableError(f"the tensor is in managed memory, which has no handle; {_FIX}")
        if pool:
            raise NotShareableError(
                f"the tensor is from cudaMallocAsync, which has no handle of its own; {_FIX}. "
                "In PyTorch, take backend:cudaMallocAsync out of PYTORCH_CUDA_ALLOC_CONF and "
                "PYTORCH_ALLOC_CONF; the default allocator and expandable_segments both work"
            )
        if len(kinds) > 1 and any(int(kind[2]) or int(kind[3]) != types for kind in kinds):
            raise NotShareableError(_PAST_THE_END)
        if legacy:
            handle = _cuda.blob(call("cuIpcGetMemHandle", base))
            return Descriptor(Kind.LEGACY, block.device.uuid, handles=(handle,), size=size)
        if len(kinds) > MAX_FDS:
            raise NotShareableError(f"the tensor lies in more than {MAX_FDS} chunks; {_FIX}")
        for by in (_virtual.BY_FD, _virtual.BY_FABRIC):
            if types & int(by):
                return _virtual.export(block.device, block.ranges, by)
    raise NotShareableError(
        f"the tensor's memory was made with no handle to share it by, as PyTorch's expandable "
        f"segments are under TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC=0; {_FIX}"
    )


def copy_of(array: Array) -> Array:
    """Queue a copy of the bytes that the array spans, to memory that any peer can map."""
    if array.device is None:
        return array
    first, size = array.streams[0], array.size
    _ranges_of(array, array.device)
    hold, memory = _allocator.new_memory(first, size)
    for other in array.streams[1:]:
        first.wait_for(other)
    first.device.call("cuMemcpyAsync", memory.ptr, array.ptr, size, first.handle)
    _background.after([first], [array.keep].clear)
    _background.record_fences()
    return Array(first.device, memory.ptr, size, array.tensor, False, hold, [first])
