"""This package against the last release's, whose source CUGO_TEST_RELEASE_PYTHON names.

`make check-release` runs it. Its name keeps it out of other runs, which have no release.
"""

import os
import socket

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


def test_arrays_go_to_the_release_and_come_back(child, stream):
    source = os.environ["CUGO_TEST_RELEASE_PYTHON"]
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
