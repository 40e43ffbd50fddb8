import signal
import threading
import time
import weakref

import pytest

import cugo
from gopeer import BRIEF, WAIT, GoError, buffer, crc, eventually, pattern, start
from simple import Array, block, call


def test_messages_are_delivered_before_a_clean_close(go, conn):
    go.send(buffer(), meta=b"a")
    go.send(meta=b"b")
    go("close")
    assert [message.meta for message in conn] == [b"a", b"b"]
    with pytest.raises(cugo.ClosedError, match="peer closed"):
        conn.send()
    go("shutdown")
    conn.wait_closed(WAIT)


def test_transfers_outlive_close(go, conn, stream):
    go.send(buffer(seed=3))
    go.send(buffer(), keep=True)
    message = conn.recv(stream=stream, timeout=WAIT)
    stream.fill(block(0), 16, 4)
    lease = conn.send(Array(block(0), (16,)), stream=stream)
    go("recv")
    conn.close()
    conn.close()
    with pytest.raises(GoError, match=r"^refused"):
        go("returned")
    with pytest.raises(cugo.ClosedError):
        conn.recv()
    with pytest.raises(TimeoutError):
        conn.wait_closed(BRIEF)
    assert stream.read(message.buffer.ptr, 4096) == pattern(3, 4096).tobytes()
    assert go("read")["crcs"] == [crc(b"\4" * 16)]
    message.close()
    go("release"), go("shutdown")
    lease.wait(WAIT)
    conn.wait_closed(WAIT)


def test_close_wakes_a_receiver(conn):
    threading.Timer(BRIEF, conn.close).start()
    with pytest.raises(cugo.ClosedError):
        conn.recv(timeout=WAIT)


def test_a_collected_conn_closes(go):
    go.connect()
    with pytest.raises(GoError, match=r"^closed"):
        go("recv")


def test_a_stalled_peer_keeps_its_lease_and_a_killed_one_frees_all(go, conn, stream):
    array = Array(block(0), (16,))
    alive, lease = weakref.ref(array), conn.send(array, stream=stream)
    del array
    go("recv")
    go.send(buffer("fd", seed=8))
    go("sync"), go("hold")
    go.send(buffer())
    go.send(buffer())
    whole, torn = (conn.recv(stream=stream, timeout=WAIT) for _ in range(2))
    go.process.send_signal(signal.SIGSTOP)
    with pytest.raises(TimeoutError):
        lease.wait(BRIEF)
    assert alive()
    assert not stream.idle()

    # This thread is stuck in the driver, behind the wait, when the peer dies.
    spare = call("cuMemAlloc", 4096)
    killer = threading.Timer(BRIEF, go.kill)
    killer.start()
    call("cuMemFree", spare)
    call("cuStreamSynchronize", stream.handle)
    killer.join()

    with pytest.raises(cugo.PeerLostError, match="not whole"), torn:
        pass
    for operation in (torn.wait, lease.wait, conn.recv, conn.send):
        with pytest.raises(cugo.PeerLostError):
            operation(timeout=WAIT)
    with whole:
        assert stream.read(whole.buffer.ptr, 4096) == pattern(8, 4096).tobytes()
    eventually("the tensor is let go", lambda: not alive())
    conn.wait_closed(WAIT)


def test_a_whole_message_is_delivered_after_the_peer_is_killed(go, conn, stream):
    go.send(buffer("fd", seed=6))
    go("sync")
    eventually("it arrives", lambda: conn.stats().received_leases)
    lease = conn.send()
    go.kill()
    with pytest.raises(cugo.PeerLostError):
        lease.wait(WAIT)
    with conn.recv(stream=stream, timeout=WAIT) as message:
        assert stream.read(message.buffer.ptr, 4096) == pattern(6, 4096).tobytes()
    with pytest.raises(cugo.PeerLostError):
        list(conn)


def test_a_kernel_fault_in_the_peer(go, conn, stream):
    try:
        go("hold"), go("fault")
        go.send(buffer())
        message = conn.recv(stream=stream, timeout=WAIT)
        go("open")
        with pytest.raises(cugo.PeerLostError, match=r"gave up.*LAUNCH_FAILED"):
            message.wait(WAIT)
        eventually("the stream drains", stream.idle)
        message.close()
    finally:
        go.kill()


