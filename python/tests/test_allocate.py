"""Memory of this process's own: allocating, copying and sending it."""

import ctypes
import os
import resource
import time
from contextlib import ExitStack

import numpy
import pytest

import cugo
import simple
from cugo import _allocator, _cuda, _virtual
from gopeer import BRIEF, WAIT, buffer, crc, eventually, pattern
from simple import CHUNK, Array, call

MIB = 1 << 20


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (700, 1024)])
def test_an_array_goes_up_comes_down_and_reaches_go(go, conn, shape):
    data = numpy.random.default_rng(1).random(shape, "f4")
    with cugo.empty(shape, numpy.float32) as b:
        assert (b.shape, b.dtype, b.size, b.transport) == (shape, "float32", data.nbytes, None)
        b.upload(data)
        numpy.testing.assert_array_equal(b.download(), data, strict=True)
        conn.send(b)
    with pytest.raises(cugo.ClosedError):
        b.download()
    assert tuple(go("recv")["tensors"][0]["shape"] or ()) == shape
    assert go("read")["crcs"] == [crc(data)]


def test_a_buffer_is_sent_after_the_work_on_its_stream(go, conn, stream):
    b = cugo.empty(4096, stream=stream)
    stream.hold()
    stream.fill(b.ptr, 4096, 7)
    conn.send(b)
    go("recv")
    with pytest.raises(TimeoutError):
        b.download(stream=stream, timeout=BRIEF)
    stream.open()
    assert go("read")["crcs"] == [crc(b"\7" * 4096)]


def test_memory_is_reused_only_after_its_stream_and_its_lease(go, conn, stream):
    def fresh():
        time.sleep(BRIEF / 3)
        kept.append(cugo.empty(MIB, stream=stream))
        return kept[-1].ptr

    kept, first = [], cugo.empty(MIB, stream=stream)
    ptr, lease = first.ptr, conn.send(first)
    first.close()
    go("recv")
    assert fresh() != ptr
    stream.hold()
    go("release")
    lease.wait(WAIT)
    assert fresh() != ptr
    stream.open()
    assert fresh() == ptr
    conn.send(kept[-1])
    assert conn.stats().sent_regions == 1  # the peer has it mapped already


