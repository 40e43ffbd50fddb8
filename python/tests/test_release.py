"""This package against that of the last release, whose source CUGO_TEST_RELEASE_PYTHON names."""

import os
import socket

import pytest

import cugo
from gopeer import WAIT
from simple import Array, block

ECHO = """
import socket, sys
import cugo, simple

assert cugo.__file__.startswith(sys.argv[2]), cugo.__file__
stream = simple.Stream()
with cugo.adopt(socket.socket(fileno=int(sys.argv[1]))) as conn:
    with conn.recv(stream=stream) as message:
        (byte,) = set(stream.read(message.buffers[0].ptr, 4096))
    stream.fill(simple.block(0), 4096, byte + 1)
    conn.send(simple.Array(simple.block(0), (4096,)), stream=stream)
conn.wait_closed(10)
"""


@pytest.mark.simulator
def test_arrays_go_to_the_release_and_come_back(child, stream):
    source = os.environ.get("CUGO_TEST_RELEASE_PYTHON")
    if not source:
        pytest.skip("CUGO_TEST_RELEASE_PYTHON does not name the release's package")
    ours, theirs = socket.socketpair()
    with theirs:
        path = os.pathsep.join([source, os.path.dirname(__file__)])
        fd = theirs.fileno()
        peer = child(ECHO, fd, source, env={"PYTHONPATH": path}, pass_fds=[fd])
    with cugo.adopt(ours) as conn:
        stream.hold()
        stream.fill(block(0), 4096, 7)
        conn.send(Array(block(0), (4096,)), stream=stream)
        stream.open()
        with conn.recv(stream=stream, timeout=WAIT) as message:
            assert stream.read(message.buffers[0].ptr, 4096) == b"\10" * 4096
    assert peer.wait(WAIT) == 0, peer.stderr.read()
