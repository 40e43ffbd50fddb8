"""Driver calls, devices and their primary contexts."""

import ctypes
import logging
import operator
import threading
import uuid
from collections import deque
from contextlib import ExitStack
from typing import Any

from cuda.bindings import driver as driver

from ._errors import DriverError, Error, driver_error

INVALID_VALUE = 1
INVALID_CONTEXT = 201
ALREADY_MAPPED = 208
NOT_FOUND = 500
NOT_READY = 600
NOT_SUPPORTED = 801

_NON_BLOCKING = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
_NO_TIMING = int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_SPARE_EVENTS = 64
_GREEN_STREAMS_SINCE = 12050
_LACKING = (0, NOT_SUPPORTED)  # 0 is the status of a function that the driver does not have


def call(name: str, *args: object) -> Any:
    """Call the driver, and return its one result, or a tuple of any other number."""
    try:
        results = getattr(driver, name)(*args)
    except RuntimeError as error:  # no driver, or one that lacks the function
        raise DriverError(f"{name}: {error}") from error
    if results[0]:
        raise driver_error(f"{name}: {results[0].name}", int(results[0]))
    return results[1] if len(results) == 2 else results[1:]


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


class relaxed:
    """Keeps the calls of a block from breaking a graph capture on another thread."""

    __slots__ = ("_before",)

    def __enter__(self) -> None:
        self._before = driver.cuThreadExchangeStreamCaptureMode(_RELAXED)[1] if _devices else None

    def __exit__(self, *_: object) -> None:
        if self._before is not None:
            driver.cuThreadExchangeStreamCaptureMode(self._before)


def uuid_of(ordinal: int) -> bytes:
    """Before cuda-bindings 13, the plain name gives a MIG instance the UUID of its whole GPU."""
    name = "cuDeviceGetUuid_v2" if hasattr(driver, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
    return blob(call(name, call("cuDeviceGet", ordinal)), 16)


class Device:
    """A GPU whose primary context, which array libraries use too, is kept for good.

    As a context manager it makes that context current.
    """

    def __init__(self, ordinal: int) -> None:
        handle = call("cuDeviceGet", ordinal)
        self.ordinal = ordinal
        self.uuid = uuid_of(ordinal)
        self.fault: DriverError | None = None
        self._context = call("cuDevicePrimaryCtxRetain", handle)
        self._address = int(self._context)
        # Making these can wait for every stream, so it is done before one can wait for a peer.
        with self:
            self._probe = call("cuStreamCreate", _NON_BLOCKING)
            self.copy_stream = call("cuStreamCreate", _NON_BLOCKING)
            green = _green_stream(handle)  # cuCtxSynchronize leaves its frees pending
            self.unseen_stream = call("cuStreamCreate", _NON_BLOCKING) if green is None else green
            self._events = deque(call("cuEventCreate", _NO_TIMING) for _ in range(_SPARE_EVENTS))

    def __enter__(self) -> None:
        if status := driver.cuCtxPushCurrent(self._context)[0]:
            raise driver_error(f"cuCtxPushCurrent: {status.name}", int(status))

    def __exit__(self, *_: object) -> None:
        driver.cuCtxPopCurrent()

    def call(self, name: str, *args: object) -> Any:
        if int(driver.cuCtxGetCurrent()[1] or 0) == self._address:  # usual, and quicker than a push
            return call(name, *args)
        with self:
            return call(name, *args)

    def query(self, name: str, handle: object) -> bool:
        """Ask whether a stream or an event is done."""
        if int(driver.cuCtxGetCurrent()[1] or 0) != self._address:
            with self:
                return self.query(name, handle)
        before = driver.cuThreadExchangeStreamCaptureMode(_RELAXED)[1]
        try:
            (status,) = getattr(driver, name)(handle)
        finally:
            driver.cuThreadExchangeStreamCaptureMode(before)
        if status and status != NOT_READY:
            raise driver_error(f"{name}: {status.name}", int(status))
        return not status

    def take_event(self) -> Any:
        """Making or destroying an event excludes the driver's other threads, so some are kept."""
        try:
            return self._events.pop()
        except IndexError:
            return self.call("cuEventCreate", _NO_TIMING)

    def return_event(self, event: object) -> None:
        if len(self._events) < _SPARE_EVENTS:
            self._events.append(event)
        else:
            self.call("cuEventDestroy", event)

    def synchronize(self) -> None:
        with sweeping:
            self.call("cuCtxSynchronize")

    def faulted(self) -> bool:
        """Whether the context is lost. An idle stream reports only errors that are sticky."""
        if self.fault is None:
            try:
                self.query("cuStreamQuery", self._probe)
            except DriverError as error:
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


def chosen_device(ordinal: int | None) -> Device:
    """The device that a user has named, by default the current one."""
    if ordinal is None:
        return current_device()
    call("cuInit", 0)
    if not 0 <= operator.index(ordinal) < (count := call("cuDeviceGetCount")):
        raise ValueError(f"there is no device {ordinal}; this process sees {count}")
    return device(ordinal)


def ordinal_of(text: str) -> int:
    """The device that a user has named by its UUID, as nvidia-smi shows it."""
    try:
        wanted = uuid.UUID(text.lower().removeprefix("gpu-").removeprefix("mig-")).bytes
    except ValueError:
        raise ValueError(f"a device is an ordinal or a GPU's UUID; not {text!r:.100}") from None
    call("cuInit", 0)
    for ordinal in range(call("cuDeviceGetCount")):
        if uuid_of(ordinal) == wanted:
            return ordinal
    raise ValueError(f"there is no device {text} among those that this process sees")


def device_by_uuid(wanted: bytes, *, or_any: bool = False) -> Device:
    for known in opened():
        if known.uuid == wanted:
            return known
    call("cuInit", 0)
    for ordinal in range(call("cuDeviceGetCount")):
        if uuid_of(ordinal) == wanted:
            return device(ordinal)
    if or_any:
        return current_device()
    raise Error(
        f"the memory is on GPU-{uuid.UUID(bytes=wanted)}, which this process does not see; "
        "add it to CUDA_VISIBLE_DEVICES"
    )
