"""What a version holds, and where."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import _dlpack, _system
from .._errors import Error
from .._wire import MAX_DIMS, Tensor

MAX_MANIFEST = 128 << 20
MAX_TENSORS = 1 << 20
ALIGNMENT = 256

# Each type of safetensors, with its bits and its name in this package.
_TYPES = {
    "BOOL": (8, "bool"),
    "F4": (4, "float4_e2m1fn_x2"),
    "F6_E2M3": (6, None),
    "F6_E3M2": (6, None),
    "F8_E5M2": (8, "float8_e5m2"),
    "F8_E4M3": (8, "float8_e4m3fn"),
    "F8_E8M0": (8, "float8_e8m0fnu"),
    "F8_E4M3FNUZ": (8, "float8_e4m3fnuz"),
    "F8_E5M2FNUZ": (8, "float8_e5m2fnuz"),
    "BF16": (16, "bfloat16"),
    "C64": (64, "complex64"),
    **{f"F{bits}": (bits, f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": (bits, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (bits, f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_BY_OWN_NAME = {own: name for name, (_, own) in _TYPES.items()}


class Placed(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    offset: int = 0
    tied_to: str = ""

    @property
    def size(self) -> int:
        return math.prod(self.shape) * _TYPES[self.dtype][0] // 8

    def layout(self) -> Tensor:
        """Packed values that no array library can take are a row of bytes."""
        bits, own = _TYPES[self.dtype]
        if bits >= 8:
            return _dlpack.layout(self.shape, own)
        if own and self.shape and self.shape[-1] % 2 == 0:
            return _dlpack.layout((*self.shape[:-1], self.shape[-1] // 2), own)
        return _dlpack.row_of_bytes(self.size)


def unplaced(name: str, tensor: Tensor) -> Placed:
    own = _dlpack.type_name(tensor)
    if own not in _BY_OWN_NAME:
        raise TypeError(f"tensor {name!r} is {own}, which the store lacks; view it as bytes")
    if len(tensor.shape) > MAX_DIMS:
        raise ValueError(f"tensor {name!r} has {len(tensor.shape)} dimensions, above {MAX_DIMS}")
    dtype, shape = _BY_OWN_NAME[own], tensor.shape
    if dtype == "F4":  # a shape counts values there, and pairs here
        shape = (*shape[:-1], 2 * math.prod(shape[-1:]))
    return Placed(dtype, shape)


class Manifest(NamedTuple):
    tensors: dict[str, Placed]  # in the order of their names
    metadata: dict[str, str] | None

    def encode(self) -> bytes:
        tensors = [
            {"name": name, "dtype": t.dtype, "shape": t.shape, "offset": t.offset}
            | ({"tied_to": t.tied_to} if t.tied_to else {})
            for name, t in self.tensors.items()
        ]
        fields = {"metadata": self.metadata, "tensors": tensors}
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()

    def seal(self) -> int:
        """Put it in a file that nobody can change. The fd is the caller's."""
        if len(data := self.encode()) > MAX_MANIFEST:
            raise ValueError(f"names and metadata take {len(data)} bytes, above {MAX_MANIFEST}")
        return _system.sealed_file(b"cugo-manifest", data)


def pack(
    tensors: Mapping[str, tuple[Placed, object]], metadata: Mapping[str, str] | None
) -> tuple[Manifest, int]:
    """Place tensors as Go does, and give the room that they take. Those with one key are tied."""
    if len(tensors) > MAX_TENSORS:
        raise ValueError(f"{len(tensors)} tensors are above an entry's limit of {MAX_TENSORS}")
    for text in (*tensors, *(metadata or {}), *(metadata or {}).values()):
        if not isinstance(text, str):
            raise TypeError(f"names and metadata are text, and {text!r:.200} is not")
    placed: dict[str, Placed] = {}
    firsts: dict[object, str] = {}
    room = 0
    for name in sorted(tensors):
        t, key = tensors[name]
        if name and (first := firsts.setdefault(key, name)) != name:  # a tie needs a name
            placed[name] = t._replace(offset=placed[first].offset, tied_to=first)
        else:
            placed[name] = t._replace(offset=room)
            room += -(-t.size // ALIGNMENT) * ALIGNMENT
    return Manifest(placed, None if metadata is None else dict(metadata)), room


def _checked(t: Any, room: int, earlier: dict[str, Placed]) -> Placed:
    name, shape, tied_to = t["name"], t["shape"], t.get("tied_to", "")
    if type(name) is not str or (earlier and name <= next(reversed(earlier))):
        raise ValueError(f"tensor {name!r:.200} is out of order")
    placed = Placed(t["dtype"], () if shape is None else tuple(shape), t["offset"], tied_to)
    numbers = (*placed.shape, placed.offset)
    if not all(type(n) is int and n >= 0 for n in numbers) or len(placed.shape) > MAX_DIMS:
        raise ValueError(f"tensor {name!r:.200} has a bad shape or offset")
    if math.prod(placed.shape) * _TYPES[placed.dtype][0] % 8:
        raise ValueError(f"the elements of tensor {name!r:.200} do not fill whole bytes")
    if placed.offset % ALIGNMENT or placed.offset + placed.size > room:
        raise ValueError(f"tensor {name!r:.200} is not aligned, or lies outside the memory")
    if tied_to != "":
        first = earlier.get(tied_to)
        if not first or first.tied_to or (first.offset, first.size) != (placed.offset, placed.size):
            raise ValueError(f"tensor {name!r:.200} is not tied to the first that has its bytes")
    return placed


def parse(data: bytes, room: int) -> Manifest:
    try:
        fields = json.loads(data.decode())
        listed, metadata = fields["tensors"] or (), fields["metadata"]
        if len(listed) > MAX_TENSORS:
            raise ValueError("it has too many tensors")
        if metadata is not None and not all(type(text) is str for text in metadata.values()):
            raise ValueError("its metadata is not an object of strings")
        tensors: dict[str, Placed] = {}
        for t in listed:
            tensors[t["name"]] = _checked(t, room, tensors)
        return Manifest(tensors, metadata)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise Error(f"the entry's manifest is not valid: {error!r:.500}") from None


def read(fd: int, room: int) -> Manifest:
    if (size := os.fstat(fd).st_size) > MAX_MANIFEST:
        raise Error(f"the entry's manifest has more than {MAX_MANIFEST} bytes")
    return parse(os.pread(fd, size, 0), room)


def differences(old: Manifest, new: Manifest) -> str:
    """How the tensors of `new` differ from those of `old`. It is empty if they lie alike."""
    found, moved, most = [], [], 5
    for name, t in old.tensors.items():
        if (u := new.tensors.get(name)) is None:
            found.append(f"{name!r} is gone")
        elif t[:2] != u[:2]:
            found.append(f"{name!r} is {u.dtype}{list(u.shape)} and was {t.dtype}{list(t.shape)}")
        elif t.tied_to != u.tied_to:
            found.append(f"{name!r} is tied otherwise")
        elif t.offset != u.offset:
            moved.append(f"{name!r} has moved")
    found += [f"{name!r} is new" for name in new.tensors if name not in old.tensors]
    found = found or moved  # otherwise those only follow from the rest
    return ", ".join(found[:most]) + (f", and {len(found) - most} more" if found[most:] else "")
