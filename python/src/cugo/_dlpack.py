"""DLPack capsules, and the names of element types."""

import ctypes
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy

from ._errors import NotShareableError
from ._wire import MAX_DIMS, MAX_SIZE, Tensor

CPU, CUDA = 1, 2
ON_HOST = (CPU, 3)  # the second is pinned
VERSION = (1, 1)
_UINT = 1
_READ_ONLY = 1 << 0

_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BYTE_TYPES = {
    6: "bool",
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
    15: "float6_e2m3fn",
    16: "float6_e3m2fn",
    17: "float4_e2m1fn_x2",
}
# On the wire an element is whole bytes. DLPack has these as (bits, lanes).
_NARROW_TYPES = {15: (6, 1), 16: (6, 1), 17: (4, 2)}
_PADDED = 1 << 2  # the flag which says that a value of fewer bits takes a whole byte
_LETTERS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_CARRIERS = {8: "u1", 16: "u2", 32: "u4", 64: "u8", 128: "c16"}


def type_name(tensor: Tensor) -> str:
    if tensor.bits == 8 and tensor.code in _BYTE_TYPES:
        return _BYTE_TYPES[tensor.code]
    return _FAMILIES.get(tensor.code, f"dlpack{tensor.code}_") + str(tensor.bits)


_BY_NAME = {
    type_name(Tensor(code, bits, (), ())): (code, bits)
    for code, widths in {
        0: (8, 16, 32, 64),
        1: (8, 16, 32, 64),
        2: (16, 32, 64),
        4: (16,),
        5: (64, 128),
        **dict.fromkeys(_BYTE_TYPES, (8,)),
    }.items()
    for bits in widths
}


def row_of_bytes(size: int) -> Tensor:
    return Tensor(_UINT, 8, (size,), (1,))


def layout(shape: int | Sequence[int], dtype: Any) -> Tensor:
    """A contiguous tensor. `dtype` is a name, or a type of NumPy, PyTorch or JAX."""
    name = str(dtype).removeprefix("torch.")
    if name not in _BY_NAME:
        name = str(numpy.dtype(dtype))
    if name not in _BY_NAME:
        raise TypeError(f"there is no element type {name}; give one such as float32")
    return shaped(shape, *_BY_NAME[name])


def shaped(shape: int | Sequence[int], code: int, bits: int) -> Tensor:
    dims = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    room = math.prod(max(n, 1) for n in dims) * bits // 8
    if len(dims) > MAX_DIMS or min(dims, default=0) < 0 or room > MAX_SIZE:
        raise ValueError(
            f"a shape has at most {MAX_DIMS} lengths, none negative, and 2^53 bytes; not {dims}"
        )
    return Tensor(code, bits, dims, packed_strides(dims))


def typestr(tensor: Tensor) -> str | None:
    """The type as the array interfaces spell it, if they can."""
    if tensor.code not in _LETTERS:
        return None
    return f"{'|' if tensor.bits == 8 else '<'}{_LETTERS[tensor.code]}{tensor.bits // 8}"


def code_of(dtype: "numpy.dtype[Any]") -> int | None:
    codes = (code for code, letter in _LETTERS.items() if letter == dtype.kind)
    return next(codes, None) if dtype.isnative else None


def packed_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides, step = [], 1
    for n in reversed(shape):
        strides.append(step)
        step *= max(n, 1)
    return tuple(reversed(strides))


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedHeader(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


# Private prototypes: other packages set their own types on ctypes.pythonapi's.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_DLTensor, _VersionedHeader | None]:
    name = _capsule_name(capsule) if type(capsule).__name__ == "PyCapsule" else None
    if name == b"dltensor":
        return _DLTensor.from_address(_capsule_pointer(capsule, name)), None
    if name != b"dltensor_versioned":
        raise TypeError(f"__dlpack__ returned {capsule!r}, which is no unused DLPack capsule")
    address = _capsule_pointer(capsule, name)
    header = _VersionedHeader.from_address(address)
    if header.major != VERSION[0]:
        raise NotShareableError(f"the tensor's capsule is of DLPack {header.major}, and not 1")
    return _DLTensor.from_address(address + ctypes.sizeof(_VersionedHeader)), header


def read(capsule: object) -> tuple[int, Tensor, bool]:
    """The address and layout in a capsule, and whether it is read-only.

    The capsule keeps the memory for as long as it lives.
    """
    t, header = _open(capsule)
    flags, dims = header.flags if header else 0, t.ndim
    shape = tuple(t.shape[:dims])
    strides = tuple(t.strides[:dims]) if t.strides else packed_strides(shape)
    bits = t.bits if t.lanes == 1 else 0
    if (t.bits, t.lanes) == _NARROW_TYPES.get(t.code):
        bits = 8 if flags & _PADDED else t.bits * t.lanes
    return t.data + t.byte_offset, Tensor(t.code, bits, shape, strides), bool(flags & _READ_ONLY)


@dataclass
class _Carrier:
    __array_interface__: dict[str, object]
    owner: object


def bytes_at(ptr: int, size: int) -> "numpy.ndarray[Any, Any]":
    """Host memory, which the caller keeps."""
    return numpy.frombuffer(memoryview((ctypes.c_char * size).from_address(ptr)), "u1")


def write(
    ptr: int,
    tensor: Tensor,
    device: tuple[int, int],
    owner: object,
    *,
    read_only: bool,
    versioned: bool,
) -> object:
    """Make a capsule that keeps `owner` until its consumer lets go.

    A deleter runs on any thread, while an exception is in flight, or after the interpreter has
    ended, and one written in Python survives none of that. So NumPy makes the capsule, over
    memory that it never touches, and only the device and the type are filled in here.
    """
    if tensor.bits not in _CARRIERS:
        raise BufferError(f"elements of {tensor.bits} bits cannot be exported")
    interface: dict[str, object] = {
        "version": 3,
        "data": (ptr or tensor.bits, read_only and versioned),  # NumPy would allocate for null
        "typestr": "<" + _CARRIERS[tensor.bits],
        "shape": tensor.shape,
        "strides": tuple([stride * tensor.bits // 8 for stride in tensor.strides]),
    }
    carrier = numpy.asarray(_Carrier(interface, owner))
    capsule = carrier.__dlpack__(max_version=(1, 0) if versioned else None)
    inside, header = _open(capsule)
    inside.data, inside.byte_offset, inside.code = ptr, 0, tensor.code
    inside.device_type, inside.device_id = device
    if tensor.bits == 8 and tensor.code in _NARROW_TYPES:
        inside.bits, inside.lanes = _NARROW_TYPES[tensor.code]
        if inside.bits * inside.lanes < 8:
            if header is None:
                raise BufferError(f"{type_name(tensor)} needs a consumer of DLPack 1.1")
            header.minor, header.flags = max(header.minor, 1), header.flags | _PADDED
    return capsule
