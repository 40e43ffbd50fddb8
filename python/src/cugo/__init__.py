"""Exchange GPU memory with Go programs that use cugo, without a copy."""

from . import store
from ._allocator import empty
from ._buffer import Buffer
from ._conn import Conn
from ._descriptors import (
    Event,
    descriptor_from_bytes,
    descriptor_from_json,
    import_buffer,
    import_event,
)
from ._errors import (
    ClosedError,
    DriverError,
    Error,
    NotShareableError,
    OutOfMemoryError,
    PeerLostError,
    RefusedError,
)
from ._message import Message
from ._outbound import Lease
from ._reservation import Reservation
from ._ring import Ring
from ._ringreader import Frame, RingReader
from ._shareable import shareable
from ._sockets import Listener, adopt, connect, connect_async, listen
from ._totals import Peer, Stats, Totals
from ._wire import Descriptor, Kind

__all__ = [
    "Buffer",
    "ClosedError",
    "Conn",
    "Descriptor",
    "DriverError",
    "Error",
    "Event",
    "Frame",
    "Kind",
    "Lease",
    "Listener",
    "Message",
    "NotShareableError",
    "OutOfMemoryError",
    "Peer",
    "PeerLostError",
    "RefusedError",
    "Reservation",
    "Ring",
    "RingReader",
    "Stats",
    "Totals",
    "adopt",
    "connect",
    "connect_async",
    "descriptor_from_bytes",
    "descriptor_from_json",
    "empty",
    "import_buffer",
    "import_event",
    "listen",
    "shareable",
    "store",
]
