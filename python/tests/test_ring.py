"""Rings, beyond what the scenarios cover."""

import asyncio
import contextlib
import os
import socket
import struct
import threading
import types

import numpy
import pytest

import cugo
import simple
from cugo import _counters, _system
from gopeer import BRIEF, WAIT, GoError, buffer, crc, eventually, pattern, start
from rawpeer import DEFINE, DONE, GREETING, MESSAGE, RawPeer, part


def pair():
    return [cugo.adopt(s, rings=True) for s in socket.socketpair()]


@contextlib.contextmanager
def joined(writing, reading, **options):
    """A ring of two slots of 16 bytes, its reader, and the connection at each end."""
    left, right = pair()
    with left, right, cugo.Ring(2, 16, stream=writing) as ring:
        ring.add_reader(left)
        with right.join_ring(stream=reading, timeout=WAIT, **options) as reader:
            yield ring, reader, left, right


def publish(ring, stream, byte, size=None):
    stream.fill(ring.acquire(WAIT).ptr, 16, byte)
    ring.publish(size)


def test_invitations_are_kept_only_on_request(conn):
    with pytest.raises(ValueError, match="rings=True"):
        conn.join_ring()


@pytest.mark.parametrize("shadow", ["shared", "not offered", "not mapped"])
def test_every_reader_gets_every_frame_from_its_first(stream, other, monkeypatch, shadow):
    def no_shadow(*arguments, **options):
        raise cugo.DriverError("no virtual host memory")

    if shadow == "not offered":
        monkeypatch.setattr(_counters.Page, "_make_shadow", lambda *_: -1)
    if shadow == "not mapped":
        virtual = types.SimpleNamespace(**vars(_counters._virtual) | {"open_chunks": no_shadow})
        monkeypatch.setattr(_counters, "_virtual", virtual)

    def read(conn, got):
        with conn, conn.join_ring(stream=other, timeout=WAIT) as reader:
            for frame in reader:
                with frame:
                    (byte,) = set(frame.buffer.download(stream=other))
                    got.append((frame.number, byte, frame.size, frame.meta))

    results, threads, conns = [[], []], [], []
    with cugo.Ring(3, 1000, stream=stream) as ring:
        for n in range(200):
            if n in (0, 50):
                ours, theirs = pair()
                ring.add_reader(ours)
                conns.append(ours)
                threads.append(threading.Thread(target=read, args=(theirs, results[n // 50])))
                threads[-1].start()
            stream.fill(ring.acquire(WAIT).ptr, 1000, n)
            ring.publish(n + 1, meta=bytes(n))
    for thread in threads:
        thread.join()
    wanted = [(n, n, n + 1, bytes(n)) for n in range(200)]
    assert results == [wanted, wanted[50:]]


def test_another_stream_waits_for_the_frame_and_the_release_for_it(go, stream, other):
    with go.connect(rings=True) as conn:
        go("invite"), go("hold"), go("publish", seed=1), go("publish")
        with conn.join_ring(stream=stream, timeout=WAIT) as reader:
            with reader.next(timeout=WAIT) as frame:
                with pytest.raises(ValueError, match="must be released"):
                    reader.next()
                frame.buffer.use(other)
                assert not other.idle()
                other.hold()
                read = other.start_read(frame.buffer.ptr, 1024)
            go("open"), go("publish", seed=3)
            with pytest.raises(GoError, match=r"^timeout"):
                go("sync", seconds=BRIEF)
            other.open()
            assert read() == pattern(1, 1024).tobytes()


def test_slots_in_host_memory_are_whole_when_they_are_taken(go):
    with go.connect(rings=True) as conn:
        go("invite", buffers=[buffer("host")]), go("hold"), go("publish", seed=2)
        with conn.join_ring(timeout=WAIT) as reader:
            with pytest.raises(TimeoutError):
                reader.next(timeout=BRIEF)
            go("open")
            assert crc(reader.next(timeout=WAIT).buffer.download()) == crc(pattern(2, 1024))


def test_close_and_collection_wake_the_other_end():
    left, right = pair()
    with left, right:
        ring = cugo.Ring(1, 8)
        ring.add_reader(left)
        reader = right.join_ring(timeout=WAIT)
        threading.Timer(BRIEF, reader.close).start()
        with pytest.raises(cugo.ClosedError):
            reader.next(timeout=WAIT)
        eventually("the reader has left", lambda: ring.readers == 0)
        ring.add_reader(left)
        reader = right.join_ring(timeout=WAIT)
        ring = None
        with pytest.raises(cugo.ClosedError, match="writer has closed"):
            reader.next(timeout=WAIT)
        reader.close()


def test_the_limits_of_a_ring():
    for slots, size in [(0, 1), (4097, 1), (1, 0), (2, 1 << 53)]:
        with pytest.raises(ValueError, match="1 to 4096 slots"):
            cugo.Ring(slots, size)
    with cugo.Ring(4096, 10) as ring:
        with pytest.raises(ValueError, match="no slot is acquired"):
            ring.publish()
        assert ring.acquire() is ring.acquire()
        with pytest.raises(ValueError, match="does not fit"):
            ring.publish(11)
        with pytest.raises(ValueError, match="241 bytes"):
            ring.publish(meta=bytes(241))
        ring.publish(10, meta=bytes(240))
    with pytest.raises(cugo.ClosedError):
        ring.acquire()


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("small page", "memfd"),
        ("a pipe", "eventfd"),
        ("late start", "starts at"),
        ("long frame", "overflows its slot"),
    ],
)
def test_a_bad_writer_costs_only_its_ring(fault, text):
    raw, memory = RawPeer(rings=True), cugo.empty(1 << 20)
    with memory._device:
        region = cugo._virtual.export(memory._device, [(memory.ptr, simple.CHUNK)])
    page = _system.sealed_memfd(4096 if fault == "small page" else 8192)
    wakers = os.pipe() if fault == "a pipe" else (_system.eventfd(), _system.eventfd())
    os.pwrite(page, struct.pack("<Q", 1 << 63 if fault == "late start" else 0), 512)
    if fault == "long frame":
        for at, value in {0: 1, 128: 1, 4096: 17}.items():
            os.pwrite(page, struct.pack("<Q", value), at)
    raw.write(*GREETING)
    raw.write(DEFINE, cugo._wire.define(1, False, region), region.fds)
    body = struct.pack("<QHQHHHB", 1, 0, 0, 1, 0, 0, 1) + part() + struct.pack("<IQQ", 1, 16, 16)
    raw.write(MESSAGE, body, [page, *wakers])
    _system.close_all([page, *wakers, *region.fds])
    with pytest.raises(cugo.Error, match=text), raw.conn.join_ring(timeout=WAIT) as reader:
        reader.next(timeout=WAIT)
    assert raw.expect(DONE) == struct.pack("<QB", 1, fault != "long frame")
    raw.close()


@pytest.mark.parametrize("fate", ["dropped", "killed"])
@pytest.mark.parametrize("used_on", ["the reader's stream", "another"])
def test_work_on_a_spoilt_frame_goes_no_further(go, server, stream, other, fate, used_on):
    left, right = pair()
    with left, right, go.connect(rings=True) as conn, cugo.Ring(2, 16, stream=other) as ring:
        go("invite")
        reader = conn.join_ring(stream=other if used_on != "another" else stream, timeout=WAIT)
        go("publish")
        reader.next(whole=True, timeout=WAIT).release()
        if fate == "killed":
            go("hold")
        go("publish"), go("publish")
        frame, result = reader.next(timeout=WAIT), cugo.empty(16, stream=other)
        frame.buffer.use(other)
        for target in (ring.acquire(), result):
            simple.call("cuMemcpyAsync", target.ptr, frame.buffer.ptr, 16, other.handle)
        if fate == "killed":
            go.kill()
        else:
            assert go("drop")["dropped"] == 1
        with pytest.raises(cugo.PeerLostError):
            frame.wait(WAIT)
        for act in (
            lambda: left.send(frame.buffer, copy=True),
            lambda: left.send(frame.slot.view(4), copy=True, stream=0),
            lambda: left.send(result),
            lambda: left.try_send(simple.Array(result.ptr, (16,)), stream=other),
            lambda: asyncio.run(left.send_async(result, copy=True)),
            lambda: server.store.put("m", {"w": result}, timeout=WAIT),
            ring.publish,
        ):
            with pytest.raises(cugo.PeerLostError):
                act()
        assert (left.totals().sent, ring.totals().sent, server.store.list()) == (0, 0, [])
        left.send(cugo.empty(16))  # on a stream that has used no frame
        reader.close()
        left.send(result), ring.publish()


def test_a_send_that_waits_for_room_learns_of_a_drop(stream, other):
    ends = socket.socketpair()
    with (
        cugo.adopt(ends[0], max_leases=1) as onward,
        cugo.adopt(ends[1]) as receiver,
        joined(stream, other) as (ring, reader, left, _),
    ):
        publish(ring, stream, 1)
        frame = reader.next(whole=True, timeout=WAIT)
        onward.send()
        later = threading.Timer(BRIEF, lambda: (ring.drop_reader(left), receiver.recv().close()))
        later.start()
        with pytest.raises(cugo.PeerLostError, match="dropped"):
            onward.send(frame.buffer, copy=True, timeout=WAIT)
        later.join()


def test_a_reader_that_closed_with_its_work_stalled_is_slow(stream, other):
    with joined(stream, other) as (ring, reader, left, _):
        publish(ring, stream, 1)
        reader.next(timeout=WAIT)
        other.hold()
        reader.close()
        publish(ring, stream, 2)
        assert ring.slow_readers() == [left]
        other.open()
        eventually("it has finished", lambda: not ring.slow_readers())


def test_a_drop_does_not_spoil_frames_that_were_finished(stream, other):
    with joined(stream, other) as (ring, reader, left, right):
        with pytest.raises(TypeError, match=r"not a cugo\.Conn"):
            ring.drop_reader(None)
        publish(ring, stream, 1)
        reader.next(timeout=WAIT).release()
        eventually("the reader has finished", other.idle)
        ring.drop_reader(left)
        right.send(cugo.empty(16, stream=other))


@pytest.mark.parametrize("size", [16, 4, 0])
def test_a_frames_buffer_is_its_bytes_until_the_release(stream, other, size):
    with joined(stream, other) as (ring, reader, _, right):
        for n in range(5):
            with ring.acquire(WAIT) as slot:
                slot.upload(numpy.full(16, n, "u1"), stream=stream)
            ring.publish(size)
            with reader.next(timeout=WAIT) as frame:
                with frame.buffer as data, frame.slot:
                    assert (data is frame.slot) == (size == 16)
                assert frame.buffer.download(stream=other).tolist() == [n] * size
                assert frame.slot.download(stream=other).tolist() == [n] * 16
                view = data.view(size)
            for stale in (data, view, reader.slots[frame.index]):
                with pytest.raises(cugo.ClosedError):
                    stale.download()
                with pytest.raises(cugo.ClosedError):
                    right.send(stale, copy=True)
            for name in ("buffer", "slot"):
                with pytest.raises(cugo.ClosedError, match="released"):
                    getattr(frame, name)
        del view
        publish(ring, stream, 1, size)
        data = reader.next(timeout=WAIT).buffer
    right.wait_closed(WAIT)


def test_a_frames_attributes_are_read_only_and_have_help(stream, other):
    with joined(stream, other) as (ring, reader, *_):
        publish(ring, stream, 1)
        frame = reader.next(timeout=WAIT)
        for name in ("buffer", "slot", "index", "size", "meta", "number"):
            assert getattr(cugo.Frame, name).__doc__
            with pytest.raises(AttributeError):
                setattr(frame, name, getattr(frame, name))


def test_whole_can_be_a_readers_default(stream, other):
    with joined(stream, other, whole=True) as (ring, reader, *_):
        stream.hold()
        publish(ring, stream, 1), publish(ring, stream, 2)
        with pytest.raises(TimeoutError):
            reader.next(timeout=BRIEF)
        with pytest.raises(TimeoutError):
            asyncio.run(asyncio.wait_for(anext(reader), BRIEF))
        reader.next(whole=False, timeout=WAIT).release()
        threading.Timer(BRIEF, stream.open).start()
        next(iter(reader)).wait(0)


def test_a_call_that_only_tries_is_never_blocked(stream, other):
    with joined(stream, other) as (ring, *_):
        publish(ring, stream, 1), publish(ring, stream, 2)
        assert ring.try_acquire() is None
        assert (ring.totals().skipped, ring.totals().blocked) == (1, 0)
    ends = socket.socketpair()
    with cugo.adopt(ends[0], max_leases=1) as conn, cugo.adopt(ends[1]):
        conn.send()
        assert conn.try_send() is None
        assert (conn.totals().skipped, conn.totals().blocked) == (1, 0)


READER = """
import threading, time
if {busy}:
    threading.Thread(target=time.sleep, args=(99,), daemon=True).start()
with conn, conn.join_ring() as reader:
    images = [slot.view((32, 32)) for slot in reader.slots]
    for frame in reader:
        with frame:
            images[frame.index].download()
"""


@pytest.mark.parametrize(("kind", "busy"), [("pool", False), ("pool", True), ("host", False)])
def test_exit_with_views_of_a_rings_slots_is_a_clean_close(go, child, kind, busy):
    process = start(child, go, READER.format(busy=busy))
    go("invite", buffers=[buffer(kind)])
    for _ in range(4):
        go("publish")
    go("close_ring")
    assert process.communicate(timeout=WAIT) == ("", "")
    go("shutdown")
    totals = go("totals")
    assert (totals["lost"], totals["ring"]["lost"]) == (0, 0)


def test_exit_closes_a_ring(go, child):
    script = "ring = cugo.Ring(2, 16)\nring.add_reader(conn)\nconn.recv(timeout=10).close()"
    process = start(child, go, script)
    go("join")
    go.send()
    with pytest.raises(GoError, match=r"^closed"):
        go("next")
    go("leave"), go("shutdown")
    assert process.communicate(timeout=WAIT) == ("", "")
