import mmap
import os
import random
import socket
import struct
import time

import pytest

import cugo
from cugo import _cuda, _system, _wire
from cugo._errors import ProtocolError
from gopeer import BRIEF, WAIT, eventually
from rawpeer import (
    DEFINE,
    DONE,
    DROPPED,
    FAULT,
    FDS,
    GOODBYE,
    GREETING,
    HELLO,
    MESSAGE,
    PAGE,
    RECALL,
    RawPeer,
    legacy,
    message,
    part,
)

ONE = struct.pack("<Q", 1)


@pytest.fixture
def raw():
    peer = RawPeer()
    yield peer
    peer.close()


def assert_lost(raw, text):
    with pytest.raises(cugo.PeerLostError, match=text):
        list(iter(lambda: raw.conn.recv(timeout=WAIT), None))


@pytest.mark.parametrize(
    ("frames", "text"),
    [
        ([GREETING], "does not speak"),
        ([(11, b"")], "type 11"),
        ([(FDS, b"")], "FDS frame"),
        ([(PAGE, b"")], "short of file descriptors"),
        ([(DONE, ONE + b"\0")], "lease 1 is not open"),
        ([(RECALL, ONE)], "no definition 1"),
        ([(DROPPED, ONE)], "not recalled"),
        ([(GOODBYE, b"x")], "left over"),
        ([(MESSAGE, b"short")], "cut short"),
        ([message(lease=0)], "not above"),
        ([message(), message()], "not above"),
        ([message(lane=512)], "lane is 512"),
        ([message(value=1)], "no page"),
        ([message(value=1 << 62)], "above the limit"),
        ([message(meta=bytes((1 << 20) + 1))], "above the limit"),
        ([message(parts=[part()])], "no region 1"),
        ([legacy(), legacy()], "not above"),
        ([legacy(pool=1)], "only a pool buffer"),
        ([legacy(size=(1 << 53) + 1)], "above the limit"),
        ([(DEFINE, bytes(40))], "kind 0"),
        ([legacy(), (RECALL, ONE), message(parts=[part()])], "no region 1"),
        ([legacy(), message(parts=[part(offset=1)])], "outside the region"),
        ([legacy(), message(parts=[part(bits=4)])], "4 bits"),
        ([legacy(), message(parts=[part(bits=32, shape=[5], strides=[1])])], "does not fit"),
        ([legacy(), (GOODBYE, b""), message()], "after GOODBYE"),
    ],
)
def test_a_broken_rule_ends_the_connection(raw, frames, text):
    for frame in (GREETING, *frames):
        raw.write(*frame)
    assert text.encode() in raw.expect(FAULT)
    assert_lost(raw, text)


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (struct.pack("<IHH4sI", 8, HELLO, 0, b"cugo", 2), "version 2, and this cugo speaks 1"),
        (b"GET / HTTP/1.1\r\n\r\n", "does not speak"),
        (struct.pack("<IHH8sIHH", 8, HELLO, 0, GREETING[1], 2**32 - 1, MESSAGE, 0), "limit"),
        (struct.pack("<IHH8s", 8, HELLO, 1, GREETING[1]), "1 file descriptors, and 0 came"),
    ],
)
def test_bad_headers(raw, data, text):
    raw.socket.sendall(data)
    assert_lost(raw, text)


@pytest.mark.parametrize("how", ["unannounced", "left over", "unsealed", "small"])
def test_wrong_fds_are_closed(raw, how):
    raw.write(*GREETING)
    fd = (
        _system.sealed_memfd(8)
        if how == "small"
        else _system._libc.memfd_create(b"cugo-counters", 0)
    )
    if how == "unannounced":
        socket.send_fds(raw.socket, [struct.pack("<IHH", 25, MESSAGE, 0)], [fd])
    elif how == "left over":
        raw.write(*message(), fds=[fd])
    else:
        if how == "unsealed":
            os.ftruncate(fd, 4096)
        raw.write(PAGE, fds=[fd])
    os.close(fd)
    assert_lost(raw, "file descriptors|cannot shrink")


