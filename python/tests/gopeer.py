"""Drives interop/peer, the Go side of the tests, and its twin in Python."""

import base64
import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy

import cugo

WAIT = 10  # for what must happen
BRIEF = 0.15  # for what must not


def on_simulator():
    return hasattr(ctypes.CDLL("libcuda.so.1"), "cugo_sim_live")


def pattern(seed, size):
    """The words that the peer fills a buffer with."""
    x = numpy.arange(size // 4, dtype="u4") * numpy.uint32(0x9E3779B1)
    x += numpy.uint32((seed * 0x85EBCA6B + 1) % 2**32)
    return x ^ x >> 15


def crc(data):
    return zlib.crc32(bytes(data) if isinstance(data, bytes | bytearray) else data.tobytes())


def buffer(kind="pool", size=4096, seed=1, offset=0, **tensor):
    return {"kind": kind, "size": size, "seed": seed, "offset": offset, "tensor": tensor}


def element(code, bits):
    return code << 8 | bits


def eventually(what, condition):
    end = time.monotonic() + WAIT
    while not (result := condition()):
        assert time.monotonic() < end, f"waited {WAIT} s until {what}"
        time.sleep(0.002)
    return result


def innermost(pid):
    """The process that `unshare --fork` has started, or `pid` itself."""
    if Path(f"/proc/{pid}/comm").read_text() != "unshare\n":
        return pid
    return int(eventually("it has forked", Path(f"/proc/{pid}/task/{pid}/children").read_text))


def python(script, *args, prefix=(), **options):
    """Start a Python process that can import the tests' helpers."""
    path = os.pathsep.join([os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")])
    env = {**os.environ, "PYTHONPATH": path, **options.pop("env", {})}
    command = [*prefix, sys.executable, "-X", "faulthandler", "-c", script, *map(str, args)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=env, text=True, **pipes, **options)


class GoError(Exception):
    """Its text starts with the kind of the Go error."""


class Peer:
    def __init__(self, language="go", prefix=()):
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.settimeout(2 * WAIT)
        with theirs:
            command = [os.environ["CUGO_TEST_PEER"], f"-sim={on_simulator()}"]
            if language == "python":
                command = [sys.executable, Path(__file__).with_name("pypeer.py")]
            self.process = subprocess.Popen([*prefix, *command], stdin=theirs)

    @property
    def pid(self):
        return innermost(self.process.pid)

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        eventually("it has stopped", lambda: ") T " in Path(f"/proc/{self.pid}/stat").read_text())

    def __call__(self, op, fds=(), **arguments):
        request = json.dumps(
            {"op": op, **arguments}, default=lambda b: base64.b64encode(b).decode()
        )
        socket.send_fds(self._control, [request.encode()], fds)
        data, received, _, _ = socket.recv_fds(self._control, 1 << 18, 8)
        assert data, f"the peer exited with {self.process.wait()} during {op}"
        reply = json.loads(data) or {}
        if "error" in reply:
            raise GoError(f"{reply['kind']}: {reply['error']}")
        return {**reply, "fds": received}

    def socket(self):
        """Give the peer one end of a pair, and return the other."""
        ours, theirs = socket.socketpair()
        with theirs:
            self("adopt", fds=[theirs.fileno()])
        return ours

    def connect(self, **options):
        return cugo.adopt(self.socket(), **options)

    def send(self, *buffers, **arguments):
        self("send", buffers=buffers, **arguments)

    def stat(self, name):
        return self("stats")[name]

    def await_stats(self, **wanted):
        eventually(f"the peer has {wanted}", lambda: wanted.items() <= self("stats").items())

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._control.close()


def start(child, go, script):
    """Run a script whose `conn` leads to the Go peer."""
    head = "import os, sys, cugo, numpy, simple\nconn = cugo.adopt(int(sys.argv[1]), rings=True)\n"
    with go.socket() as sock:
        return child(head + script, sock.fileno(), pass_fds=[sock.fileno()])
