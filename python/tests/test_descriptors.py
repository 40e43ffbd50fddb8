"""Bare descriptors, and reservations."""

import dataclasses
import json
import os
import random
import re
from pathlib import Path

import pytest

import cugo
from gopeer import BRIEF, WAIT, buffer, crc, eventually, pattern
from simple import call

GOLDEN = Path(__file__).parents[2] / "internal/wire/testdata/descriptors"
MIB = 1 << 20


def golden(name):
    text = (GOLDEN / f"{name}.json").read_text()
    return text, bytes.fromhex(re.sub("#.*", "", (GOLDEN / f"{name}.hex").read_text()))


@pytest.mark.parametrize("name", ["event", "fabric", "legacy", "pool-buffer"])
def test_both_marshalled_forms_agree_however_they_were_saved(name):
    text, data = golden(name)
    wanted = cugo.descriptor_from_bytes(data)
    assert wanted.kind.name == name.upper().replace("-", "_")
    respelt = re.sub(r'("size": )(\d+)', r"\g<1>\g<2>.0e0", text)
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n"), text.encode("utf-16"), respelt):
        assert cugo.descriptor_from_json(saved) == wanted


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"version": 2}, "version 2"),
        ({"kind": "pool"}, "no kind"),
        ({"size": 1.5}, "whole number"),
        ({"size": "1e999999999"}, "whole number"),
        ({"size": "NaN"}, "not valid"),
        ({"offset": None}, "not valid"),
        ({"handle": "AAAA"}, "3 bytes"),
        ({"device": "GPU-1"}, "not valid"),
    ],
)
def test_bad_json_is_named(change, text):
    with pytest.raises(ValueError, match=text):
        cugo.descriptor_from_json(json.dumps(json.loads(golden("legacy")[0]) | change))


def test_damage_raises_only_value_errors():
    rng, refused = random.Random(1), 0
    text, data = golden("fabric")
    for _ in range(2000):
        for good, read in [
            (text.encode(), cugo.descriptor_from_json),
            (data, cugo.descriptor_from_bytes),
        ]:
            damaged = bytearray(good)
            damaged[rng.randrange(len(good))] = rng.choice(b'\0\1\xff"[{9e-')
            try:
                read(bytes(damaged))
            except ValueError:
                refused += 1
    assert 0 < refused < 4000
    for bad in ("[" * 100_000, "[]", " " * (5 << 20)):
        with pytest.raises(ValueError, match="descriptor"):
            cugo.descriptor_from_json(bad)


def test_a_legacy_descriptor_is_imported(go, stream):
    reply = go("export_legacy", buffers=[buffer("legacy", seed=3, offset=512)])
    with cugo.import_buffer(cugo.descriptor_from_json(json.dumps(reply["buffer"]))) as b:
        assert (b.transport, crc(b.download())) == (cugo.Kind.LEGACY, crc(pattern(3, 4096)))
    eventually("it is unmapped", lambda: not cugo._imports._mappings)


def test_a_pools_buffer_and_its_event_are_imported(go, stream):
    go("hold")
    reply = go("export_pool", buffers=[buffer(seed=5)])
    of_buffer, of_event = (
        cugo.descriptor_from_json(json.dumps(reply[k])) for k in ("buffer", "event")
    )
    pool = cugo.Descriptor(cugo.Kind.POOL, of_event.device, fds=tuple(reply["fds"]))
    with pytest.raises(ValueError, match="pool="):
        cugo.import_buffer(of_buffer)
    with pytest.raises(ValueError, match="another pool"):
        cugo.import_buffer(of_buffer, pool=dataclasses.replace(pool, pool=b"x" * 16))
    with pytest.raises(ValueError, match="names no buffer"):
        cugo.import_buffer(of_event)
    with cugo.import_buffer(of_buffer, pool=pool) as b, cugo.import_event(of_event) as event:
        os.close(pool.fds[0])
        event.wait_on(stream)
        with pytest.raises(TimeoutError):
            event.wait(BRIEF)
        assert not stream.idle()
        go("open")
        event.wait(WAIT)
        assert crc(b.download(stream=stream)) == crc(pattern(5, 4096))
    eventually("the pool is closed", lambda: not cugo._imports._pools)


def test_a_descriptor_of_virtual_memory_outlives_its_message(go, conn):
    go.send(buffer("fd", 3 * MIB, seed=6), describe=True)
    with conn.recv(timeout=WAIT) as message:
        b = cugo.import_buffer(message.descriptors[0], read_only=True)
        with pytest.raises(ValueError, match="do not lie"):
            cugo.import_buffer(dataclasses.replace(message.descriptors[0], size=1 << 40))
    go.await_stats(lent=0)
    assert (b.read_only, crc(b.download())) == (True, crc(pattern(6, 3 * MIB)))
    b.close()


def test_a_captured_graph_sees_each_filling_of_a_reservation(go, conn, stream):
    with cugo.Reservation(3 * MIB) as reservation, cugo.empty(4096, stream=stream) as out:
        view = reservation.view(4096, offset=2 * MIB)
        graph = None
        for seed in (1, 2):
            with pytest.raises(cugo.Error, match="empty"):
                view.download()
            go.send(buffer("fd", 3 * MIB, seed))
            with conn.recv(stream=stream, timeout=WAIT) as message:
                reservation.map(message.buffer)
                with pytest.raises(ValueError, match="unmap it first"):
                    reservation.map(message.buffer)
            if graph is None:
                call("cuStreamBeginCapture", stream.handle, cugo._cuda._RELAXED)
                call("cuMemcpyDtoDAsync", out.ptr, view.ptr, 4096, stream.handle)
                captured = call("cuStreamEndCapture", stream.handle)
                graph = call("cuGraphInstantiate", captured, 0)
                call("cuGraphDestroy", captured)
            with pytest.raises(cugo.NotShareableError, match=r"reservation.*copy=True"):
                conn.send(view)
            stream.hold()
            call("cuGraphLaunch", graph, stream.handle)
            with pytest.raises(TimeoutError):
                reservation.unmap(stream, timeout=BRIEF)
            assert (view.ptr, go.stat("lent")) == (reservation.ptr + 2 * MIB, 1)
            stream.open()
            reservation.unmap(stream, timeout=WAIT)
            wanted = pattern(seed, 3 * MIB)[MIB // 2 :][:1024]
            assert crc(out.download(stream=stream)) == crc(wanted)
            go.await_stats(lent=0)
        call("cuGraphExecDestroy", graph)


def test_what_a_reservation_refuses(go, conn):
    go.send(buffer("legacy"), buffer("fd", offset=512), buffer("fd", 5 * MIB))
    with cugo.Reservation(4 * MIB) as reservation, conn.recv(timeout=WAIT) as message:
        for b, text in zip(message.buffers, ["start a chunk"] * 2 + ["above"], strict=True):
            with pytest.raises(ValueError, match=text):
                reservation.map(b)
        with pytest.raises(cugo.Error, match="does not grant"):
            cugo.Reservation(MIB, address=reservation.ptr)
        with pytest.raises(ValueError, match="cannot be reserved"):
            cugo.Reservation(0)
    with pytest.raises(cugo.ClosedError):
        reservation.view(1)
