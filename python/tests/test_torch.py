import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import cugo
from gopeer import BRIEF, WAIT, GoError, buffer, crc, element, eventually, pattern


@pytest.fixture
def side(torch, stream):
    """A stream of PyTorch's that can be held. Kernels are loaded first, which would wait for it."""
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
        torch.zeros(1024, dtype=torch.int32, device="cuda").fill_(1).clone().cpu()
        yield stream


@pytest.mark.parametrize("kind", ["pool", "legacy", "fd"])
def test_a_received_tensor_is_the_senders_memory(torch, go, conn, kind):
    go.send(buffer(kind, offset=256, type=element(0, 32), shape=[16, 64]), keep=True)
    with conn.recv(timeout=WAIT) as message:
        tensor = torch.from_dlpack(message.buffer)
        assert tensor.data_ptr() == message.buffer.ptr
    assert (tensor.dtype, tensor.shape, str(tensor.device)) == (torch.int32, (16, 64), "cuda:0")
    assert crc(tensor.cpu().numpy()) == crc(pattern(1, 4096))
    view = tensor.view(-1)
    del tensor
    time.sleep(BRIEF)
    assert go.stat("lent") == 1
    view.fill_(0x01010101)
    del view
    assert go("returned")["crcs"] == [crc(b"\1" * 4096)]