def test_frames_may_arrive_a_byte_at_a_time(raw):
    for kind, body in (GREETING, message(meta=b"slow")):
        for byte in struct.pack("<IHH", len(body), kind, 0) + body:
            raw.socket.send(bytes([byte]))
            time.sleep(0.001)
    assert raw.conn.recv(timeout=WAIT).meta == b"slow"
    assert raw.expect(DONE) == ONE + b"\0"


def test_a_handle_that_does_not_open_costs_one_message(raw):
    for frame in (GREETING, legacy(device=_cuda.device(0).uuid), message(parts=[part()])):
        raw.write(*frame)
    with pytest.raises(cugo.DriverError, match="cannot be imported") as kept:
        raw.conn.recv(timeout=WAIT)
    assert raw.expect(DONE) == ONE + b"\1"
    assert kept.value.status != 0
    raw.write(*message(lease=2, meta=b"next"))
    assert raw.conn.recv(timeout=WAIT).meta == b"next"


def test_counters_are_held_up_until_a_lost_peer_exits(raw, stream, child):
    process = child("import time; time.sleep(60)")
    pidfd, fd = _system._libc.syscall(434, process.pid, 0), _system.sealed_memfd(4096)
    raw.write(*GREETING, fds=[pidfd])
    raw.write(PAGE, fds=[fd])
    raw.write(*message(lane=1, value=7))
    with mmap.mmap(fd, 4096) as page:
        _system.close_all([pidfd, fd])
        received, lease = raw.conn.recv(stream=stream, timeout=WAIT), raw.conn.send()
        assert not stream.idle()
        raw.write(FAULT, b"\0line\nbreak")
        eventually("the stream drains", stream.idle)
        page[8] = 3
        eventually("the counter is raised again", lambda: page[8] == 7)
    with pytest.raises(cugo.PeerLostError, match=r"not whole.*line\\nbreak"):
        received.wait()
    with pytest.raises(TimeoutError):
        lease.wait(BRIEF)
    process.kill()
    with pytest.raises(cugo.PeerLostError):
        lease.wait(WAIT)


def test_a_peer_is_lost_when_it_exits_though_its_socket_is_open(raw, child):
    process = child("import time; time.sleep(60)")
    pidfd = _system._libc.syscall(434, process.pid, 0)
    raw.write(*GREETING, fds=[pidfd])
    os.close(pidfd)
    process.kill()
    assert_lost(raw, "exited")


def test_leases_come_back_from_a_peer_with_no_pidfd(raw):
    raw.write(*GREETING)
    lease = raw.conn.send()
    raw.socket.close()
    with pytest.raises(cugo.PeerLostError):
        lease.wait(WAIT)


def test_damaged_messages_raise_only_protocol_errors():
    rng, refused = random.Random(1), 0
    good = message(parts=[part(bits=32, shape=[2, 2], strides=[2, 1])], meta=bytes(200))[1]
    for _ in range(5000):
        body = bytearray(good[: rng.randrange(1, 2 * len(good))])
        for _ in range(3):
            body[rng.randrange(min(len(body), 100))] = rng.choice([0, 1, 4, 5, 255])
        try:
            _wire.Reader(bytes(body)).envelope()
        except ProtocolError:
            refused += 1
    assert 0 < refused < 5000


def test_a_frame_takes_the_fds_of_several_batches(raw):
    raw.write(*GREETING)
    with open(os.devnull) as file:
        for count in (253, 47):
            socket.send_fds(
                raw.socket, [struct.pack("<IHH", 0, FDS, count)], [file.fileno()] * count
            )
    body = struct.pack("<QHQHHHBB16sQQI300Q", 1, 0, 0, 0, 0, 1, 0, 4, b"", 0, 300, 300, *[1] * 300)
    raw.socket.sendall(struct.pack("<IHH", len(body), MESSAGE, 300) + body)
    with raw.conn.recv(timeout=WAIT) as received:
        (descriptor,) = received.descriptors
        assert (len(set(descriptor.fds)), descriptor.chunks) == (300, (1,) * 300)
        assert not any(map(os.get_inheritable, descriptor.fds))
