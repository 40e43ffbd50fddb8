"""Mapping a peer's memory into this process."""

import os
import struct
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from . import _background, _cuda, _system, _virtual
from ._cuda import Device, call, driver
from ._errors import DriverError, Error, driver_error
from ._freer import Freer
from ._wire import Descriptor, Kind

_BLOCK = 32 << 20  # the unit, and the alignment, in which the driver maps a pool
_MOST_BLOCKS = 164  # driver 580 crashes in the import of a buffer that lies in more of them
_KNOWN_LAYOUT = 13000  # the driver whose export data has an offset and a size at byte 24
_SAME_PID = (
    "the driver opens no legacy handle of a process whose pid is this one's ({}), as in two "
    "containers; have it sent from virtual memory: memory.NewArena in Go, and cugo.shareable() "
    "or copy=True in Python"
)


@dataclass(eq=False)
class Mapping:
    """A region's bytes in this process."""

    device: Device
    ptr: int
    size: int
    host: bool
    undo: Callable[[], object]
    legacy: bool = False

    def close_later(self, then: Callable[[], object]) -> None:
        def close() -> None:
            try:
                self.close()
            finally:
                then()

        (_background.blocking if self.legacy else _background.soon)(close)

    def close(self) -> None:
        _mappings.discard(self)
        with self.device:
            self.undo()


@dataclass
class _Pool:
    handle: Any
    freer: Freer
    imports: int = 0  # each needs its own destroy, and none may come while a pointer is open
    users: int = 0
    names: set[bytes] = field(default_factory=set)
    granted: set[int] = field(default_factory=set)  # the devices that were let into a host pool
    blocks: set[int] = field(default_factory=set)  # the addresses of those that a host pool mapped

    def destroy(self) -> None:
        """Driver 580 leaves a host pool's blocks mapped, and the next allocation there then fails.

        A cuMemSetAccess that fails so does clear the addresses, so one is made for each block.
        """
        with ExitStack() as each:  # one that fails does not keep the others from running
            each.callback(self.freer.close)
            for _ in range(self.imports):
                each.callback(call, "cuMemPoolDestroy", self.handle)
        with ExitStack() as undo:
            held = []
            for block in self.blocks:
                held.append(int(call("cuMemAddressReserve", _BLOCK, 0, block, 0)))
                undo.callback(call, "cuMemAddressFree", held[-1], _BLOCK)
            for ordinal in self.granted if held else ():
                _clear(ordinal, held)


# The driver gives all imports of a pool one handle, and all imports of a pointer one address
# that the first free unmaps. These tables count them for the whole process.
_lock = threading.Lock()
_pools: dict[int, _Pool] = {}
_pointers: dict[int, int] = {}
_mappings: set[Mapping] = set()
_legacy = threading.Lock()  # an open that overlaps another open, or a close, can fail


def overlaps(ptr: int, size: int) -> bool:
    return any(m.ptr < ptr + size and ptr < m.ptr + m.size for m in _mappings.copy())


def any_on_host() -> bool:
    return any(mapping.host for mapping in _mappings.copy())


def _clear(ordinal: int, blocks: list[int]) -> None:
    properties = driver.CUmemAllocationProp()
    properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type, properties.location.id = _virtual.ON_DEVICE, ordinal
    with ExitStack() as undo:
        chunk = call("cuMemCreate", _BLOCK, properties, 0)
        undo.callback(call, "cuMemRelease", chunk)
        for block in blocks:
            call("cuMemMap", block, _BLOCK, 0, chunk, 0)
            undo.callback(call, "cuMemUnmap", block, _BLOCK)
            _virtual.grant(
                "cuMemSetAccess", block, _BLOCK, [_virtual.access(_virtual.ON_DEVICE, ordinal)], 1
            )


def require_fds(fds: Iterable[int]) -> None:
    if any(fd < 0 for fd in fds):
        raise Error("its file descriptors were dropped on arrival; raise the limit (ulimit -n)")


def _bytes_from(ptr: int) -> int:
    base, size = call("cuMemGetAddressRange", ptr)
    return int(base) + int(size) - ptr


def _require_fit(descriptor: Descriptor, have: int) -> None:
    if descriptor.offset + descriptor.size > have:
        raise Error(
            f"it claims {descriptor.size} bytes at offset {descriptor.offset} "
            f"of an allocation that has {have}"
        )


def _require_importable(descriptor: Descriptor) -> None:
    """Go by the driver's own data where possible, since the peer may state a smaller size."""
    spans = descriptor.offset + descriptor.size
    if int(call("cuDriverGetVersion")) == _KNOWN_LAYOUT:
        offset, size = struct.unpack_from("<QQ", descriptor.handles[0], 24)
        spans = offset % _BLOCK + size
    if spans > _MOST_BLOCKS * _BLOCK:
        raise Error(
            f"it spans {spans} bytes of a pool, and the driver crashes in the import of more than "
            f"{_MOST_BLOCKS * _BLOCK >> 20} MiB; have it sent from virtual memory"
        )