@pytest.mark.parametrize(
    ("name", "code", "bits"),
    [
        ("uint8", 1, 8),
        ("bool", 6, 8),
        ("float16", 2, 16),
        ("bfloat16", 4, 16),
        ("complex128", 5, 128),
        ("float8_e4m3fn", 10, 8),
        ("float8_e5m2fnuz", 13, 8),
        ("float8_e8m0fnu", 14, 8),
        ("float4_e2m1fn_x2", 17, 8),
    ],
)
def test_types_and_strides_cross_both_ways(torch, go, conn, name, code, bits):
    go.send(buffer(type=element(code, bits), shape=[4, 3], strides=[1, 8]))
    tensor = torch.from_dlpack(conn.recv(timeout=WAIT).buffer)
    assert (tensor.dtype, tensor.shape, tensor.stride()) == (getattr(torch, name), (4, 3), (1, 8))
    conn.send(torch.empty(3, 8, dtype=tensor.dtype, device="cuda").T[:4])
    wanted = {"dtype": name, "shape": [4, 3], "strides": [1, 8], "size": 20 * bits // 8}
    assert go("recv")["tensors"] == [wanted]


def test_pinned_memory_is_a_cpu_tensor(torch, go, conn):
    go.send(buffer("pinned"))
    tensor = torch.from_dlpack(conn.recv(timeout=WAIT).buffer)
    assert (tensor.device.type, crc(tensor.numpy())) == ("cpu", crc(pattern(1, 4096)))


def test_the_array_interface_keeps_the_lease(torch, go, conn):
    go.send(buffer())
    with conn.recv(timeout=WAIT) as message:
        tensor = torch.as_tensor(message.buffer, device="cuda")
        assert tensor.data_ptr() == message.buffer.ptr
    time.sleep(BRIEF)
    assert (go.stat("lent"), crc(tensor.cpu().numpy())) == (1, crc(pattern(1, 4096)))
    del tensor
    go.await_stats(lent=0)


def test_the_current_stream_waits_and_is_waited_for(torch, go, conn, side, other):
    go("hold")
    go.send(buffer(type=element(0, 32), shape=[1024]))
    with conn.recv(stream=other, timeout=WAIT) as message:
        tensor = torch.from_dlpack(message.buffer)
    assert not side.idle()
    side.hold()
    copy = tensor.clone()
    del tensor
    go("open")
    time.sleep(BRIEF)
    assert go.stat("lent") == 1
    side.open()
    assert crc(copy.cpu().numpy()) == crc(pattern(1, 4096))
    go.await_stats(lent=0, used=0)


def test_a_sent_tensor_follows_the_current_stream_and_is_kept(torch, go, conn, side):
    tensor = torch.zeros(1024, dtype=torch.int32, device="cuda")
    address = tensor.data_ptr()
    side.hold()
    conn.send(tensor.fill_(0x02020202)[256:])
    del tensor
    go("recv")
    with pytest.raises(GoError, match=r"^timeout"):
        go("sync", seconds=BRIEF)
    side.open()
    assert torch.zeros(1024, dtype=torch.int32, device="cuda").data_ptr() != address
    assert go("read")["crcs"] == [crc(b"\2" * 3072)]


def test_empty_cache_frees_a_block_only_after_the_peer_has_unmapped_it(torch, go, conn):
    torch.cuda.empty_cache()
    before, size = torch.cuda.memory_reserved(), 32 << 20
    lease = conn.send(torch.full([size], 3, dtype=torch.uint8, device="cuda"))
    go("recv")
    torch.cuda.empty_cache()
    assert go("read")["crcs"] == [crc(b"\3" * size)]
    go("release")
    lease.wait(WAIT)

    def freed():
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved() <= before

    eventually("the block is freed", freed)
    assert conn.stats().sent_regions == 0


def test_parameters_scalars_and_empty_tensors(torch, go, conn):
    weight = torch.nn.Parameter(torch.ones(4, device="cuda"))
    conn.send(weight, weight.sum(), weight[:0])
    assert [t["shape"] or [] for t in go("recv")["tensors"]] == [[4], [], [0]]
    assert go("read")["crcs"] == [crc(b"\0\0\x80\x3f" * 4), crc(b"\0\0\x80\x40"), 0]
    with pytest.raises(cugo.NotShareableError, match="move it"):
        conn.send(torch.ones(4))


def test_a_graph_capture_survives_a_lease_ending(torch, go, conn, other):
    go.send(buffer())
    message = conn.recv(stream=other, timeout=WAIT)
    graph, x = torch.cuda.CUDAGraph(), torch.zeros(4, device="cuda").add_(1)
    with torch.cuda.graph(graph):
        x.add_(1)
        with pytest.raises(ValueError, match="capturing"):
            conn.send(x)
        message.close()
        time.sleep(2 * BRIEF)
    graph.replay()
    assert x.tolist() == [2] * 4
    go.await_stats(lent=0)


def in_child(go, child, setting, script):
    head = "import sys, torch, cugo\nconn = cugo.adopt(int(sys.argv[1]))\n"
    env = dict.fromkeys(["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"], setting)
    with go.socket() as sock:
        return child(head + script, sock.fileno(), pass_fds=[sock.fileno()], env=env)


def test_expandable_segments_are_sent_and_exit_is_clean(torch, go, child):
    script = """
kept = torch.from_dlpack(conn.recv(timeout=20).buffer)
small = torch.zeros(1 << 20, device="cuda")
for byte in (1, 2):  # the second has new memory at the same address
    tensor = torch.full([50 << 20], byte, dtype=torch.uint8, device="cuda")
    conn.send(tensor).wait(20)
    del tensor
    torch.cuda.empty_cache()
large = torch.zeros(8 << 30, dtype=torch.uint8, device="cuda")
large[-1] = 9
conn.send(large, large[-16:]).wait(20)
with cugo.shareable():
    conn.send(torch.ones(4, device="cuda"))
settings = torch.cuda.memory._snapshot()["allocator_settings"]
assert (settings["expandable_segments"], settings["garbage_collection_threshold"]) == (True, 0.5)
"""
    process = in_child(
        go, child, "expandable_segments:True,garbage_collection_threshold:0.5", script
    )
    go.send(buffer())
    for byte in (1, 2):
        go("recv", seconds=19)
        assert go("read")["crcs"] == [crc(bytes([byte]) * (50 << 20))]
        go("release")
    assert go("recv")["tensors"][0]["size"] == 8 << 30
    assert go("read", size=16)["crcs"] == [crc(bytes(15) + b"\x09")] * 2
    go("release"), go("recv"), go("release")
    out, err = process.communicate(timeout=WAIT)
    assert (process.returncode, out + err) == (0, "")
    go.await_stats(lent=0, used=0)


def test_the_async_allocator_gets_the_fix_or_a_copy(torch, go, child):
    script = """
tensor = torch.full([16], 5, dtype=torch.uint8, device="cuda")
for attempt in (lambda: conn.send(tensor), cugo.shareable().__enter__):
    try:
        attempt()
    except cugo.NotShareableError as error:
        print(error)
conn.send(tensor, copy=True).wait(20)
"""
    process = in_child(go, child, "backend:cudaMallocAsync", script)
    go("recv", seconds=19)
    assert go("read")["crcs"] == [crc(b"\5" * 16)]
    go("release")
    out, err = process.communicate(timeout=WAIT)
    assert (process.returncode, out.count("take backend:cudaMallocAsync out")) == (0, 2), out + err


def test_shareable_tensors_go_by_fd_from_any_thread(torch):
    def work(byte):
        for size in range(1, 40 << 20, 4 << 20):
            with cugo.shareable(), cugo.shareable():
                tensor = torch.full([size], byte, dtype=torch.uint8, device="cuda")
            left.send(tensor, meta=bytes([byte]), timeout=WAIT)

    left, right = map(cugo.adopt, socket.socketpair())
    with left, right, ThreadPoolExecutor() as threads:
        working = [threads.submit(work, byte) for byte in range(3)]
        while not all(each.done() for each in working):
            torch.cuda.memory_allocated()  # takes the allocator's lock, and keeps the GIL
        for _ in range(30):
            with right.recv(timeout=WAIT) as message:
                assert message.buffer.transport == cugo.Kind.FD
                assert (torch.from_dlpack(message.buffer) == message.meta[0]).all()
        assert [each.exception() for each in working] == [None] * 3
        left.send(torch.ones(4, device="cuda"))  # outside the block, memory is plain again
        with pytest.raises(cugo.DriverError, match="pid is this one's"):
            right.recv(timeout=WAIT)
    with cugo.shareable(), pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 42, dtype=torch.uint8, device="cuda")


