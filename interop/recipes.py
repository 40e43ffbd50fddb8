"""The recipes of docs/interop.md, which exchange memory with cugo without its Python package.

A descriptor is a dict here: what `json.loads` makes of cugo's JSON.
"""

import base64
from typing import Any


def import_into_cuda_core(device: Any, stream: Any, fd: int, buffer: Any, event: Any) -> Any:
    from cuda.core import Buffer, DeviceMemoryResource, Event
    from cuda.core._event import IPCEventDescriptor
    from cuda.core._memory._ipc import IPCBufferDescriptor

    pool = DeviceMemoryResource.from_allocation_handle(device, fd)
    size = buffer["offset"] + buffer["size"]  # cuda.core opens an allocation from its start
    descriptor = IPCBufferDescriptor._init(base64.b64decode(buffer["handle"]), size)
    memory = Buffer.from_ipc_descriptor(pool, descriptor, stream=stream)
    filled = Event.from_ipc_descriptor(
        IPCEventDescriptor._init(base64.b64decode(event["handle"]), False)
    )
    stream.wait(filled)
    return pool, memory, filled


def export_from_cuda_core(pool: Any, memory: Any, event: Any) -> tuple[int, bytes, int, bytes]:
    fd = int(pool.allocation_handle)
    data, size = memory.ipc_descriptor.__reduce__()[1]
    event_handle = event.ipc_descriptor.__reduce__()[1][0]
    return fd, data, size, event_handle


def open_in_pytorch(legacy: Any, dtype: Any, device: int) -> Any:
    import torch
    from torch.multiprocessing.reductions import rebuild_cuda_tensor

    return rebuild_cuda_tensor(
        tensor_cls=torch.Tensor,
        tensor_size=(legacy["size"] // dtype.itemsize,),
        tensor_stride=(1,),
        tensor_offset=0,
        storage_cls=torch.storage.TypedStorage,
        dtype=dtype,
        storage_device=device,
        storage_handle=base64.b64decode(legacy["handle"]),
        storage_size_bytes=legacy["size"],
        storage_offset_bytes=legacy["offset"],
        requires_grad=False,
        ref_counter_handle=b"/cugo-none",  # PyTorch counts references in a file; cugo has none
        ref_counter_offset=0,
        event_handle=b"",
        event_sync_required=False,
    )


def open_in_cupy(legacy: Any, dtype: str) -> tuple[int, Any]:
    import cupy

    base = cupy.cuda.runtime.ipcOpenMemHandle(base64.b64decode(legacy["handle"]))
    memory = cupy.cuda.UnownedMemory(base, legacy["offset"] + legacy["size"], owner=None)
    count = legacy["size"] // cupy.dtype(dtype).itemsize
    return base, cupy.ndarray((count,), dtype, cupy.cuda.MemoryPointer(memory, legacy["offset"]))


def triton_register_body(legacy: Any, device: int) -> dict[str, Any]:
    return {
        "raw_handle": {"b64": legacy["handle"]},
        "device_id": device,
        "byte_size": legacy["offset"] + legacy["size"],
    }
