"""Exchange GPU memory with Go programs that use cugo, without a copy."""

from ._conn import Conn, Stats
from ._errors import (
    ClosedError,
    DriverError,
    Error,
    NotShareableError,
    PeerLostError,
    RefusedError,
)
from ._message import Buffer, Message
from ._outbound import Lease
from ._sockets import Listener, adopt, connect, listen
from ._wire import Descriptor, Kind

__all__ = [
    "Buffer",
    "ClosedError",
    "Conn",
    "Descriptor",
    "DriverError",
    "Error",
    "Kind",
    "Lease",
    "Listener",
    "Message",
    "NotShareableError",
    "PeerLostError",
    "RefusedError",
    "Stats",
    "adopt",
    "connect",
    "listen",
]
