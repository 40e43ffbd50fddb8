"""The package's exceptions."""

_OUT_OF_MEMORY = 2


class Error(Exception):
    """The base of cugo's exceptions."""


class ClosedError(Error):
    """The object was closed, or the peer ended the connection cleanly."""


class PeerLostError(Error):
    """The peer died, faulted, broke the protocol, or left with transfers open."""


class RefusedError(Error):
    """The peer turned down a connection or a message."""


class NotShareableError(Error):
    """The memory cannot be sent. The text says what to allocate instead."""


class DriverError(Error):
    """A call to the CUDA driver failed. `status` is its CUresult."""

    def __init__(self, text: str, status: int = 0) -> None:
        super().__init__(text)
        self.status = status


class OutOfMemoryError(DriverError):
    """The driver has no room for an allocation, an import or a mapping."""


def driver_error(text: str, status: int) -> DriverError:
    return (OutOfMemoryError if status == _OUT_OF_MEMORY else DriverError)(text, status)


class ProtocolError(Error):
    """The peer broke a rule of the wire format. Users see it as PeerLostError."""
