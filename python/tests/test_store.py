import asyncio
import gc
import inspect
import json
import os
import signal
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest

import cugo
import cugo.store
import simple
from cugo.store import _manifest, _protocol
from gopeer import BRIEF, WAIT, eventually

GOLDEN = Path(__file__).parents[2] / "internal/storewire/testdata"


def weights(seed):
    random = numpy.random.default_rng(seed)
    embed = random.random((300, 17), numpy.float32)
    norm = random.integers(9, size=33, dtype=numpy.int16)
    return {"embed": embed, "head": embed, "norm": norm, "scale": numpy.float64(seed)}


def assert_holds(entry, wanted):
    assert list(entry) == sorted(wanted)
    for name, array in wanted.items():
        numpy.testing.assert_array_equal(entry[name].download(timeout=WAIT), array, strict=True)


@pytest.fixture(autouse=True)
def no_thread_stays():
    yield
    gc.collect()
    eventually("all is let go", lambda: "cugo-store" not in [t.name for t in threading.enumerate()])


def test_an_entry_is_named_typed_aligned_and_read_only(server):
    with pytest.raises(cugo.store.NotFoundError, match="no entry"):
        server.store.open("mod\u00e8le")
    tensors = weights(1) | {"none": numpy.empty((0, 3), bool)}
    tensors["turned"] = numpy.arange(6, dtype=">u4").reshape(2, 3).T
    server.store.put("mod\u00e8le", tensors, {"format": "np"}).close()
    with server.store.open("mod\u00e8le") as entry:
        assert_holds(entry, tensors | {"turned": tensors["turned"].astype("u4")})
        assert entry["head"].ptr == entry["embed"].ptr
        assert all(buffer.ptr % 256 == 0 for buffer in entry.values())
        assert (entry.metadata, entry.info.size) == ({"format": "np"}, 20400 + 66 + 8 + 24)
        with pytest.raises(ValueError, match="read-only"):
            entry["scale"].upload(numpy.float64(0))
        norm = entry["norm"]
    server.store.remove("mod\u00e8le")
    assert server.store.list() == []
    assert (norm.download() == tensors["norm"]).all()
    with pytest.raises(cugo.ClosedError):
        entry["norm"]


def test_a_commit_comes_after_the_writers_work(server, stream):
    with cugo.empty(1024, "uint8") as source:
        stream.hold()
        stream.fill(source.ptr, 1024, 7)
        with pytest.raises(TimeoutError):
            server.store.put("m", {"w": source}, stream=stream, timeout=BRIEF)
        assert server.store.list() == []
        threading.Timer(BRIEF, stream.open).start()
        with server.store.put("m", {"w": source}, stream=stream, timeout=WAIT) as entry:
            assert_holds(entry, {"w": numpy.full(1024, 7, "uint8")})


@pytest.mark.parametrize(
    ("name", "tensors", "metadata", "error", "cause"),
    [
        ("", {}, None, ValueError, "1 to 255 bytes"),
        ("\u00e9" * 128, {}, None, ValueError, "1 to 255 bytes"),
        ("m", [], None, TypeError, "does not map names.*put takes a mapping"),
        ("m", {"w": [1, 2]}, None, TypeError, "a list is not a tensor; put takes arrays"),
        ("m", {1: numpy.ones(1)}, None, TypeError, "are text"),
        ("m", {}, {"step": 1}, TypeError, "are text"),
        ("m", {"w": numpy.ones(1, complex)}, None, TypeError, "the store lacks"),
        ("m", {"w": numpy.ones([1] * 33)}, None, ValueError, "33 dimensions"),
    ],
)
def test_a_bad_write_leaves_the_last_version(server, name, tensors, metadata, error, cause):
    server.store.put("m", weights(1)).close()
    with pytest.raises(error, match=cause):
        server.store.put(name, tensors, metadata)
    with server.store.open("m") as entry:
        assert_holds(entry, weights(1))


def test_update_and_sleep_keep_the_addresses(server, stream):
    with server.store.put("m", weights(1)) as entry:
        embed = entry["embed"]
        with pytest.raises(TimeoutError):
            entry.wait_newer(timeout=BRIEF)
        server.store.put("m", weights(2)).close()
        newer = entry.wait_newer(timeout=WAIT)
        assert newer.version == asyncio.run(entry.wait_newer_async()).version == 2
        stream.hold()
        finish = stream.start_read(embed.ptr, 20400)
        with pytest.raises(TimeoutError):
            entry.update(streams=[stream], timeout=BRIEF)
        stream.open()
        entry.update(streams=[stream], timeout=WAIT)
        assert finish() == weights(1)["embed"].tobytes()
        assert stream.read(embed.ptr, 20400) == weights(2)["embed"].tobytes()

        entry.sleep()
        eventually("it is no reader", lambda: server.readers() == {"m": 0})
        with pytest.raises(cugo.store.AsleepError):
            embed.download()
        server.store.put("m", weights(3)).close()
        entry.wake()
        assert (embed.download() == weights(3)["embed"]).all()

        server.store.put("m", weights(4) | {"norm": numpy.ones(2, "f2")}).close()
        with pytest.raises(cugo.store.LayoutError, match=r"'norm' is F16\[2\] and was I16\[33\]"):
            entry.update()
        assert_holds(entry, weights(3))


