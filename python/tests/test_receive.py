import ctypes
import gc
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import cugo
import gopeer
from cugo import Kind, _background, _dlpack
from gopeer import BRIEF, WAIT, buffer, crc, element, eventually, pattern
from simple import call

MIB = 1 << 20


@pytest.mark.parametrize(
    ("kind", "transport", "host"),
    [
        ("pool", Kind.POOL_BUFFER, False),
        ("pinned", Kind.POOL_BUFFER, True),
        ("legacy", Kind.LEGACY, False),
        ("arena", Kind.FD, False),
        ("fd", Kind.FD, False),
        ("host", Kind.FD, True),
        pytest.param("fabric", Kind.FABRIC, False, marks=pytest.mark.simulator),
    ],
)
def test_every_kind_of_memory_is_shared_and_not_copied(go, conn, stream, kind, transport, host):
    size = 3 * MIB
    go.send(buffer(kind, size, seed=5, offset=512), meta=b"hello", keep=True)
    with conn.recv(stream=stream, timeout=WAIT) as message:
        b = message.buffer
        assert message.meta == b"hello"
        assert (b.transport, b.host, b.size, b.device) == (transport, host, size, 0)
        assert (b.dtype, b.shape, b.strides, b.read_only) == ("uint8", (size,), (1,), False)
        assert crc(stream.read(b.ptr, size)) == crc(pattern(5, size))
        stream.fill(b.ptr, size, 9)
    assert go("returned")["crcs"] == [crc(b"\x09" * size)]


def test_the_stream_waits_for_the_sender_and_the_cpu_does_not(go, conn, stream, other):
    go("hold")
    go.send(buffer(seed=2))
    with conn.recv(stream=stream, timeout=WAIT) as message:
        message.buffer.use(other)
        reads = [s.start_read(message.buffer.ptr, 4096) for s in (stream, other)]
        with pytest.raises(TimeoutError):
            message.wait(BRIEF)
        assert (stream.idle(), other.idle()) == (False, False)
        go("open")
        assert [read() for read in reads] == [pattern(2, 4096).tobytes()] * 2
    message.wait(WAIT)


@pytest.mark.parametrize("through", ["recv", "use", "dlpack"])
def test_the_lease_lasts_until_the_streams_have_finished(go, conn, stream, other, through):
    go.send(buffer())
    with conn.recv(stream=other if through == "recv" else stream, timeout=WAIT) as message:
        if through == "use":
            message.buffer.use(other)
        if through == "dlpack":
            message.buffer.__dlpack__(stream=other.handle)
        other.hold()
        read = other.start_read(message.buffer.ptr, 4096)
    time.sleep(BRIEF)
    assert go.stat("lent") == 1
    other.open()
    assert read() == pattern(1, 4096).tobytes()
    go.await_stats(lent=0, used=0)


@pytest.mark.parametrize("kind", ["pinned", "host"])
def test_the_lease_lasts_as_long_as_any_array(go, conn, kind):
    go("hold")
    go.send(buffer(kind, type=element(1, 32), shape=[32, 32]))
    with conn.recv(timeout=WAIT) as message:
        opener = threading.Timer(BRIEF, go, ["open"])
        opener.start()
        row = numpy.from_dlpack(message.buffer)[3]
        numpy.testing.assert_array_equal(row, pattern(1, 4096).reshape(32, 32)[3])
        opener.join()
    time.sleep(BRIEF)
    assert go.stat("lent") == 1
    holder = [row]
    del row
    threading.Thread(target=holder.clear).start()
    go.await_stats(lent=0)


