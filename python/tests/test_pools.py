"""What the driver does to the importer of a pool."""

import os
import struct
from contextlib import ExitStack

import pytest

import cugo
from cugo import _cuda
from cugo._cuda import driver
from gopeer import WAIT, buffer
from rawpeer import DEFINE, DONE, GREETING, RawPeer, message, part
from simple import call

MIB = 1 << 20


def export_from_a_new_pool(size, undo):
    """Return the fd of a pool, and the export data of a buffer in it."""
    by_fd = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    props = driver.CUmemPoolProps()
    props.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    props.handleTypes = by_fd
    props.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    pool = call("cuMemPoolCreate", props)
    undo.callback(call, "cuMemPoolDestroy", pool)
    fd = int(call("cuMemPoolExportToShareableHandle", pool, by_fd, 0))
    undo.callback(os.close, fd)
    ptr = call("cuMemAllocFromPoolAsync", size, pool, 0)
    undo.callback(call, "cuStreamSynchronize", 0)
    undo.callback(call, "cuMemFreeAsync", ptr, 0)
    return fd, _cuda.blob(call("cuMemPoolExportPointer", ptr))


@pytest.mark.parametrize("stated", [5250 * MIB, 16])
def test_a_buffer_that_would_crash_the_driver_is_refused(stream, stated):
    if stated == 16 and call("cuDriverGetVersion") != 13000:
        pytest.skip("needs the export data of driver 13000")
    uuid = _cuda.blob(call("cuDeviceGetUuid", 0), 16)
    with ExitStack() as undo:
        fd, data = export_from_a_new_pool(5250 * MIB, undo)
        raw = RawPeer()
        undo.callback(raw.close)
        raw.write(*GREETING)
        raw.write(DEFINE, struct.pack("<QQBB16s16sBi", 1, 0, 0, 1, uuid, b"", 0, -1), [fd])
        raw.write(DEFINE, struct.pack("<QQBB16s16s64sQQ", 2, 1, 0, 2, b"", b"", data, 0, stated))
        raw.write(*message(parts=[part(region=2)]))
        with pytest.raises(cugo.Error, match=r"5248 MiB.*virtual memory"):
            raw.conn.recv(stream=stream, timeout=WAIT)
        assert raw.expect(DONE) == struct.pack("<QB", 1, 1)


def inheritable_fds():
    found = set()
    for name in os.listdir("/proc/self/fd"):
        if os.path.exists(f"/proc/self/fd/{name}") and os.get_inheritable(int(name)):
            found.add(name)
    return found


def test_no_file_of_an_import_survives_an_exec(go, conn, stream):
    before = inheritable_fds()
    go.send(buffer())
    with conn.recv(stream=stream, timeout=WAIT):
        assert inheritable_fds() <= before
