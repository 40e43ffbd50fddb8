"""What connections and rings count."""

import time
from dataclasses import dataclass

from ._steps import Steps, Wait


@dataclass
class Totals:
    """These only grow, and can be read after a close.

    A `Conn` counts messages, among them invitations to rings. A `Ring` counts the frames that it
    publishes, and a `RingReader` those that it takes.
    """

    sent: int = 0
    sent_bytes: int = 0
    received: int = 0
    received_bytes: int = 0
    skipped: int = 0
    """Calls of `try_send` or `try_acquire` that found no room."""
    refused: int = 0
    """Messages, either way, that could not be imported, and those sent that the peer closed
    before it received. For a ring, the readers that never joined."""
    lost: int = 0
    """Messages that a lost peer had not returned, or had not finished writing. For a ring, the
    readers that were lost or dropped."""
    blocked: float = 0
    """The seconds that sends, or `acquire`, have waited for the peer. A wait counts when it ends,
    and `try_send` and `try_acquire` add nothing."""


def blocked_by(wait: Wait, totals: Totals | None) -> Steps[None]:
    """There are no totals for a call that only tries."""
    start = time.monotonic()
    try:
        yield wait
    finally:
        if totals is not None:
            totals.blocked += time.monotonic() - start


@dataclass(frozen=True)
class Stats:
    """What is open on a connection now. Unlike `Totals`, these fall as well as rise."""

    sent_leases: int
    sent_bytes: int
    sent_regions: int
    """Allocations that the peer may have mapped."""
    received_leases: int
    received_bytes: int
    received_regions: int


@dataclass(frozen=True)
class Peer:
    """The process at the other end, as this process's namespaces number it."""

    pid: int
    """0 if the process is not visible here."""
    uid: int
    """-1 if that is not known."""
