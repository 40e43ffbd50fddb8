"""Having PyTorch and CuPy allocate memory that can be sent by fd.

Each keeps its own pool on top of cugo's allocator. The pools last as long as the process: PyTorch
aborts if one is destroyed while another thread is inside one, and would call back into an
interpreter that has ended.
"""

import contextlib
import ctypes
import functools
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from . import _allocator, _background, _cuda
from ._allocator import Claim
from ._errors import Error, NotShareableError, OutOfMemoryError

_CUDART_OUT_OF_MEMORY = 2
_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
_Free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)

_claims: dict[int, Claim] = {}
_lock = threading.Lock()
_torch_pools: defaultdict[int, list[Any]] = defaultdict(list)  # those that no thread is inside
_cupy_pools: list[Any] = []


def _forever(value: Any) -> Any:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def _allocate(size: int, ordinal: int) -> int:
    ptr, _claims[ptr] = _allocator.allocate(_cuda.device(ordinal), size)
    return ptr


def _free(ptr: int, ordinal: int) -> None:
    """Both libraries count on cudaFree's wait for the device."""
    _cuda.device(ordinal).synchronize()
    del _claims[ptr]


def _torch_allocate(size: int, ordinal: int, _stream: int) -> int | None:
    try:
        return _allocate(size, ordinal)
    except Error as error:  # PyTorch raises its OutOfMemoryError
        if not isinstance(error, OutOfMemoryError):
            _background.log.error("shareable memory cannot be allocated: %s", error)
        return None


def _torch_free(ptr: int, _size: int, ordinal: int, _stream: int) -> None:
    _free(ptr, ordinal)


@functools.cache
def _unlock_callbacks(torch: Any) -> None:
    """Have PyTorch let go of its allocator's lock while it asks for memory.

    The callback needs the GIL, and a thread that has the GIL may be waiting for that lock.
    """
    settings = torch.cuda.memory._snapshot()["allocator_settings"]["PYTORCH_CUDA_ALLOC_CONF"]
    change = getattr(torch._C, "_accelerator_setAllocatorSettings", None)  # the newer name
    wanted = filter(None, [settings, "release_lock_on_cudamalloc:True"])  # the rest would be reset
    (change or torch.cuda.memory._set_allocator_settings)(",".join(wanted))


def _enter_torch(torch: Any, ordinal: int, undo: contextlib.ExitStack) -> None:
    if torch.cuda.get_allocator_backend() != "native":
        raise NotShareableError(
            "PyTorch has no memory pools with this allocator; take backend:cudaMallocAsync out of "
            "PYTORCH_CUDA_ALLOC_CONF and PYTORCH_ALLOC_CONF"
        )
    with _lock:
        pool = _torch_pools[ordinal].pop() if _torch_pools[ordinal] else None
    if pool is None:
        _unlock_callbacks(torch)
        callbacks = _forever((_Allocate(_torch_allocate), _Free(_torch_free)))
        addresses = (ctypes.cast(callback, ctypes.c_void_p).value for callback in callbacks)
        with torch.cuda.device(ordinal):
            allocator = _forever(torch._C._cuda_customAllocator(*addresses))
            pool = _forever(torch.cuda.MemPool(allocator))
    undo.callback(_torch_pools[ordinal].append, pool)
    undo.enter_context(torch.cuda.use_mem_pool(pool, ordinal))


def _enter_cupy(cupy: Any, undo: contextlib.ExitStack) -> None:
    def allocate(size: int, ordinal: int) -> int:
        try:
            return _allocate(size, ordinal)
        except OutOfMemoryError:
            # The pool then frees what it has cached, and tries again.
            raise cupy.cuda.runtime.CUDARuntimeError(_CUDART_OUT_OF_MEMORY) from None

    with _lock:
        if not _cupy_pools:
            allocator = cupy.cuda.PythonFunctionAllocator(allocate, _free)
            _cupy_pools.append(_forever(cupy.cuda.MemoryPool(allocator.malloc)))
    undo.enter_context(cupy.cuda.using_allocator(_cupy_pools[0].malloc))


class _Routes(threading.local):
    """What a thread has entered. Tasks of one thread leave their blocks in any order."""

    def __init__(self) -> None:
        self.depth: Counter[object] = Counter()
        self.undo: dict[object, contextlib.ExitStack] = {}


_routes = _Routes()


@contextlib.contextmanager
def _routed(key: object, enter: Any, *arguments: object) -> Iterator[None]:
    depth, undos = _routes.depth, _routes.undo
    if not depth[key]:
        with contextlib.ExitStack() as undo:
            enter(*arguments, undo)
            undos[key] = undo.pop_all()
    depth[key] += 1
    try:
        yield
    finally:
        depth[key] -= 1
        if not depth[key]:
            undos.pop(key).close()


@contextlib.contextmanager
def shareable(device: int | None = None) -> Iterator[None]:
    """Within this block, this thread's new PyTorch and CuPy arrays can be sent to any peer.

    It applies to those of the two that have been imported; for PyTorch, on one device, by default
    its current one. Arrays outlive the block, and their memory is reused by later blocks.
    """
    _background.start()
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    with contextlib.ExitStack() as entered:
        if torch:
            torch.cuda.init()
            ordinal = torch.cuda.current_device() if device is None else device
            _cuda.chosen_device(ordinal)  # opening it would wait inside PyTorch's allocator
            entered.enter_context(_routed(ordinal, _enter_torch, torch, ordinal))
        if cupy:
            entered.enter_context(_routed("cupy", _enter_cupy, cupy))
        yield
