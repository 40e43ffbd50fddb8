"""What an error keeps alive, and what a torn message may not become."""

import asyncio
import gc
import socket

import numpy
import pytest

import cugo
from gopeer import BRIEF, WAIT, buffer


def soon(awaitable):
    return asyncio.run(asyncio.wait_for(awaitable, BRIEF))


FAILURES = {
    "download": lambda b, conn: b.download(timeout=0),
    "download of a view": lambda b, conn: b.view(4).download(timeout=0),
    "download_async": lambda b, conn: soon(b.view(4).download_async()),
    "upload": lambda b, conn: b.view(4).upload(numpy.zeros(4, "u1"), timeout=0),
    "upload_async": lambda b, conn: soon(b.view(4).upload_async(numpy.zeros(4, "u1"))),
    "view": lambda b, conn: b.view(4).view(5),
    "dlpack": lambda b, conn: b.view(4).__dlpack__(copy=True),
    "send": lambda b, conn: conn.send(b.view(4)),
    "try_send": lambda b, conn: conn.try_send(b.view(4)),
    "send_async": lambda b, conn: asyncio.run(conn.send_async(b.view(4))),
    "map": lambda b, conn: cugo.Reservation(1).map(b.view(4, offset=4)),
}


@pytest.mark.parametrize("call", FAILURES)
@pytest.mark.parametrize("torn", [False, True])
def test_an_error_that_is_kept_keeps_no_lease(go, conn, stream, call, torn):
    go("hold")
    go.send(buffer("arena"))
    gc.disable()
    try:
        with cugo.adopt((ends := socket.socketpair())[0]) as onward, cugo.adopt(ends[1]):
            message = conn.recv(stream=stream, timeout=WAIT)
            if torn:
                conn.abort()
            with pytest.raises((cugo.Error, TimeoutError, ValueError, BufferError)) as kept:
                FAILURES[call](message.buffer, onward)
        message.close(), conn.close()
        go("open"), go("shutdown")
        conn.wait_closed(WAIT)
    finally:
        gc.enable()
    assert kept.value.__traceback__


def test_an_error_that_is_being_handled_keeps_its_variables():
    def fail(reason):
        raise KeyError(reason)

    try:
        fail("mine")
    except KeyError as error:
        with pytest.raises(ValueError, match="do not lie"):
            cugo.empty(1).view(2)
        trace = error.__traceback__
    assert trace.tb_next.tb_frame.f_locals["reason"] == "mine"


def test_a_copy_of_a_torn_message_is_refused(go, conn, stream):
    go("hold")
    go.send(buffer("arena"))
    message, ends = conn.recv(stream=stream, timeout=WAIT), socket.socketpair()
    conn.abort()
    with cugo.adopt(ends[0]) as onward, cugo.adopt(ends[1]), pytest.raises(cugo.PeerLostError):
        onward.send(message.buffer, copy=True)
    message.close()
    go("open"), go("shutdown")
