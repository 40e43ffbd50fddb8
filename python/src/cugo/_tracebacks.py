"""Keeping an exception from holding memory.

A traceback keeps the variables of every call that it passed through. Were a hold among them, its
lease would last for as long as the user keeps the error.
"""

import functools
import traceback
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def _was_caught_here(error: BaseException) -> bool:
    trace = error.__traceback__
    module = trace.tb_frame.f_globals.get("__name__", "") if trace else ""
    return str(module).startswith(f"{__package__}.")


def clear(error: BaseException | None) -> None:
    """Drop the variables of the calls that have ended. The caller deletes its own.

    An error that the user was handling meanwhile is left as it is.
    """
    while error is not None and _was_caught_here(error):
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def cleared(function: Callable[P, T]) -> Callable[P, T]:
    """Have a function's errors keep neither its arguments nor its variables."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            clear(error)
            raise

    return call


def cleared_async(
    function: Callable[P, Coroutine[Any, Any, T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await function(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            clear(error)
            raise

    return call
