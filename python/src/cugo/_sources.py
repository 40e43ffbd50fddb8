"""The rings that this process reads, so that work on a spoilt frame does not go on as good.

What a stream has computed from a frame cannot be followed, so all of its work counts.
"""

from collections.abc import Collection

from ._counters import Page
from ._errors import PeerLostError
from ._ringlink import DROPPED, WRITTEN, End
from ._streams import Stream

WAS_DROPPED = "the writer has dropped this reader, and reuses the slots that it had not finished"


def is_whole(page: Page, frames: int) -> bool:
    """Whether so many frames have been written. Raises if the last never will be, or is spoilt."""
    if 0 < page.words[DROPPED] <= frames:
        raise PeerLostError(WAS_DROPPED)
    return page.complete(WRITTEN, frames)


class Source:
    """A reader's end, with the streams that have used its slots."""

    __slots__ = ("end", "frames", "streams")

    def __init__(self, end: End, streams: list[Stream]) -> None:
        self.end, self.streams = end, streams
        self.frames = 0  # 1 more than the number of the last that was taken


reading: set[Source] = set()
"""Those whose readers are open."""


def require_whole(streams: Collection[Stream]) -> None:
    """Raise if one of the streams has used a frame that is known not to be whole."""
    for source in reading.copy():
        end = source.end
        if (end.ended or end.page.words[DROPPED]) and any(s in source.streams for s in streams):
            try:
                is_whole(end.page, source.frames)
            except PeerLostError as error:
                raise PeerLostError(
                    f"the stream's work rests on a spoilt frame, until that ring's reader is "
                    f"closed: {error}"
                ) from None