class ImportedPool:
    """One counted use of a peer's pool."""

    def __init__(self, descriptor: Descriptor) -> None:
        require_fds(descriptor.fds)
        self.device = _cuda.device_by_uuid(descriptor.device, or_any=descriptor.host)
        self.host = descriptor.host
        with _cuda.sweeping, _lock, self.device:
            known = (pool for pool in _pools.values() if descriptor.pool in pool.names)
            self._pool = next(known, None) or self._import(descriptor)
            self._pool.users += 1
        try:
            if self.host:
                access = _virtual.access(_virtual.ON_DEVICE, self.device.ordinal)
                with _lock, self.device:
                    _virtual.grant("cuMemPoolSetAccess", self._pool.handle, [access], 1)
                    self._pool.granted.add(self.device.ordinal)
        except DriverError:
            self.close()
            raise

    def _import(self, descriptor: Descriptor) -> _Pool:
        by_fd = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        # The driver keeps a duplicate that survives an exec, and with it all of the pool's memory.
        with _system.dups_close_on_exec(descriptor.fds[0]):
            handle = call("cuMemPoolImportFromShareableHandle", descriptor.fds[0], by_fd, 0)
        if int(handle) not in _pools:
            with ExitStack() as undo:
                undo.callback(call, "cuMemPoolDestroy", handle)
                _pools[int(handle)] = _Pool(handle, Freer(self.device))
                undo.pop_all()
        pool = _pools[int(handle)]
        pool.imports += 1
        if any(descriptor.pool):
            pool.names.add(descriptor.pool)
        return pool

    def open(self, descriptor: Descriptor, undo: ExitStack) -> int:
        _require_importable(descriptor)
        data = _cuda.from_blob(driver.CUmemPoolPtrExportData, descriptor.handles[0])
        with _lock:
            ptr = int(call("cuMemPoolImportPointer", self._pool.handle, data))
            _pointers[ptr] = _pointers.get(ptr, 0) + 1
        undo.callback(self._free, ptr)
        have = _bytes_from(ptr)
        if self.host:
            with _lock:
                self._pool.blocks.update(range(ptr & -_BLOCK, ptr + have, _BLOCK))
        _require_fit(descriptor, have)
        on_host = int(driver.CUmemorytype.CU_MEMORYTYPE_HOST)
        memory_type = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        if self.host and int(call("cuPointerGetAttribute", memory_type, ptr)) != on_host:
            raise Error("its pool is said to be in host memory, and is not")
        return ptr

    def _free(self, ptr: int) -> None:
        with _lock:
            _pointers[ptr] -= 1
            if _pointers[ptr] == 0:
                del _pointers[ptr]
                self._pool.freer.free(ptr)

    def close(self) -> None:
        with _lock, self.device:
            self._pool.users -= 1
            if self._pool.users == 0:
                del _pools[int(self._pool.handle)]
                self._pool.destroy()


def _close_legacy(ptr: int) -> None:
    with _legacy:
        call("cuIpcCloseMemHandle", ptr)


def _open_legacy(descriptor: Descriptor, undo: ExitStack) -> int:
    handle = _cuda.from_blob(driver.CUipcMemHandle, descriptor.handles[0])
    flags = int(driver.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
    try:
        with _legacy:
            ptr = int(call("cuIpcOpenMemHandle", handle, flags))
    except DriverError as error:
        if error.status != _cuda.INVALID_CONTEXT:
            raise
        raise driver_error(f"{error}; {_SAME_PID.format(os.getpid())}", error.status) from None
    undo.callback(_close_legacy, ptr)
    _require_fit(descriptor, _bytes_from(ptr))
    return ptr


def open_region(descriptor: Descriptor, pool: ImportedPool | None, read_only: bool) -> Mapping:
    """Map a region. `pool` is that of a pool buffer."""
    require_fds(descriptor.fds)
    virtual = descriptor.kind in (Kind.FD, Kind.FABRIC)
    device = pool.device if pool else _cuda.device_by_uuid(descriptor.device, or_any=virtual)
    with device, ExitStack() as undo:
        if pool:
            base, host = pool.open(descriptor, undo), pool.host
        elif virtual:
            try:
                base, host = _virtual.open_chunks(descriptor, device, read_only, undo)
            except DriverError:
                if descriptor.kind == Kind.FD and any(descriptor.device):
                    _cuda.device_by_uuid(descriptor.device)  # names a device that is hidden
                raise
        else:
            base, host = _open_legacy(descriptor, undo), False
        ptr = base + descriptor.offset
        legacy = descriptor.kind == Kind.LEGACY
        mapping = Mapping(device, ptr, descriptor.size, host, undo.pop_all().close, legacy)
    _mappings.add(mapping)
    return mapping