def test_a_kernel_fault_here_is_told_to_the_peer(go, child):
    process = start(
        child,
        go,
        """
import time
stream = simple.Stream()
fault = simple.prepare_fault(stream)
stream.hold()
fault()
conn.send(simple.Array(simple.block(0), (16,)), stream=stream)
conn.recv(timeout=10)
stream.open()
try:
    conn.recv(timeout=10)
except cugo.DriverError as error:
    print(error, flush=True)
time.sleep(30)
""",
    )
    go("recv")
    go.send(meta=b"now")
    with pytest.raises(GoError, match=r"^lost.*kernel fault"):
        go("read")
    assert "kernel fault" in process.stdout.readline()
    process.kill()


def test_killing_python_returns_what_it_had(go, child):
    process = start(
        child,
        go,
        """
stream, array = simple.Stream(), simple.Array(simple.block(0), (16,))
message = conn.recv(stream=stream, timeout=10)
stream.hold()
conn.send(array, stream=stream)
conn.recv()
""",
    )
    go.send(buffer())
    go("recv")
    process.kill()
    with pytest.raises(GoError, match=r"^lost"):
        go("read")
    go("release")
    go.await_stats(lent=0, used=0)


def test_exit_waits_for_the_peer_and_survives_live_arrays(go, child):
    process = start(
        child,
        go,
        """
kept = numpy.from_dlpack(conn.recv(timeout=10).buffer)
cycle = [conn.recv(timeout=10).buffer.__dlpack__()]
cycle.append(cycle)
if os.fork() == 0:
    try:
        conn.send()
    except cugo.Error as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
stream = simple.Stream()
stream.fill(simple.block(0), 16, 6)
conn.send(simple.Array(simple.block(0), (16,)), stream=stream)
""",
    )
    go.send(buffer("pinned"))
    go.send(buffer())
    go("recv")
    time.sleep(BRIEF)
    assert process.poll() is None
    assert go("read")["crcs"] == [crc(b"\6" * 16)]
    go("release")
    out, err = process.communicate(timeout=WAIT)
    assert (process.returncode, "spawn the child" in out) == (0, True), err
    assert "Traceback" not in err
    assert "Exception ignored" not in err
    go.await_stats(lent=0, used=0)


def test_exit_with_nothing_open_is_a_clean_close(go, child):
    process = start(child, go, "conn.recv(timeout=10).close()")
    go.send(buffer())
    assert process.communicate(timeout=WAIT) == ("", "")
    with pytest.raises(GoError, match=r"^closed"):
        go("recv")
    go("shutdown")


HOLDER = """
import atexit, sys, threading, time
atexit.register(lambda: print(view.download()[0], flush=True))
import cugo, numpy
conn = cugo.adopt(int(sys.argv[1]))
with conn.recv(timeout=10) as message:
    view = message.buffer.view(1, "uint32")
"""
LAST_READER = """
class Last:
    def __del__(self, array=numpy.from_dlpack(view)):
        array.tobytes()
last = Last()
"""


@pytest.mark.parametrize("kind", ["pool", "arena", "legacy"])
def test_exit_returns_a_lease_after_the_last_exit_handler(go, child, kind):
    with go.socket() as sock:
        process = child(HOLDER, sock.fileno(), pass_fds=[sock.fileno()])
    go.send(buffer(kind, seed=5), keep=True)
    assert process.communicate(timeout=WAIT) == (f"{pattern(5, 4)[0]}\n", "")
    assert process.returncode == 0
    go("returned"), go("shutdown")


@pytest.mark.parametrize(
    ("kind", "end", "status"),
    [
        ("pool", "1 / 0", 1),
        ("pool", "threading.Thread(target=time.sleep, args=(99,), daemon=True).start()", 0),
        ("pinned", LAST_READER, 0),
    ],
    ids=["an exception", "a thread", "host memory"],
)
def test_exit_keeps_a_lease_that_may_still_be_in_use(go, child, kind, end, status):
    with go.socket() as sock:
        process = child(HOLDER + end, sock.fileno(), pass_fds=[sock.fileno()])
    go.send(buffer(kind), keep=True)
    process.communicate(timeout=WAIT)
    assert process.returncode == status
    with pytest.raises(GoError, match=r"^lost"):
        go("returned")


def test_abort_frees_a_stream_from_a_peer_that_has_hung(go, conn, stream):
    go("hold")
    go.send(buffer())
    message = conn.recv(stream=stream, timeout=WAIT)
    conn.abort()
    eventually("the stream drains", stream.idle)
    go("open"), go("sync")
    with pytest.raises(cugo.PeerLostError, match="aborted"):
        message.wait()
    message.close()
    go("shutdown")
