"""Finding the legacy handle behind a tensor that is to be sent."""

from dataclasses import dataclass
from typing import Any

import numpy

from . import _cuda, _dlpack, _imports, _streams
from ._cuda import Device, driver
from ._errors import DriverError, NotShareableError
from ._streams import Stream
from ._wire import MAX_DIMS, Tensor

_NOT_PLAIN = (
    "the tensor has no legacy IPC handle, because its memory is not from cudaMalloc. "
    "In PyTorch, take expandable_segments:True and backend:cudaMallocAsync out of "
    "PYTORCH_CUDA_ALLOC_CONF and PYTORCH_ALLOC_CONF; in CuPy, use the default memory pool"
)
_NOT_ON_GPU = "the tensor is not in a GPU's own memory; move it there first, as with .cuda()"


@dataclass(frozen=True)
class Block:
    """A whole allocation of cudaMalloc, which an allocator carves tensors from."""

    device: Device
    base: int
    size: int
    handle: bytes


@dataclass
class Export:
    block: Block | None  # an empty tensor has none
    offset: int
    tensor: Tensor
    keep: object  # the memory stays the tensor's while this lives
    streams: list[Stream]  # whose work fills it


def _from_dlpack(value: Any) -> tuple[int, Tensor, object]:
    if value.__dlpack_device__()[0] != _dlpack.CUDA:
        raise NotShareableError(_NOT_ON_GPU)
    if getattr(value, "requires_grad", False):
        value = value.detach()
    if getattr(value, "is_neg", bool)():  # PyTorch would export it without the sign
        raise NotShareableError("the tensor is a lazily negated view; call .resolve_neg() first")
    with _cuda.device(value.__dlpack_device__()[1]).current():  # PyTorch insists
        capsule = value.__dlpack__(stream=-1)
    return *_dlpack.read(capsule), capsule


def _from_interface(value: Any) -> tuple[int, Tensor, object]:
    interface = value.__cuda_array_interface__
    dtype, shape = numpy.dtype(interface["typestr"]), tuple(interface["shape"])
    code, steps = _dlpack.code_of(dtype), interface.get("strides")
    if code is None or dtype.itemsize > 16 or interface.get("mask") is not None:
        raise NotShareableError(
            f"arrays of {dtype}, and masked ones, cannot be sent; view as bytes"
        )
    if any(step % dtype.itemsize for step in steps or ()):
        raise NotShareableError("the array's strides are not whole elements; make it contiguous")
    strides = tuple(s // dtype.itemsize for s in steps) if steps else _dlpack.packed_strides(shape)
    return interface["data"][0], Tensor(code, 8 * dtype.itemsize, shape, strides), value


def _device_of(ptr: int) -> Device:
    attributes = driver.CUpointer_attribute
    wanted = [
        attributes.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        attributes.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    ]
    _cuda.call("cuInit", 0)
    kind, ordinal = _cuda.call("cuPointerGetAttributes", len(wanted), wanted, ptr)
    if int(kind) != int(driver.CUmemorytype.CU_MEMORYTYPE_DEVICE):
        raise NotShareableError(_NOT_ON_GPU)
    if _imports.is_imported(ptr):
        raise NotShareableError(
            "the tensor is over received memory, whose lease cannot be passed on; send a copy"
        )
    return _cuda.device(int(ordinal))


def _block(device: Device, ptr: int) -> Block:
    try:
        with device.current():
            base, size = _cuda.call("cuMemGetAddressRange", ptr)
            handle = _cuda.blob(_cuda.call("cuIpcGetMemHandle", base))
    except DriverError as error:
        if error.status in (_cuda.INVALID_VALUE, _cuda.NOT_FOUND, _cuda.NOT_SUPPORTED):
            raise NotShareableError(f"{_NOT_PLAIN} ({error})") from None
        raise
    return Block(device, int(base), size, handle)


def export(value: object, stream: object) -> Export:
    """`stream` is the one that the user named, or None."""
    if hasattr(value, "__dlpack__"):
        ptr, tensor, keep = _from_dlpack(value)
    elif hasattr(value, "__cuda_array_interface__"):
        ptr, tensor, keep = _from_interface(value)
        if stream is None:
            stream = value.__cuda_array_interface__.get("stream")
    else:
        raise TypeError(
            f"a {type(value).__name__} has neither __dlpack__ nor __cuda_array_interface__; "
            "give each tensor as an argument of its own, and bytes as meta="
        )
    if tensor.bits == 0 or tensor.bits % 8:
        raise NotShareableError("the tensor's elements are packed; view it as bytes")
    if len(tensor.shape) > MAX_DIMS:
        raise NotShareableError(f"the tensor has {len(tensor.shape)} dimensions, above {MAX_DIMS}")
    if any(stride < 0 for stride in tensor.strides):
        raise NotShareableError("the tensor has a negative stride; make it contiguous")
    if tensor.span() == 0:
        return Export(None, 0, tensor, None, [])
    device = _device_of(ptr)
    given = stream is not None
    streams = [_streams.resolve(stream, device)] if given else _streams.current(device, value)
    for each in streams:
        each.require_live()
    block = _block(device, ptr)
    if ptr + tensor.span() > block.base + block.size:
        raise NotShareableError("the tensor reaches past the end of its allocation")
    return Export(block, ptr - block.base, tensor, keep, streams)
