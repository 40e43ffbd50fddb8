"""Linux calls that some builds of Python leave out of `os` and `fcntl`."""

import ctypes
import fcntl
import os
from collections.abc import Iterable

_libc = ctypes.CDLL(None, use_errno=True)

# These numbers are the same on amd64 and arm64.
_SYS_PIDFD_OPEN = 434
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_GET_SEALS = 1033, 1034
_SEAL_SEAL, _SEAL_SHRINK, _SEAL_GROW = 1, 2, 4


def close_all(fds: Iterable[int]) -> None:
    """Close fds. A negative one stands for one that never arrived."""
    for fd in fds:
        if fd >= 0:
            os.close(fd)


def own_pidfd() -> list[int]:
    """This process's pidfd, or nothing where the kernel gives none."""
    fd: int = _libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, os.getpid(), 0)))
    return [fd] if fd >= 0 else []


def sealed_memfd(size: int) -> int:
    fd: int = _libc.memfd_create(b"cugo-counters", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if fd < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"make a counter page: {os.strerror(number)}")
    try:
        os.ftruncate(fd, size)
        fcntl.fcntl(fd, _F_ADD_SEALS, _SEAL_SEAL | _SEAL_SHRINK | _SEAL_GROW)
    except OSError:
        os.close(fd)
        raise
    return fd


def cannot_shrink(fd: int) -> bool:
    try:
        return fd >= 0 and bool(fcntl.fcntl(fd, _F_GET_SEALS) & _SEAL_SHRINK)
    except OSError:
        return False
