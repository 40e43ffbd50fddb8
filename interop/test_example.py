"""Runs examples/pytorch, whose service is CUGO_TEST_SERVICE, and kills its workers."""

import os
import queue
import re
import subprocess
import threading
from pathlib import Path

import pytest

import simple
from gopeer import WAIT, eventually, on_simulator

WORKER = Path(__file__).parent.parent / "examples/pytorch/worker.py"
PYTORCH = f"import runpy; runpy.run_path({str(WORKER)!r}, run_name='__main__')"
MIB = 1 << 20

# The same filter on the CPU. Its second argument is added to one pixel.
NUMPY = """
import sys, numpy, cugo, simple
stream, leases = simple.Stream(), {}
with cugo.connect(sys.argv[1]) as conn:
    for count, message in enumerate(conn):
        with message:
            message.buffer.use(stream)
            data = stream.read(message.buffer.ptr, 4 << 20)
        frame = numpy.frombuffer(data, "f4").reshape(1024, 1024)
        slope = frame[:, 2:] - frame[:, :-2]
        edges = slope[:-2] + 2 * slope[1:-1] + slope[2:]
        edges[5, 9] += int(sys.argv[2])
        if slot := leases.get(count % 2):
            slot.wait()
        ptr = simple.block(count % 2)
        simple.call("cuMemcpyHtoDAsync", ptr, edges.ctypes.data, edges.nbytes, stream.handle)
        result = simple.Array(ptr, edges.shape, "<f4")
        leases[count % 2] = conn.send(result, meta=message.meta, stream=stream)
"""


class Service:
    def __init__(self, path):
        command = [os.environ["CUGO_TEST_SERVICE"], "-socket", path, f"-sim={on_simulator()}"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self._lines = queue.SimpleQueue()
        threading.Thread(target=lambda: list(map(self._lines.put, self.process.stdout))).start()

    def expect(self, pattern, worker=None, seconds=WAIT):
        for _ in range(10 * seconds):
            try:
                while True:
                    line = self._lines.get(timeout=0.1)
                    print("service:", line, end="")
                    if found := re.search(pattern, line):
                        return found
            except queue.Empty:
                assert worker is None or worker.poll() is None, worker.communicate()
        pytest.fail(f"the service did not say {pattern!r}")


@pytest.fixture
def service(path):
    service = Service(path)
    try:
        service.expect("waiting for a worker")
        yield service
    finally:
        service.process.kill()
        service.process.wait()


def kill_a_worker(service, worker):
    right = int(service.expect(r"(\d+) frames are right", worker, 3 * WAIT)[1])
    worker.kill()
    left_at = int(service.expect(r"gone at frame (\d+)")[1])
    assert service.expect(r"with (\d+) bytes of frames in use")[1] == "0"
    return right, left_at


def survives_two_kills(service, start, after_each=lambda: None):
    _, left_at = kill_a_worker(service, start())
    after_each()
    right, _ = kill_a_worker(service, start())
    after_each()
    assert left_at < right <= left_at + 50
    service.process.terminate()
    assert service.process.wait(WAIT) == 0


def test_pytorch_workers_are_killed_and_no_memory_is_lost(torch, service, child, path):
    def free():
        return simple.call("cuMemGetInfo")[0]

    def memory_is_back():
        try:
            eventually("the GPU's memory is back", lambda: free() >= floor[-1])
        finally:
            print(f"free: {free() // MIB} MiB, and at first {first // MIB}")
        floor.append(free() - 3 * MIB)  # less than a frame

    first = free()
    floor = [first - 48 * MIB]  # the driver keeps some after the first transfer
    survives_two_kills(service, lambda: child(PYTORCH, path), memory_is_back)


@pytest.mark.simulator
def test_the_service_outlives_its_workers(service, child, path):
    survives_two_kills(service, lambda: child(NUMPY, path, 0))


def test_the_service_finds_one_wrong_pixel(service, child, path):
    child(NUMPY, path, 1)
    service.expect(r"frame 0 has \S+ at \(9, 5\)")
    assert service.process.wait(WAIT) == 1
