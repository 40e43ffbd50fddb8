"""Driver calls, devices and their primary contexts."""

import ctypes
import logging
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from cuda.bindings import driver as driver

from ._errors import DriverError, Error

INVALID_VALUE = 1
ALREADY_MAPPED = 208
NOT_FOUND = 500
NOT_READY = 600
NOT_SUPPORTED = 801

_NON_BLOCKING = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
_GREEN_STREAMS_SINCE = 12050
_LACKING = (0, NOT_SUPPORTED)  # 0 is the status of a function that the driver does not have


def call(name: str, *args: object) -> Any:
    """Call the driver, and return nothing, its one result, or a list of them."""
    try:
        status, *values = getattr(driver, name)(*args)
    except RuntimeError as error:  # no driver, or one that lacks the function
        raise DriverError(f"{name}: {error}") from error
    if status != 0:
        raise DriverError(f"{name}: {status.name}", int(status))
    return values[0] if len(values) == 1 else values


def blob(struct: Any, size: int = 64) -> bytes:
    """The bytes of an opaque handle. Its `reserved` attribute varies between releases."""
    return ctypes.string_at(struct.getPtr(), size)


def from_blob(struct_type: Any, data: bytes) -> Any:
    struct = struct_type()
    ctypes.memmove(struct.getPtr(), data, 64)
    return struct


def _green_stream(device: Any) -> Any:
    """A stream in a new green context that has the whole device, or None."""
    if call("cuDriverGetVersion") < _GREEN_STREAMS_SINCE:
        return None
    try:
        kind = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
        everything = call("cuDeviceGetDevResource", device, kind)
        flags = int(driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM)
        description = call("cuDevResourceGenerateDesc", [everything], 1)
        with ExitStack() as undo:
            green = call("cuGreenCtxCreate", description, device, flags)
            undo.callback(call, "cuGreenCtxDestroy", green)
            stream = call("cuGreenCtxStreamCreate", green, _NON_BLOCKING, 0)
            undo.pop_all()
        return stream
    except DriverError as error:
        if error.status not in _LACKING:
            logging.getLogger("cugo").warning(
                "closing pool buffers is not safe beside a device's synchronize: %s", error
            )
        return None


class Device:
    """A GPU whose primary context, which PyTorch and CuPy use too, is kept for good."""

    def __init__(self, ordinal: int) -> None:
        handle = call("cuDeviceGet", ordinal)
        self.ordinal = ordinal
        self.uuid = blob(call("cuDeviceGetUuid", handle), 16)
        self.fault: DriverError | None = None
        self._context = call("cuDevicePrimaryCtxRetain", handle)
        # Making these can wait for every stream, so it is done before one can wait for a peer.
        with self.current():
            self._probe = call("cuStreamCreate", _NON_BLOCKING)
            green = _green_stream(handle)  # cuCtxSynchronize leaves its frees pending
            self.unseen_stream = call("cuStreamCreate", _NON_BLOCKING) if green is None else green

    @contextmanager
    def current(self) -> Iterator[None]:
        call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def call(self, name: str, *args: object) -> Any:
        with self.current():
            return call(name, *args)

    def faulted(self) -> bool:
        """Whether the context is lost. An idle stream reports only errors that are sticky."""
        if self.fault is None:
            try:
                self.call("cuStreamQuery", self._probe)
            except DriverError as error:
                if error.status != NOT_READY:
                    self.fault = error
        return self.fault is not None


sweeping = threading.Lock()
"""Keeps a pool's import apart from a synchronize, at whose end driver 580 corrupts a new pool."""

_lock = threading.Lock()
_devices: dict[int, Device] = {}


def opened() -> list[Device]:
    return list(_devices.copy().values())


def device(ordinal: int) -> Device:
    if ordinal not in _devices:
        with _lock:
            if ordinal not in _devices:
                call("cuInit", 0)
                _devices[ordinal] = Device(ordinal)
    return _devices[ordinal]


def current_device() -> Device:
    """The device of this thread's context, or else the first."""
    call("cuInit", 0)
    return device(int(call("cuCtxGetDevice")) if int(call("cuCtxGetCurrent")) else 0)


def device_by_uuid(wanted: bytes, *, or_any: bool = False) -> Device:
    for known in opened():
        if known.uuid == wanted:
            return known
    call("cuInit", 0)
    for ordinal in range(call("cuDeviceGetCount")):
        if blob(call("cuDeviceGetUuid", call("cuDeviceGet", ordinal)), 16) == wanted:
            return device(ordinal)
    if or_any:
        return current_device()
    raise Error(
        f"the memory is on GPU-{uuid.UUID(bytes=wanted)}, which this process does not see; "
        "add it to CUDA_VISIBLE_DEVICES"
    )
