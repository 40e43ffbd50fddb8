"""Freeing the pointers of an imported pool, while other threads may synchronize.

A synchronize drops a pool's block once it has seen the last free in it complete. If that free's
call has not yet returned, driver 580 goes on to use the dropped block, and corrupts the heap. So
the free is queued where nobody else sees it complete, on an unseen stream of the pool's own.
No work reaches the GPU.
"""

from contextlib import ExitStack

from ._cuda import Device, call, driver


class Freer:
    """One call at a time."""

    def __init__(self, device: Device) -> None:
        self._device = device
        with device.current(), ExitStack() as undo:
            self._stream = device.unseen_stream()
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
