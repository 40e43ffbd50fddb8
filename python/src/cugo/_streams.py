"""The caller's streams, whichever library they come from."""

import sys
from dataclasses import dataclass, field
from typing import Any

from . import _cuda
from ._cuda import Device, driver
from ._errors import DriverError

LEGACY = 1
_PER_THREAD = 2
_CAPTURE_IMPLICIT = 906


@dataclass(frozen=True)
class Stream:
    device: Device
    handle: int
    owner: object = field(default=None, compare=False)  # CuPy destroys a stream with its object

    def capturing(self) -> bool:
        try:
            return bool(int(self.device.call("cuStreamIsCapturing", self.handle)))
        except DriverError as error:
            if error.status == _CAPTURE_IMPLICIT:
                return True
            raise

    def require_live(self) -> None:
        if self.capturing():
            raise ValueError("the stream is capturing a graph, and a transfer cannot be captured")

    def record(self) -> Any:
        """Return an event, for the caller to destroy, that follows the work queued so far."""
        with self.device.current():
            event = _cuda.call("cuEventCreate", int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            try:
                _cuda.call("cuEventRecord", event, self.handle)
            except DriverError:
                driver.cuEventDestroy(event)
                raise
        return event

    def wait_for(self, other: "Stream") -> None:
        event = other.record()
        try:
            self.device.call("cuStreamWaitEvent", self.handle, event, 0)
        finally:
            other.device.call("cuEventDestroy", event)


def handle_of(stream: Any) -> int:
    if hasattr(stream, "cuda_stream"):  # PyTorch
        handle = stream.cuda_stream
    elif hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        handle = (protocol() if callable(protocol) else protocol)[1]
    elif isinstance(stream, driver.CUstream) or type(stream) is int:
        handle = stream
    elif _library(stream) == "cupy" and hasattr(stream, "ptr"):
        handle = stream.ptr
    else:
        raise TypeError(
            f"a {type(stream).__name__} is not a stream; "
            "give one of PyTorch, CuPy or cuda.core, or a CUstream"
        )
    if int(handle) < 0:
        raise ValueError(f"there is no stream {handle}")
    if int(handle) == _PER_THREAD:
        raise ValueError(
            "the per-thread default stream cannot be followed from cugo's threads; make a stream"
        )
    return int(handle) or LEGACY


def own(stream: object) -> Stream | None:
    """Wrap a stream, unless it is the default one, which every device has."""
    handle = handle_of(stream)
    if handle == LEGACY:
        return None
    _cuda.call("cuCtxPushCurrent", _cuda.call("cuStreamGetCtx", handle))
    try:
        ordinal = int(_cuda.call("cuCtxGetDevice"))
    finally:
        driver.cuCtxPopCurrent()
    return Stream(_cuda.device(ordinal), handle, stream)


def resolve(stream: object, device: Device) -> Stream:
    """Wrap a stream. `device` is the one whose default stream a null handle means."""
    return own(stream) or Stream(device, LEGACY)


def _library(value: object) -> str | None:
    roots = (cls.__module__.partition(".")[0] for cls in type(value).__mro__)
    return next((root for root in roots if root in ("torch", "cupy")), None)


def current(device: Device, of: object = None) -> list[Stream]:
    """The current streams of the libraries in use, or only that of the library behind `of`."""
    only = _library(of)
    found = []
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and only != "cupy" and torch.cuda.is_initialized():
        found.append(torch.cuda.current_stream(device.ordinal))
    if cupy and only != "torch":
        found.append(cupy.cuda.get_current_stream(device.ordinal))
    return [Stream(device, handle_of(s), s) for s in found] or [Stream(device, LEGACY)]
