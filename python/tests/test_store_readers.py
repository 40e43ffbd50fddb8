"""The store's packets and manifests, damaged at random and at their limits."""

import json
import random
import socket
from contextlib import closing, suppress
from pathlib import Path

import pytest

import cugo
from cugo._steps import run
from cugo.store import _manifest, _protocol
from cugo.store._manifest import Manifest, Placed
from gopeer import WAIT

GOLDEN = Path(__file__).parents[2] / "internal/storewire/testdata"
ODD = [
    None,
    True,
    -1,
    0,
    1,
    3,
    256,
    1.5,
    2**53,
    10**30,
    "",
    "head",
    "F4",
    [],
    [0],
    [[]],
    {},
    {"a": 1},
]


def places(value):
    """Each container in a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutants(text, count):
    """The text with a value replaced or removed, or with a byte changed."""
    rng = random.Random(1)
    for _ in range(count):
        value = json.loads(text)
        container, key = rng.choice(list(places(value)))
        if rng.random() < 0.2:
            del container[key]
        else:
            container[key] = rng.choice(ODD)
        yield json.dumps(value).encode()
        at = rng.randrange(len(text))
        yield text[:at] + rng.randbytes(1) + text[at + 1 :]
    yield b"[" * 8000


def test_a_damaged_packet_is_refused_or_has_its_types():
    for line in (GOLDEN / "packets.jsonl").read_bytes().splitlines():
        refused = 0
        for data in mutants(line, 200):
            try:
                packet = _protocol._decode(data)
            except cugo.Error:
                refused += 1
                continue
            info = _protocol.info_of(packet)
            assert {type(info.name), type(info.device)} == {str}, data
            numbers = (info.version, info.size, info.tensor_count, info.readers)
            assert all(type(n) is int and n >= 0 for n in (*numbers, *packet.get("chunks", ())))
            assert _protocol._decode(_protocol.encode(packet)) == packet
        assert refused


def test_a_damaged_manifest_is_refused_or_keeps_the_rules():
    room, accepted = 2048, 0
    for data in mutants((GOLDEN / "manifest.json").read_bytes(), 2000):
        with suppress(cugo.Error):
            manifest = _manifest.parse(data, room)
            accepted += 1
            assert len(manifest.tensors) == len(json.loads(data).get("tensors") or ()), data
            assert list(manifest.tensors) == sorted(manifest.tensors), data
            texts = (*manifest.tensors, *(manifest.metadata or {}).values())
            assert all(type(text) is str for text in texts), data
            for t in manifest.tensors.values():
                assert t.layout().span() == t.size <= room - t.offset, data
                if t.tied_to != "":
                    first = manifest.tensors[t.tied_to]
                    assert (first.offset, first.size, first.tied_to) == (t.offset, t.size, "")
            assert _manifest.parse(manifest.encode(), room) == manifest
    assert 0 < accepted < 4000


def test_a_tensor_with_no_name_has_bytes_of_its_own():
    same = Placed("U8", (300,)), "key"
    manifest, room = _manifest.pack({"": same, "a": same, "b": same}, None)
    assert [t[2:] for t in manifest.tensors.values()] == [(0, ""), (512, ""), (512, "a")]
    assert room == 1024


def test_the_longest_packet():
    with closing(_protocol.Exchange()) as exchange:
        exchange.socket.close()
        exchange.socket, server = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with server:
            server.send(b'{"protocol":1,"op":"ok"}'.ljust(8192))
            assert run(exchange.recv(), WAIT, "a packet")["op"] == "ok"
            server.send(b'{"protocol":1,"op":"ok"}'.ljust(8193))
            with pytest.raises(cugo.Error, match="at most 8192 bytes"):
                run(exchange.recv(), WAIT, "a packet")


def test_the_longest_name_and_path():
    name, path = "\u00e9" * 127 + "n", "/" + "s" * 106
    assert (_protocol.checked_name(name), _protocol.socket_path(path)) == (name, path)
    with pytest.raises(ValueError, match="255 bytes"):
        _protocol.checked_name(name + "n")
    for bad in (path + "s", "@abstract"):
        with pytest.raises(ValueError, match="107 bytes"):
            _protocol.socket_path(bad)


def test_the_most_dimensions():
    def manifest(count):
        return Manifest({"w": Placed("U8", (1,) * count)}, None)

    assert _manifest.parse(manifest(32).encode(), 1) == manifest(32)
    with pytest.raises(cugo.Error, match="bad shape"):
        _manifest.parse(manifest(33).encode(), 1)


def test_the_limits_of_a_manifest(monkeypatch):
    assert (_manifest.MAX_TENSORS, _manifest.MAX_MANIFEST) == (1 << 20, 128 << 20)
    tensors = {name: (Placed("U8", ()), name) for name in "ab"}
    monkeypatch.setattr(_manifest, "MAX_TENSORS", 2)
    manifest, room = _manifest.pack(tensors, None)
    monkeypatch.setattr(_manifest, "MAX_MANIFEST", len(manifest.encode()))
    with open(manifest.seal(), "rb") as file:
        assert _manifest.read(file.fileno(), room) == manifest

        monkeypatch.setattr(_manifest, "MAX_TENSORS", 1)
        with pytest.raises(ValueError, match="limit of 1"):
            _manifest.pack(tensors, None)
        with pytest.raises(cugo.Error, match="too many tensors"):
            _manifest.read(file.fileno(), room)

        monkeypatch.setattr(_manifest, "MAX_MANIFEST", _manifest.MAX_MANIFEST - 1)
        with pytest.raises(ValueError, match="above"):
            manifest.seal()
        with pytest.raises(cugo.Error, match="has more than"):
            _manifest.read(file.fileno(), room)
