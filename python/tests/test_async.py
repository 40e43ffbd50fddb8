import asyncio
import inspect
import random
import socket
import time

import numpy
import pytest

import cugo
from cugo import _imports
from gopeer import BRIEF, WAIT, buffer, crc, pattern


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 2 * WAIT))


async def times_out(awaitable, seconds=BRIEF):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(seconds):
            await awaitable


def test_a_receive_that_times_out_swallows_nothing(go, conn):
    async def main():
        await times_out(conn.recv_async())
        go.send(buffer("arena"), meta=b"a")
        go.send(meta=b"b")
        go("close")
        return [message.meta async for message in conn]

    assert run(main()) == [b"a", b"b"]


def test_a_slow_import_neither_stalls_the_loop_nor_is_lost(go, conn, monkeypatch):
    open_region = _imports.open_region
    monkeypatch.setattr(_imports, "open_region", lambda *a: time.sleep(0.5) or open_region(*a))

    async def main():
        go.send(buffer("fd", seed=4))
        await times_out(conn.recv_async(), 0.05)  # a stalled loop would get the message
        with await conn.recv_async() as message:
            return await message.buffer.download_async()

    assert crc(run(main())) == crc(pattern(4, 4096))


def test_waits_for_the_gpu_and_the_peer_can_be_cancelled(go, stream):
    async def main(conn):
        go("hold")
        go.send(buffer("fd"))
        await times_out(conn.recv_async(whole=True))
        message = await conn.recv_async(stream=stream)
        await times_out(message.wait_async())
        await times_out(message.buffer.download_async(stream=stream))
        go("open")
        await message.wait_async()
        lease = await conn.send_async(meta=b"first")
        await times_out(conn.send_async(cugo.empty(8), meta=b"never"))
        await times_out(lease.wait_async())
        await times_out(conn.wait_closed_async())
        go("recv"), go("release")
        await lease.wait_async()
        await conn.send_async(meta=b"second")
        assert go("recv")["meta"] == crc(b"second")
        assert (await conn.peer_async()).pid == go.pid

    with go.connect(max_leases=1) as conn:
        run(main(conn))


def test_a_listener_serves_clients_on_one_loop(path):
    async def main():
        with cugo.listen(path) as listener:
            await times_out(listener.accept_async())
            clients = asyncio.gather(*(cugo.connect_async(path) for _ in range(5)))
            served = await asyncio.gather(*(listener.accept_async() for _ in range(5)))
            for number, conn in enumerate(await clients):
                await conn.send_async(meta=bytes([number]))
            got = sorted([(await conn.recv_async()).meta for conn in served])
            accepting = asyncio.ensure_future(listener.accept_async())
            await asyncio.sleep(0.01)
        with pytest.raises(cugo.ClosedError):
            await accepting
        return got

    assert run(main()) == [bytes([number]) for number in range(5)]


async def despite_cancels(rng, start):
    """Repeat a call, and cancel it at a random moment, until it gets through."""
    cancels = 0
    while True:
        task = asyncio.ensure_future(start())
        for _ in range(rng.randrange(4)):
            await asyncio.sleep(rng.choice([0, 0, 0.001]))
        if not task.cancel():
            return task.result(), cancels
        await asyncio.wait([task])
        assert task.cancelled()
        cancels += 1


def test_random_cancels_lose_and_repeat_nothing():
    rng, count = random.Random(1), 150
    left, right = (cugo.adopt(s, rings=True, max_leases=3) for s in socket.socketpair())

    def value(b):
        return int(b.view(1, "int32").download()[0])

    async def write():
        with cugo.Ring(2, 4) as ring:
            await despite_cancels(rng, lambda: ring.add_reader_async(left))
            for n in range(count):
                b = cugo.empty(rng.choice([4, 1 << 20]))
                b.view(1, "int32").upload(numpy.int32([n]))
                await despite_cancels(rng, lambda b=b: left.send_async(b))
                slot, _ = await despite_cancels(rng, ring.acquire_async)
                slot.view(1, "int32").upload(numpy.int32([-n]))
                ring.publish()

    async def read():
        reader, cancelled = await despite_cancels(rng, right.join_ring_async)
        with reader:
            for n in range(count):
                message, cancels = await despite_cancels(rng, right.recv_async)
                frame, more = await despite_cancels(rng, reader.next_async)
                with message, frame:
                    assert (value(message.buffer), value(frame.buffer)) == (n, -n)
                cancelled += cancels + more
            assert [frame async for frame in reader] == []
        assert cancelled > count

    async def main():
        await asyncio.gather(write(), read())

    with left, right:
        run(main())
        assert (left.totals().sent, right.totals().received) == (count + 1, count + 1)


def test_async_with_closes_and_leaves_transfers_open(go):
    async def main():
        async with go.connect() as conn:
            go.send(buffer(seed=2))
            message = await conn.recv_async()
        with pytest.raises(cugo.ClosedError):
            await conn.send_async()
        with message:
            assert crc(await message.buffer.download_async()) == crc(pattern(2, 4096))
        await conn.wait_closed_async()

    run(main())


def test_every_twin_has_help():
    exported = [getattr(module, name) for module in (cugo, cugo.store) for name in module.__all__]
    for owner in (cugo, *filter(inspect.isclass, exported)):
        for name, twin in inspect.getmembers(owner, inspect.iscoroutinefunction):
            assert name.startswith("_") or twin.__doc__, (owner, name)
