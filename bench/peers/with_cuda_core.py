"""The benchmark's work with cuda.core. Whatever can be made once is made once."""

import ctypes
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import cuda.core
from cuda.core import (
    Buffer,
    Device,
    DeviceMemoryResource,
    DeviceMemoryResourceOptions,
    LaunchConfig,
    LegacyPinnedMemoryResource,
    ObjectCode,
    launch,
)

VERSION = cuda.core.__version__
MAX_POOL = 8 << 30


class Side:
    """What both processes need."""

    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe
        self.device = Device(0)
        self.device.set_current()
        self.stream = self.device.create_stream()

    def expect(self, buffer: Any, want: int) -> None:
        """Checks the first word of a buffer."""
        host = LegacyPinnedMemoryResource().allocate(4, stream=self.stream)
        Buffer.from_handle(int(buffer.handle), 4).copy_to(host, stream=self.stream)
        self.stream.sync()
        got = ctypes.c_uint32.from_address(int(host.handle)).value
        host.close()
        if got != want:
            raise ValueError(f"wrong result: {got}, not {want}")


class Sender(Side):
    """The first process."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__(pipe)
        self.code = ObjectCode.from_ptx(Path(__file__).with_name("kernels.ptx").read_bytes())
        self.event = self.device.create_event()
        self.word = self.device.memory_resource.allocate(4, stream=self.stream)
        options = DeviceMemoryResourceOptions(ipc_enabled=True, max_size=MAX_POOL)
        self.shared = DeviceMemoryResource(self.device, options)
        self.mark = 0
        pipe.send(self.shared)

    def launch(self, _size: int, n: int, wait: bool = False) -> int:
        """Launches the kernel that cugo and C launch."""
        stream, kernel, word = self.stream, self.code.get_kernel("add_words"), self.word
        config, count, value = LaunchConfig(grid=1, block=1), ctypes.c_uint64(1), ctypes.c_uint32(1)
        word.fill(0, stream=stream)
        stream.sync()
        start = perf_counter_ns()
        for _ in range(n):
            launch(stream, config, kernel, word, count, value)
            if wait:
                stream.sync()
        took = perf_counter_ns() - start
        self.expect(word, n)
        return took

    def launch_wait(self, size: int, n: int) -> int:
        """Launches and waits."""
        return self.launch(size, n, wait=True)

    def record(self, _size: int, n: int) -> int:
        """Records one event again and again."""
        record, event = self.stream.record, self.event
        start = perf_counter_ns()
        for _ in range(n):
            record(event)
        return perf_counter_ns() - start

    def allocate(self, size: int, n: int) -> int:
        """Allocates from the device's pool, and frees."""
        allocate, stream = self.device.memory_resource.allocate, self.stream
        start = perf_counter_ns()
        for _ in range(n):
            allocate(size, stream=stream).close()
        return perf_counter_ns() - start

    def send(self, size: int, n: int) -> int:
        """Sends n buffers of one size."""
        return self.send_each([size] * n)

    def send_each(self, sizes: list[int]) -> int:
        """Sends descriptors of a pool that has crossed already. The first is a check."""
        self.mark = self.mark % 255 + 1
        self.pipe.send((len(sizes), self.mark))
        self.lend(sizes[0], self.mark)
        self.lend(sizes[0], 0)  # the check left the pool cold
        start = perf_counter_ns()
        for size in sizes:
            self.lend(size, 0)
        return perf_counter_ns() - start

    def lend(self, size: int, mark: int) -> None:
        """Frees a new buffer once the receiver has freed its import."""
        buffer = self.shared.allocate(size, stream=self.stream)
        if mark:
            buffer.fill(mark, stream=self.stream)
            self.stream.sync()
        self.pipe.send(buffer.ipc_descriptor)
        self.pipe.recv_bytes()
        buffer.close()


class Receiver(Side):
    """The second process."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__(pipe)
        self.mapped = pipe.recv()

    def receive(self, n: int, mark: int) -> None:
        """Imports, closes and answers."""
        for i in range(n + 2):
            buffer = Buffer.from_ipc_descriptor(self.mapped, self.pipe.recv(), stream=self.stream)
            if i == 0:
                self.expect(buffer, mark * 0x01010101)
            buffer.close()
            self.stream.sync()  # the driver wants the import freed before the export
            self.pipe.send_bytes(b"x")