def test_update_leaves_a_sleeper_asleep_and_wake_moves_no_other(server):
    with server.store.put("m", weights(1)) as entry:
        server.store.put("m", weights(2)).close()
        entry.wake()
        assert_holds(entry, weights(1))
        entry.sleep()
        entry.update()
        assert entry.info.version == 2  # so a loop that follows versions does not spin
        eventually("it is no reader", lambda: server.readers() == {"m": 0})
        for use in (
            lambda: entry["embed"].ptr,
            entry["embed"].download,
            entry["embed"].__dlpack__,
            lambda: server.store.put("copy", entry),
        ):
            with pytest.raises(cugo.store.AsleepError, match=r"'m' is asleep.*wake\(\)"):
                use()
        entry.wake()
        assert_holds(entry, weights(2))
    for call in (entry.update, entry.wake, entry.sleep, entry.wait_newer):
        with pytest.raises(cugo.ClosedError):
            call()


def test_a_buffer_raises_while_its_entry_is_updated(server, stream):
    with server.store.put("m", weights(1)) as entry, ThreadPoolExecutor() as threads:
        server.store.put("m", weights(2)).close()
        stream.hold()
        update = threads.submit(entry.update, streams=[stream], timeout=WAIT)
        with pytest.raises(cugo.store.AsleepError, match="being updated"):
            eventually("the update has begun", lambda: not entry["embed"].ptr)
        stream.open()
        update.result()


@pytest.mark.parametrize("running", [True, False])
def test_close_ends_a_wait_for_a_newer_version(server, running):
    entry = server.store.put("m", weights(1))
    if not running:
        server.kill()
    with ThreadPoolExecutor() as threads:
        waits = [
            threads.submit(entry.wait_newer, timeout=2 * WAIT),
            threads.submit(asyncio.run, asyncio.wait_for(entry.wait_newer_async(), 2 * WAIT)),
        ]
        time.sleep(BRIEF)
        entry.close()
        assert [type(wait.exception(WAIT)) for wait in waits] == [cugo.ClosedError] * 2


def test_a_stored_tensor_is_sent_only_as_a_copy(server):
    left, right = map(cugo.adopt, socket.socketpair())
    with left, right, server.store.put("m", weights(1)) as entry:
        with pytest.raises(cugo.NotShareableError, match=r"entry 'm'.*copy=True"):
            left.send(entry["norm"])
        left.send(entry["norm"], copy=True)
        with right.recv(timeout=WAIT) as message:
            assert (message.buffer.download() == weights(1)["norm"]).all()


def test_a_put_of_an_entry_keeps_every_type_and_shape(server, tmp_path):
    header, end = {}, 0
    for dtype, (bits, _) in _manifest._TYPES.items():
        for shape in ([3, 8], [8, 3], [0, 3]):
            start, end = end, end + shape[0] * shape[1] * bits // 8
            header[f"{dtype}{shape}"] = {
                "dtype": dtype,
                "shape": shape,
                "data_offsets": [start, end],
            }
    text = json.dumps(header).encode()
    (tmp_path / "given").write_bytes(struct.pack("<Q", len(text)) + text + os.urandom(end))
    server.run("load", "m", tmp_path / "given")
    with server.store.open("m") as entry:
        server.store.put("whole", entry).close()
        server.store.put("each", dict(entry)).close()
    for name in ("m", "whole", "each"):
        server.run("save", name, tmp_path / name)
        assert (tmp_path / name).read_bytes() == (tmp_path / "m").read_bytes()


def test_a_creator_must_create_the_entry_that_was_asked_for(server):
    store = server.store
    with pytest.raises(ValueError, match=r"did not create entry 'm'.*'other'"):
        store.open_or_create("m", lambda: store.put("other", weights(1)))
    assert [info.name for info in store.list()] == ["other"]
    with store.open_or_create("m", lambda: store.put("m", weights(2)), timeout=WAIT) as entry:
        assert_holds(entry, weights(2))


def test_a_timeout_says_whether_a_server_runs(server):
    store = server.store
    with store.put("m", weights(1)) as entry:
        with pytest.raises(TimeoutError) as waited:
            entry.wait_newer(timeout=BRIEF)
        assert not isinstance(waited.value, cugo.store.NoServerError)
        server.kill()
        for call, *arguments in (
            (store.list,),
            (store.open, "m"),
            (store.open_or_create, "m", dict),
            (store.put, "m", {}),
            (store.remove, "m"),
            (entry.wait_newer,),
            (entry.update,),
        ):
            with pytest.raises(cugo.store.NoServerError, match="cugo serve") as waited:
                call(*arguments, timeout=BRIEF)
            assert isinstance(waited.value, TimeoutError)


