import errno
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cugo
from cugo import _sockets
from gopeer import BRIEF, WAIT, GoError, crc


def test_connect_to_go(go, path):
    go("listen", path=path)
    with cugo.connect(path, timeout=WAIT) as conn:
        go("accept")
        go.send(meta=b"hi")
        assert conn.recv(timeout=WAIT).meta == b"hi"


@pytest.mark.parametrize("abstract", [False, True])
def test_go_connects_past_a_silent_client(go, path, abstract):
    name = "@" + path if abstract else path
    with cugo.listen(name) as listener, socket.socket(socket.AF_UNIX) as silent:
        silent.connect("\0" + path if abstract else path)
        with ThreadPoolExecutor() as pool:
            dialled = pool.submit(go, "dial", path=name)
            conn = listener.accept(WAIT)
            dialled.result()
    with conn:
        conn.send(meta=b"hi")
        assert go("recv")["meta"] == crc(b"hi")
    assert not os.path.exists(path)


def test_a_silent_client_is_dropped(path, monkeypatch):
    monkeypatch.setattr(_sockets, "_HELLO_WAIT", 0.01)
    with cugo.listen(path) as listener, socket.socket(socket.AF_UNIX) as silent:
        silent.connect(path)
        silent.settimeout(WAIT)
        with pytest.raises(TimeoutError):
            listener.accept(2 * BRIEF)
        assert b"no greeting" in b"".join(iter(lambda: silent.recv(4096), b""))


def test_a_user_who_is_not_allowed_is_told(go, path):
    seen = []
    with ThreadPoolExecutor() as pool:
        with cugo.listen(path, allow=seen.append) as listener:
            accepting = pool.submit(listener.accept, WAIT)
            with pytest.raises(cugo.RefusedError, match="may not connect"):
                cugo.connect(path, timeout=WAIT)
            with pytest.raises(GoError, match=r"^refused"):
                go("dial", path=path)
        with pytest.raises(cugo.ClosedError):
            accepting.result()
    assert seen == [os.geteuid()] * 2


def test_only_a_stale_socket_is_replaced(path):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(path)
    with cugo.listen(path):
        assert os.stat(path).st_mode & 0o777 == 0o600
        with pytest.raises(OSError, match="listens there") as live:
            cugo.listen(path)
        assert (live.value.errno, os.path.exists(path)) == (errno.EADDRINUSE, True)
    with open(path, "w"), pytest.raises(FileExistsError):
        cugo.listen(path)


def test_connect_fails_clearly(path):
    with pytest.raises(FileNotFoundError, match=path):
        cugo.connect(path)
    with cugo.listen(path), pytest.raises(TimeoutError, match="greeting"):
        cugo.connect(path, timeout=BRIEF)
    with pytest.raises(ValueError, match="max_leases"):
        cugo.connect(path, max_leases=0)


def test_adopt_leaves_what_it_turns_down():
    a, b = socket.socketpair(type=socket.SOCK_DGRAM)
    with a, b:
        with pytest.raises(ValueError, match="Unix stream"):
            cugo.adopt(a.fileno())
        a.send(b"open")
        assert b.recv(4) == b"open"


def test_both_ends_in_python_write_at_once():
    a, b = socket.socketpair()
    with cugo.adopt(a.detach(), max_leases=4) as left, cugo.adopt(b, max_leases=4) as right:
        metas = [bytes([i]) * 300_000 for i in range(20)]
        senders = [
            threading.Thread(target=lambda c=conn: [c.send(meta=m, timeout=WAIT) for m in metas])
            for conn in (left, right)
        ]
        for sender in senders:
            sender.start()
        for meta in metas:
            assert left.recv(timeout=WAIT).meta == right.recv(timeout=WAIT).meta == meta
        for sender in senders:
            sender.join()
    left.wait_closed(WAIT)
    right.wait_closed(WAIT)


NOBODYS_LISTENER = """
import os, sys, cugo
assert os.geteuid() == 65534
seen = []
with cugo.listen(sys.argv[1], allow=lambda uid: seen.append(uid) or uid == 65534) as listener:
    print(flush=True)
    if os.fork() == 0:
        sys.stdin.readline()
        cugo.connect(sys.argv[1], timeout=10)
        os._exit(0)
    listener.accept(10).close()
print(seen)
"""


def test_nobody_does_not_admit_unmapped_users(path):
    """In a user namespace, every user that is not mapped has the id of nobody."""
    as_nobody = ["unshare", "--map-user=65534"]
    if os.geteuid() != 0 or subprocess.run([*as_nobody, "true"], check=False).returncode:
        pytest.skip("needs root and user namespaces")
    command = [*as_nobody, sys.executable, "-c", NOBODYS_LISTENER, "@" + path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as server:
        server.stdout.readline()
        if (stranger := os.fork()) == 0:
            try:
                os.setuid(12345)
                with socket.socket(socket.AF_UNIX) as sock:
                    sock.connect("\0" + path)
                    os._exit(b"may not connect" not in sock.recv(4096))
            finally:
                os._exit(1)
        assert os.waitpid(stranger, 0)[1] == 0
        assert server.communicate("\n", WAIT)[0].strip() == "[-1, 65534]"
