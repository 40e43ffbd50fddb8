"""Freeing the pointers of an imported pool, while other threads may synchronize.

A synchronize drops a pool's block once it has seen the last free in it complete. If that free's
call has not yet returned, driver 580 goes on to use the dropped block, and corrupts the heap. So
the free is queued where nobody else sees it complete: on a stream of the pool's own, in a green
context, whose frees even torch.cuda.synchronize() leaves pending. No work reaches the GPU.
"""

import functools
import logging
from contextlib import ExitStack
from typing import Any

from . import _cuda
from ._cuda import Device, call, driver
from ._errors import DriverError

_NON_BLOCKING = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
_GREEN_STREAMS_SINCE = 12050

log = logging.getLogger("cugo")


@functools.cache
def _green_context(ordinal: int) -> Any:
    """Made on first use and kept, like the primary context."""
    device = call("cuDeviceGet", ordinal)
    everything = call(
        "cuDeviceGetDevResource", device, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    )
    description = call("cuDevResourceGenerateDesc", [everything], 1)
    flags = int(driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM)
    return call("cuGreenCtxCreate", description, device, flags)


def _new_stream(device: Device) -> Any:
    if call("cuDriverGetVersion") >= _GREEN_STREAMS_SINCE:
        try:
            return call("cuGreenCtxStreamCreate", _green_context(device.ordinal), _NON_BLOCKING, 0)
        except DriverError as error:
            lacking = error.status in (0, _cuda.NOT_SUPPORTED)  # 0: there is no such function
            if not lacking and not device.faulted():
                log.warning(
                    "closing pool buffers is not safe beside a device synchronize: %s", error
                )
    return call("cuStreamCreate", _NON_BLOCKING)


class Freer:
    """One call at a time."""

    def __init__(self, device: Device) -> None:
        self._device = device
        with device.current(), ExitStack() as undo:
            self._stream = _new_stream(device)
            undo.callback(device.call, "cuStreamDestroy", self._stream)
            self._event = call("cuEventCreate", int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            undo.callback(device.call, "cuEventDestroy", self._event)
            self.close = undo.pop_all().close

    def free(self, ptr: int) -> None:
        """The free is complete on return, as it must be before the exporter's."""
        with self._device.current():
            call("cuMemFreeAsync", ptr, self._stream)
            call("cuEventRecord", self._event, self._stream)
            call("cuEventSynchronize", self._event)
