"""Named tensors that stay on the GPU while the processes that use them come and go."""

from ._client import Client, connect
from ._entry import Entry
from ._errors import AsleepError, LayoutError, NoServerError, NotFoundError
from ._protocol import Info
from ._transformers import load_model

__all__ = [
    "AsleepError",
    "Client",
    "Entry",
    "Info",
    "LayoutError",
    "NoServerError",
    "NotFoundError",
    "connect",
    "load_model",
]