def test_a_deleter_leaves_an_exception_in_flight_alone(go, conn):
    go.send(buffer("pinned"))
    with pytest.raises(ZeroDivisionError):
        [numpy.from_dlpack(conn.recv(timeout=WAIT).buffer), 1 // 0]
    go.await_stats(lent=0)


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_capsule_describes_the_tensor_and_keeps_the_lease(go, conn, stream, version):
    go.send(buffer(type=element(4, 16), shape=[8, 4], strides=[1, 16]), readOnly=True)
    with conn.recv(stream=stream, timeout=WAIT) as message:
        b = message.buffer
        assert (b.dtype, b.shape, b.strides, b.read_only) == ("bfloat16", (8, 4), (1, 16), True)
        assert not hasattr(b, "__cuda_array_interface__")
        with pytest.raises(BufferError, match="never copied"):
            b.__dlpack__(copy=True)
        capsule = b.__dlpack__(stream=stream.handle, max_version=version)
        assert _dlpack.read(capsule) == (
            b.ptr,
            _dlpack.Tensor(4, 16, (8, 4), (1, 16)),
            bool(version),
        )
    inside = _dlpack._open(capsule)[0]
    assert (inside.device_type, inside.device_id) == (2, 0)
    if version:
        assert ctypes.c_uint64.from_address(ctypes.addressof(inside) - 8).value == 1  # read-only
    with pytest.raises(cugo.ClosedError):
        b.__dlpack__()
    time.sleep(BRIEF)
    assert go.stat("lent") == 1
    del capsule
    go.await_stats(lent=0)


def test_a_buffer_whose_array_interface_was_read_keeps_the_lease(go, conn):
    go.send(buffer(type=element(2, 32), shape=[4, 8]))
    with conn.recv(timeout=WAIT) as message:
        b = message.buffer
        assert b.__cuda_array_interface__ == {
            "version": 3,
            "data": (b.ptr, False),
            "typestr": "<f4",
            "shape": (4, 8),
            "strides": (32, 4),
            "stream": 1,
        }
    time.sleep(BRIEF)
    assert go.stat("lent") == 1
    del b
    go.await_stats(lent=0)


def test_a_message_in_a_cycle_is_returned_by_the_collector(go, conn):
    go.send(buffer())
    cycle = [conn.recv(timeout=WAIT)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    go.await_stats(lent=0, used=0)


def test_several_buffers_an_empty_one_and_the_most_meta(go, conn, stream):
    go.send(buffer(seed=1), buffer(size=0), buffer("fd", seed=3), metaSize=MIB)
    with conn.recv(stream=stream, timeout=WAIT) as message:
        first, empty, last = message.buffers
        assert message.meta == bytes(MIB)
        assert (empty.size, empty.transport) == (0, None)
        assert _dlpack.read(empty.__dlpack__(stream=-1))[0] == 0
        assert stream.read(first.ptr, 4096) == pattern(1, 4096).tobytes()
        assert stream.read(last.ptr, 4096) == pattern(3, 4096).tobytes()
        with pytest.raises(ValueError, match="3 buffers"):
            _ = message.buffer


def test_events_and_descriptors_are_passed_on(go, conn):
    go.send(extras=True)
    with conn.recv(timeout=WAIT) as message:
        (event,), (pool,) = message.events, message.descriptors
        assert (event.kind, len(event.handles[0]), pool.kind) == (Kind.EVENT, 64, Kind.POOL)
        name = os.readlink(f"/proc/self/fd/{pool.fds[0]}")
    go.await_stats(lent=0)
    link = f"/proc/self/fd/{pool.fds[0]}"
    assert not os.path.lexists(link) or os.readlink(link) != name


def test_a_region_is_mapped_once_and_dropped_when_recalled(go, conn, stream):
    go.send(buffer("fd"), keep=True)
    go.send(again=True)
    with conn.recv(timeout=WAIT) as first, conn.recv(timeout=WAIT) as second:
        assert first.buffer.ptr == second.buffer.ptr
        assert conn.stats() == cugo.Stats(0, 0, 0, 2, 8192, 1)
    go("close")
    conn.wait_closed(WAIT)
    assert conn.stats() == cugo.Stats(0, 0, 0, 0, 0, 0)


def test_the_counters_are_no_region(go, conn, stream):
    resume = threading.Event()
    _background.soon(resume.wait)  # nothing is dropped in the background meanwhile
    try:
        go("hold")  # so that the message needs counters
        go.send(buffer("fd"))
        with conn.recv(stream=stream, timeout=WAIT):
            assert conn.stats().received_regions == 1
            go("open")
    finally:
        resume.set()


def test_two_connections_share_one_import(go, conn, stream):
    go.send(buffer(seed=4), keep=True)
    first = conn.recv(stream=stream, timeout=WAIT)
    go("close")
    with go.connect() as again:
        go.send(again=True)
        with again.recv(stream=stream, timeout=WAIT) as second:
            assert first.buffer.ptr == second.buffer.ptr
            first.close()
            conn.wait_closed(WAIT)
            assert stream.read(second.buffer.ptr, 4096) == pattern(4, 4096).tobytes()


def test_many_pool_imports_do_not_wait_for_streams(go, conn, stream, other):
    # The driver waits for every stream when it makes a green context's 41st.
    go.send(*[buffer("pinned")] * 45)
    other.hold()
    with conn.recv(stream=stream, timeout=WAIT) as message:
        assert (len(message.buffers), other.idle()) == (45, False)
        other.open()


def test_a_ring_is_turned_down(go, conn):
    go("invite")
    go.send(meta=b"next")
    assert conn.recv(timeout=WAIT).meta == b"next"
    go.await_stats(lent=0)


def test_bad_arguments_lose_no_message(go, conn):
    with pytest.raises(TimeoutError, match="a message"):
        conn.recv(timeout=0.01)
    go.send(buffer(), meta=b"kept")
    with pytest.raises(TypeError, match="not a stream"):
        conn.recv(stream="default")
    with pytest.raises(ValueError, match="per-thread"):
        conn.recv(stream=2)
    with pytest.raises(ValueError, match="timeout"):
        conn.recv(timeout=-1)
    assert conn.recv(timeout=WAIT).meta == b"kept"


@pytest.mark.simulator
def test_the_driver_is_left_as_it_was(go, stream):
    live = ctypes.CDLL("libcuda.so.1").cugo_sim_live
    before = live()
    with go.connect() as conn:
        for kind in ["pool", "pinned", "legacy", "fd", "fabric"] * 10:
            go.send(buffer(kind))
            conn.recv(stream=stream, timeout=WAIT).close()
    conn.wait_closed(WAIT)
    eventually("no object is left", lambda: live() == before)


@pytest.mark.simulator
def test_a_hidden_device_is_named(go, child):
    script = """
import sys, cugo
conn = cugo.adopt(int(sys.argv[1]))
for _ in range(3):
    try:
        conn.recv(timeout=10)
    except cugo.Error as error:
        print(error)
print(conn.recv(timeout=10).meta)
"""
    with go.socket() as sock:
        env = {"CUGO_SIM": '{"Devices": [{}, {}], "Visible": "1"}'}
        process = child(script, sock.fileno(), pass_fds=[sock.fileno()], env=env)
    for kind in ("pool", "fd", "legacy"):
        go.send(buffer(kind), keep=True)
    go.send(meta=b"still open")
    with pytest.raises(gopeer.GoError, match=r"^refused"):
        go("returned")
    out, err = process.communicate(timeout=WAIT)
    assert (out.count("GPU-"), out.count("CUDA_VISIBLE_DEVICES"), err) == (3, 3, "")
    assert out.endswith("b'still open'\n")


@pytest.mark.parametrize("kind", ["arena", "pool", "pinned", "legacy", "fd", "host"])
def test_allocations_work_after_an_import_is_closed(go, stream, kind):
    """A mapping that the driver leaves behind fails whoever gets its addresses next."""
    with go.connect() as conn:
        go.send(buffer(kind))
        with conn.recv(stream=stream, timeout=WAIT) as message:
            assert stream.read(message.buffer.ptr, 4096) == pattern(1, 4096).tobytes()
    conn.wait_closed(WAIT)
    for ptr in [call("cuMemAlloc", size * MIB) for size in (4, 32, 32, 128)]:
        call("cuMemFree", ptr)


def test_pool_buffers_are_freed_while_another_thread_synchronizes(go, conn, stream):
    """Where driver 580 would corrupt its heap, the simulator reports a violation."""

    def exchange():
        go.send(buffer())
        with conn.recv(stream=stream, timeout=WAIT) as message:
            assert stream.read(message.buffer.ptr, 4096) == pattern(1, 4096).tobytes()
        go.await_stats(lent=0, used=0)

    def synchronize():
        while not stop.is_set():
            call("cuCtxSynchronize")

    exchange()  # imports the pool
    stop = threading.Event()
    with ThreadPoolExecutor() as threads:
        running = [threads.submit(synchronize) for _ in range(2)]
        try:
            for _ in range(100):
                exchange()
        finally:
            stop.set()
    assert [thread.exception() for thread in running] == [None, None]
