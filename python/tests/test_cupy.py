import time

import pytest

import cugo
from gopeer import BRIEF, WAIT, buffer, crc, element, pattern


@pytest.mark.parametrize("function", ["from_dlpack", "asarray"])
@pytest.mark.parametrize("kind", ["pool", "legacy", "fd"])
def test_a_received_array_is_the_senders_memory(cupy, go, conn, kind, function):
    go.send(buffer(kind, offset=256, type=element(1, 32), shape=[16, 64]), keep=True)
    with conn.recv(timeout=WAIT) as message:
        array = getattr(cupy, function)(message.buffer)
        assert array.data.ptr == message.buffer.ptr
    assert (array.dtype, array.shape) == ("uint32", (16, 64))
    assert crc(array.get()) == crc(pattern(1, 4096))
    time.sleep(BRIEF)
    assert go.stat("lent") == 1
    array.data.memset_async(1, 4096)
    del array
    assert go("returned")["crcs"] == [crc(b"\1" * 4096)]


def test_a_stream_waits_and_may_be_dropped_before_the_array(cupy, go, conn, other):
    go("hold")
    go.send(buffer())
    with conn.recv(stream=other, timeout=WAIT) as message, cupy.cuda.Stream(non_blocking=True) as s:
        array = cupy.from_dlpack(message.buffer)
        assert not s.done
        go("open")
        assert crc(array.get()) == crc(pattern(1, 4096))
    del s
    del array
    go.await_stats(lent=0, used=0)


def test_an_array_is_sent(cupy, go, conn):
    with cupy.cuda.Stream(non_blocking=True):
        conn.send(cupy.asarray(pattern(3, 4096)).reshape(32, 32)[1:])
    wanted = {"dtype": "uint32", "shape": [31, 32], "strides": [32, 1], "size": 3968}
    assert go("recv")["tensors"] == [wanted]
    assert go("read")["crcs"] == [crc(pattern(3, 4096)[32:])]


def test_managed_memory_is_refused(cupy, conn):
    array = cupy.ndarray((16,), "u1", cupy.cuda.malloc_managed(16))
    with pytest.raises(cugo.NotShareableError):
        conn.send(array)
