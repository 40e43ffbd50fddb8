"""Reading an array that is to be sent, through DLPack or the CUDA array interface."""

import sys
from typing import Any, NamedTuple

import numpy

from . import _cuda, _dlpack, _streams
from ._buffer import Buffer
from ._cuda import Device, driver
from ._errors import Error, NotShareableError
from ._streams import Stream
from ._wire import MAX_DIMS, MAX_SIZE, Tensor

NOT_ON_GPU = "the tensor is not in a GPU's own memory; move it there first, as with .cuda()"
_MANAGED = 13  # DLPack's device type
_PLACE = [
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
]
_ON_DEVICE = int(driver.CUmemorytype.CU_MEMORYTYPE_DEVICE)


class Array(NamedTuple):
    device: Device | None  # an empty array needs none
    ptr: int
    size: int  # the bytes that the tensor spans
    tensor: Tensor
    read_only: bool
    keep: object  # the memory stays the array's while this lives
    streams: list[Stream]  # whose work fills it


def _streams_for(value: object, device: Device, stream: object) -> list[Stream]:
    given = stream is not None
    streams = [_streams.resolve(stream, device)] if given else _streams.current(device, value)
    for each in streams:
        each.require_live()
    return streams


def capsule_of(value: Any, stream: int | None) -> object:
    try:
        return value.__dlpack__(stream=stream, max_version=_dlpack.VERSION, copy=False)
    except TypeError:  # it predates DLPack 1.0
        return value.__dlpack__(stream=stream)


def _from_dlpack(value: Any, stream: object) -> Array:
    try:
        kind, ordinal = value.__dlpack_device__()
    except Exception as error:
        raise NotShareableError(f"the tensor is not on one GPU: {error}") from error
    if kind not in (_dlpack.CUDA, _MANAGED):
        raise NotShareableError(NOT_ON_GPU)
    device, library = _cuda.device(ordinal), _streams.library(value)
    streams = _streams_for(value, device, stream)
    consumer = streams[0].handle
    if library == "torch":
        if value.requires_grad:
            value = value.detach()
        if value.is_neg():  # PyTorch would export it without the sign
            raise NotShareableError(
                "the tensor is a lazily negated view; call .resolve_neg() first"
            )
        if stream is None and type(value) is sys.modules["torch"].Tensor:
            consumer = -1  # PyTorch takes long to find that the stream is its current one
    try:
        with device:  # PyTorch insists
            capsule = capsule_of(value, consumer)
    except Error:
        raise
    except Exception as error:
        raise NotShareableError(f"its library does not export the tensor: {error}") from error
    ptr, tensor, read_only = _dlpack.read(capsule)
    # JAX's arrays are immutable, and its capsules have no flag to say so.
    read_only = read_only or library == "jax"
    return Array(device, ptr, tensor.span(), tensor, read_only, capsule, streams)


def _device_of(ptr: int) -> Device:
    _cuda.call("cuInit", 0)
    kind, ordinal = _cuda.call("cuPointerGetAttributes", len(_PLACE), _PLACE, ptr)
    if int(kind) != _ON_DEVICE:
        raise NotShareableError(NOT_ON_GPU)
    return _cuda.device(int(ordinal))


def _from_interface(value: object, interface: Any, stream: object) -> Array:
    try:
        dtype, shape = numpy.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
        (ptr, read_only), steps = interface["data"], interface.get("strides")
        if min(shape, default=0) < 0 or (steps and len(steps) != len(shape)) or ptr < 0:
            raise ValueError(f"address {ptr}, shape {shape} and strides {steps}")
    except (KeyError, TypeError, ValueError) as error:
        raise TypeError(f"the array's __cuda_array_interface__ is malformed: {error!r}") from None
    code = _dlpack.code_of(dtype)
    if code is None or dtype.itemsize > 16 or interface.get("mask") is not None:
        raise NotShareableError(
            f"arrays of {dtype}, and masked ones, cannot be sent; view as bytes"
        )
    if any(step % dtype.itemsize for step in steps or ()):
        raise NotShareableError("the array's strides are not whole elements; make it contiguous")
    strides = tuple(s // dtype.itemsize for s in steps) if steps else _dlpack.packed_strides(shape)
    tensor = Tensor(code, 8 * dtype.itemsize, shape, strides)
    if 0 in shape:
        return Array(None, 0, 0, tensor, False, None, [])
    device, own = _device_of(ptr), interface.get("stream")
    if own == _streams.PER_THREAD:  # only this thread can name it, so another stream follows it
        streams = _streams_for(value, device, stream)
        streams[0].wait_for(Stream(device, own))
    else:
        streams = [] if own is None else _streams_for(value, device, own)
        if own is None or stream is not None:
            streams = _streams_for(value, device, stream) + streams
    return Array(device, ptr, tensor.span(), tensor, bool(read_only), value, streams)


def _from_buffer(value: Buffer, stream: object) -> Array:
    hold, device = value._held(), value._device
    if value.host:
        raise NotShareableError(NOT_ON_GPU)
    hold.require_data()
    hold.complete()  # raises if it is known never to be whole
    used = [] if stream is not None else list(hold.streams)
    for each in used:
        each.require_live()
    streams = used or _streams_for(value, device, stream)
    hold.use(streams[0])
    tensor = value._tensor
    return Array(device, value._ptr, tensor.span(), tensor, value.read_only, hold, streams)


def read(value: object, stream: object) -> Array:
    """`stream` is the one that the user named, or None."""
    if isinstance(value, Buffer):
        array = _from_buffer(value, stream)
    elif hasattr(value, "__dlpack__"):
        array = _from_dlpack(value, stream)
    elif (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
        array = _from_interface(value, interface, stream)
    else:
        raise TypeError(
            f"a {type(value).__name__} has neither __dlpack__ nor __cuda_array_interface__; "
            "give each tensor as an argument of its own, and bytes as meta="
        )
    tensor = array.tensor
    if tensor.bits == 0 or tensor.bits % 8:
        raise NotShareableError("the tensor's elements are packed; view it as bytes")
    if len(tensor.shape) > MAX_DIMS:
        raise NotShareableError(f"the tensor has {len(tensor.shape)} dimensions, above {MAX_DIMS}")
    if tensor.shape and min(tensor.strides) < 0:
        raise NotShareableError("the tensor has a negative stride; make it contiguous")
    if tensor.shape and max(*tensor.shape, *tensor.strides) > MAX_SIZE:
        raise NotShareableError("the tensor has a length or a stride above 2^53")
    return Array(None, 0, 0, tensor, False, None, []) if 0 in tensor.shape else array
