"""The store's own exceptions."""

from .._errors import Error


class NoServerError(Error):
    """Nothing listens on the store's socket."""


class NoServerTimeoutError(NoServerError, TimeoutError):
    """A call's timeout ended while it waited for a server."""


class AsleepError(Error):
    """A buffer was used while its entry was asleep, or was being updated."""


class NotFoundError(Error):
    """There is no such entry on that device."""


class LayoutError(Error):
    """A version's tensors differ from those that are mapped, or from those of a model."""