def test_a_device_may_be_a_uuid(server):
    store = server.store
    with store.put("m", weights(1)) as entry:
        device = entry.info.device
    assert (type(store), entry.info.tensor_count) == (cugo.store.Client, 4)
    store.put("m", weights(2), device=device).close()
    store.open_or_create("n", dict, device=device).close()
    with store.open("m", device=device) as entry:
        assert_holds(entry, weights(2))
    for wrong, text in {"cuda:0": "UUID", "GPU-" + "f" * 32: "no device"}.items():
        with pytest.raises(ValueError, match=text):
            store.open("m", device=wrong)


def test_timeouts_and_streams_are_keywords():
    for owner in (cugo.store, cugo.store.Client, cugo.store.Entry):
        for name, function in inspect.getmembers(owner, inspect.isfunction):
            for p in inspect.signature(function).parameters.values():
                if p.name in ("timeout", "stream", "streams") and not name.startswith("_"):
                    assert p.kind == p.KEYWORD_ONLY, name


CREATOR = """
import sys, time, cugo.store
cugo.store.connect(sys.argv[1]).open_or_create("m", lambda: (print(flush=True), time.sleep(99)))
"""


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_one_of_the_waiting_workers_takes_over_from_a_creator(server, child, fate):
    creator, calls = child(CREATOR, server.path), []
    assert creator.stdout.readline() == "\n"

    def work():
        with server.store.open_or_create("m", lambda: calls.append(1) or weights(1)) as entry:
            assert_holds(entry, weights(1))

    with ThreadPoolExecutor(8) as threads:
        workers = [threads.submit(work) for _ in range(8)]
        time.sleep(BRIEF)
        assert calls == []
        creator.send_signal(fate)
        for worker in workers:
            worker.result(WAIT)
    assert calls == [1]


def test_readers_refill_the_next_server_with_what_is_current(server):
    entries = [server.store.put(name, weights(1)) for name in ("kept", "removed", "replaced")]
    server.store.put("replaced", weights(2)).close()
    server.store.remove("removed")
    server.kill()
    with pytest.raises(cugo.store.NoServerError, match="cugo serve"):
        cugo.store.connect(server.path)
    with pytest.raises(TimeoutError):
        server.store.list(timeout=BRIEF)
    server.start()
    assert server.readers() == {"kept": 1}
    for entry in [*entries, server.store.open("kept")]:
        with entry:
            assert_holds(entry, weights(1))


def test_a_forked_child_is_no_reader(server):
    with server.store.put("m", weights(1)):
        if (pid := os.fork()) == 0:
            time.sleep(WAIT)
            os._exit(0)
    try:
        eventually("it has no reader", lambda: server.readers() == {"m": 0})
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


@pytest.mark.simulator
def test_memory_is_free_when_the_last_holder_lets_go(server):
    def taken():
        return first - simple.call("cuMemGetInfo")[0]

    size, first = 64 << 20, simple.call("cuMemGetInfo")[0]
    with server.store.put("m", {"w": numpy.zeros(size, "uint8")}) as entry:
        tensor = entry["w"]
    server.store.remove("m")
    assert taken() >= size
    del tensor
    eventually("the memory is free", lambda: taken() < size)


def test_packets_and_manifests_are_those_of_go():
    for line in (GOLDEN / "packets.jsonl").read_bytes().splitlines():
        assert _protocol.encode(json.loads(line)) == line
    golden = (GOLDEN / "manifest.json").read_bytes().strip()
    manifest = _manifest.parse(golden, 2048)
    layout = {n: (t._replace(tied_to=""), t.tied_to or n) for n, t in manifest.tensors.items()}
    assert _manifest.pack(layout, manifest.metadata)[0].encode() == golden
    with pytest.raises(cugo.Error, match="outside the memory"):
        _manifest.parse(golden, 1027)


def test_pytorch_tensors_stay_tied_and_a_graph_follows_an_update(torch, server):
    def state(value):
        embed = torch.full((64, 32), value, dtype=torch.bfloat16, device="cuda")
        fp8 = torch.full((8,), value, device="cuda").to(torch.float8_e4m3fn)
        cpu = torch.full((3, 5), value).T
        return {"embed": torch.nn.Parameter(embed), "head": embed, "fp8": fp8, "cpu": cpu}

    with server.store.put("m", state(1.0)) as entry:
        tensors, graph = entry.state_dict(), torch.cuda.CUDAGraph()
        assert tensors["head"] is tensors["embed"]
        for name, wanted in state(1.0).items():
            got = tensors[name]
            assert (got.dtype, got.float().tolist()) == (wanted.dtype, wanted.float().tolist())
        with torch.cuda.graph(graph):
            doubled = tensors["embed"] * 2
        server.store.put("m", state(3.0)).close()
        entry.update()
        graph.replay()
        assert (doubled == 6).all()
