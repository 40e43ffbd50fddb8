"""A store's server, which is the command that CUGO_TEST_COMMAND names."""

import os
import subprocess

import cugo.store
from gopeer import WAIT, eventually


class Server:
    def __init__(self, path):
        self.path = path
        self.start()

    def _command(self, name, *args):
        return [os.environ["CUGO_TEST_COMMAND"], name, "--socket", self.path, *map(str, args)]

    def start(self):
        self.process = subprocess.Popen(self._command("serve"), stderr=subprocess.DEVNULL)
        eventually("the server answers", self._connects)

    def _connects(self):
        try:
            self.store = cugo.store.connect(self.path, timeout=WAIT)
        except cugo.store.NoServerError:
            return False
        return True

    def kill(self):
        self.process.kill()
        self.process.wait()

    def attempt(self, name, *args):
        """Run a command, on the same libcuda.so.1 as this process."""
        driver = ("--driver", "gpu") if name in ("load", "save") else ()
        command = self._command(name, *driver, *args)
        # A GPU that other tests share is slow to make a context, and to switch to it.
        return subprocess.run(command, capture_output=True, text=True, timeout=6 * WAIT)

    def run(self, name, *args):
        done = self.attempt(name, *args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def readers(self):
        return {info.name: info.readers for info in self.store.list(timeout=WAIT)}