def test_small_buffers_share_a_chunk_and_the_cache_is_bounded():
    small = [cugo.empty(1000) for _ in range(100)]
    assert (len({b.ptr for b in small}), len({b.ptr // CHUNK for b in small}) <= 2) == (100, True)
    assert all(b.ptr % 512 == 0 for b in small)
    for b in [cugo.empty(100 * MIB) for _ in range(4)]:
        b.close()
    eventually("two are left", lambda: [c.size for c in _allocator._cached] == [100 * MIB] * 2)


def test_views_and_strides(go, conn):
    words = pattern(1, 4096)
    go.send(buffer("fd", type=1 << 8 | 32, shape=[3, 4], strides=[1, 8]), buffer("pinned"))
    with conn.recv(timeout=WAIT) as message:
        strided, on_host = message.buffers
        numpy.testing.assert_array_equal(strided.download(), words[:32].reshape(4, 8).T[:3])
        with pytest.raises(ValueError, match="not contiguous"):
            strided.upload(numpy.zeros((3, 4), "u4"))
        views = [b.view((2, 2), "uint32", offset=16) for b in (strided, on_host)]
    for view in views:
        numpy.testing.assert_array_equal(view.download(), words[4:8].reshape(2, 2))
    assert go.stat("lent") == 1
    del view, views
    go.await_stats(lent=0)


@pytest.mark.parametrize(
    ("act", "error", "text"),
    [
        (lambda: cugo.empty(-1), ValueError, "negative"),
        (lambda: cugo.empty((1 << 30, 1 << 30)), ValueError, r"2\^53"),
        (lambda: cugo.empty([1] * 33), ValueError, "32 lengths"),
        (lambda: cugo.empty(1.5), TypeError, "integer"),
        (lambda: cugo.empty(1, "float33"), TypeError, "float33"),
        (lambda: cugo.empty(1, ">f4"), TypeError, "no element type"),
        (lambda: cugo.empty(1, device=99), ValueError, "no device 99"),
        (lambda: cugo.empty(1 << 42), cugo.OutOfMemoryError, "MEMORY.*4398046511104 bytes"),
        (lambda: cugo.empty(8).view(3, "int32"), ValueError, "do not lie"),
        (lambda: cugo.empty(8).view(1, "int32", 2), ValueError, "aligned"),
        (lambda: cugo.empty(2, "int32").upload([1.0, 2.0]), ValueError, "does not match"),
        (lambda: cugo.empty(2, "bfloat16").download(), TypeError, "NumPy has no"),
    ],
)
def test_bad_arguments_are_named(act, error, text):
    with pytest.raises(error, match=text):
        act()


def map_chunks(undo, base, count, by=_virtual.BY_FD):
    """Memory as PyTorch's expandable segments have it."""
    properties = _virtual._properties(_cuda.device(0), False)
    properties.requestedHandleTypes = by
    for at in range(base, base + count * CHUNK, CHUNK):
        chunk = call("cuMemCreate", CHUNK, properties, 0)
        call("cuMemMap", at, CHUNK, 0, chunk, 0)
        undo.callback(call, "cuMemUnmap", at, CHUNK)
        call("cuMemRelease", chunk)
    call("cuMemSetAccess", base, count * CHUNK, [_virtual.access(_virtual.ON_DEVICE, 0)], 1)


@pytest.fixture
def base():
    address = int(call("cuMemAddressReserve", 400 * CHUNK, 0, 0, 0))
    yield address
    call("cuMemAddressFree", address, 400 * CHUNK)


@pytest.mark.parametrize(
    "by", [_virtual.BY_FD, pytest.param(_virtual.BY_FABRIC, marks=pytest.mark.simulator)]
)
def test_an_array_over_chunks_that_are_replaced(go, conn, stream, base, by):
    start, size = base + CHUNK + 512, 2 * CHUNK
    for byte in (1, 2):
        with ExitStack() as undo:
            map_chunks(undo, base, 4, by)
            stream.fill(start, size, byte)
            lease = conn.send(Array(start, (size,)), stream=stream)
            go("recv")
            assert go("read")["crcs"] == [crc(bytes([byte]) * size)]
            go("release")
            lease.wait(WAIT)


def test_more_chunks_than_one_packet_has_fds_or_the_process_may_open(go, conn, stream, base):
    array, before = Array(base, (300,), strides=(CHUNK,)), len(os.listdir("/proc/self/fd"))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as undo:
        map_chunks(undo, base, 300)
        resource.setrlimit(resource.RLIMIT_NOFILE, (before + 100, limits[1]))
        try:
            with pytest.raises(OSError, match="ulimit -n"):
                conn.send(array, stream=stream)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert len(os.listdir("/proc/self/fd")) < before + 10
        conn.send(array, stream=stream)
        assert go("recv")["tensors"][0]["size"] == 299 * CHUNK + 1


def test_memory_with_no_handle_is_named_and_copied_on_request(go, conn, stream, base):
    managed = int(call("cuMemAllocManaged", 4096, 1))
    pooled = int(call("cuMemAllocAsync", 4096, stream.handle))
    go.send(buffer("fd"))
    with ExitStack() as undo, conn.recv(stream=stream, timeout=WAIT) as message:
        undo.callback(call, "cuMemFree", managed)
        undo.callback(call, "cuMemFreeAsync", pooled, stream.handle)
        map_chunks(undo, base, 1, _cuda.driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_NONE)
        causes = {managed: "managed", pooled: "cudaMallocAsync", base: "no handle to share it by"}
        for ptr, cause in {**causes, message.buffer.ptr: "received memory"}.items():
            with pytest.raises(cugo.NotShareableError, match=f"{cause}.*copy=True"):
                conn.send(Array(ptr, (4096,)), stream=stream)
            stream.fill(ptr, 4096, 3)
            conn.send(Array(ptr, (4096,)), stream=stream, copy=True)
            stream.fill(ptr, 4096, 4)
            go("recv")
            assert go("read")["crcs"] == [crc(b"\3" * 4096)]
            go("release")
        call("cuStreamSynchronize", stream.handle)


@pytest.mark.simulator
def test_nothing_is_left_in_the_driver(stream):
    live = ctypes.CDLL("libcuda.so.1").cugo_sim_live
    _allocator.trim()
    before = live()
    with cugo.shareable():  # with no array library it does nothing
        for size in (1, MIB, 5 * MIB):
            cugo.empty(size, stream=stream).close()
    assert live() > before
    eventually("no object is left", lambda: _allocator.trim() or live() == before)
    assert simple.take_violations() == ""


def test_only_a_lack_of_memory_is_an_out_of_memory_error():
    with pytest.raises(cugo.DriverError) as full:
        call("cuMemAlloc", 1 << 42)
    assert (full.type, full.value.status) == (cugo.OutOfMemoryError, 2)
    with pytest.raises(cugo.DriverError) as invalid:
        call("cuMemAlloc", 0)
    assert invalid.type is cugo.DriverError


def test_a_view_has_its_buffers_type_and_numpy_is_told_to_download():
    with cugo.empty(4, "float32") as b:
        assert (b.view((2, 2)).dtype, b.view((2, 2)).size) == ("float32", 16)
        for convert in (numpy.asarray, numpy.array, b.upload):
            with pytest.raises(TypeError, match=r"download\(\)"):
                convert(b)