def test_a_named_stream_follows_the_current_one(torch, go, conn, side, other):
    tensor = torch.zeros(1024, dtype=torch.int32, device="cuda")
    side.hold()
    conn.send(tensor.fill_(0x07070707), stream=other)
    go("recv")
    with pytest.raises(GoError, match=r"^timeout"):
        go("sync", seconds=BRIEF)
    side.open()
    assert go("read")["crcs"] == [crc(b"\7" * 4096)]


def test_refusals_are_documented_errors(torch, conn):
    dense = torch.ones(4, dtype=torch.complex64, device="cuda")
    for tensor in (dense.conj(), dense.conj().imag, dense.to_sparse(), dense.to("meta")):
        with pytest.raises(cugo.NotShareableError):
            conn.send(tensor)


def test_a_ring_is_read_through_one_tensor_a_slot(torch, go):
    with go.connect(rings=True) as conn:
        go("invite", slots=4)
        with conn.join_ring(timeout=WAIT) as reader:
            slots = [torch.from_dlpack(slot.view(256, torch.int32)) for slot in reader.slots]
            for seed in range(10):
                go("publish", seed=seed)
                with reader.next(timeout=WAIT) as frame:
                    copy = slots[frame.index].clone()
                assert crc(copy.cpu().numpy()) == crc(pattern(seed, 1024))
            del slots


def test_a_graph_goes_on_when_its_weights_are_replaced(torch):
    graph = torch.cuda.CUDAGraph()
    with cugo.Reservation(1 << 20) as reservation:
        for value in (1, 2):
            with cugo.empty(1 << 18, torch.float32) as weights:
                torch.from_dlpack(weights).fill_(value)
                reservation.map(weights)
            if value == 1:
                stable = torch.from_dlpack(reservation.view(4, "float32"))
                stable + 1
                with torch.cuda.graph(graph):
                    result = stable + 1
            graph.replay()
            reservation.unmap()
            assert result.tolist() == [value + 1] * 4
