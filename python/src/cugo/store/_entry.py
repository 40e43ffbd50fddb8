"""An entry that is open."""

import functools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _background, _cuda, _imports, _streams
from .._buffer import Buffer, Hold, Memory
from .._cuda import Device
from .._errors import ClosedError, Error
from .._reservation import Reservation
from .._steps import Pause, Steps, run, run_async
from .._system import close_all
from .._wire import Descriptor, Kind
from . import _manifest, _protocol
from ._errors import AsleepError, LayoutError
from ._manifest import Manifest, Placed
from ._protocol import Exchange, Info, Packet


class Fetched(NamedTuple):
    """A version that is imported. It is held for the next server for as long as its memory is."""

    entry: Packet
    manifest: Manifest
    memory: Buffer


def fetch(
    path: str, exchange: Exchange, entry: Packet, device: Device, manifest: Manifest | None = None
) -> Fetched:
    """It takes over the exchange, whose fds are the version's."""
    _background.start()
    fds, exchange.fds = exchange.fds, []
    try:
        chunks = tuple(entry.get("chunks", ()))
        if not chunks or len(fds) != 1 + len(chunks):
            raise Error(f"entry {entry.get('name')!r} came without its files")
        if not all(entry.get(key) for key in ("name", "device", "id")):
            raise Error("an entry came without its name, its device or its id")
        manifest = manifest or _manifest.read(fds[0], sum(chunks))
        memory = Descriptor(Kind.FD, device.uuid, size=sum(chunks), chunks=chunks, fds=(*fds[1:],))
        with _cuda.relaxed():
            mapping = _imports.open_region(memory, None, True)
    except BaseException:
        close_all(fds)
        exchange.close()
        raise
    standing = _protocol.Standing(path, exchange, {**entry, "op": "restore"}, fds)

    def let_go() -> None:
        standing.stop()
        mapping.close()

    whole = Memory(device, mapping.ptr, mapping.size, read_only=True, transport=Kind.FD)
    return Fetched(entry, manifest, Buffer(Hold(let_go), whole))


class Stored(Buffer):
    """An entry's tensor. It knows its type and shape in the store, where a buffer has none such."""

    def __init__(self, hold: Hold, whole: Memory, placed: Placed) -> None:
        memory = whole._replace(ptr=whole.ptr + placed.offset, size=placed.size)
        super().__init__(hold, memory, placed.layout())
        self._stored_as = Placed(placed.dtype, placed.shape)


class Entry(Mapping[str, Buffer]):
    """One version of an entry, as a mapping from names to read-only buffers.

    It stays mapped, and counts as a reader, for as long as it or any tensor over it is alive.
    It comes from a `Client`: never construct one. As a context manager it closes itself.
    """

    def __init__(self, path: str, fetched: Fetched) -> None:
        self._path, self._device = path, fetched.memory._device
        self._entry, self._manifest = fetched.entry, fetched.manifest
        self._moving = threading.Lock()
        self._asking: dict[object, Exchange] = {}  # of the calls that a close ends
        with fetched.memory:
            self._reservation = Reservation(fetched.memory.size, device=self._device.ordinal)
            self._reservation.map(fetched.memory)
        self._awake = True
        site, name = self._reservation._site, self.info.name
        site.absent = functools.partial(
            AsleepError,
            f"entry {name!r} is asleep or being updated; call wake(), or let update() return",
        )
        site.unsendable = f"the tensor is in the store's entry {name!r}; send a copy with copy=True"

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def info(self) -> Info:
        """The version that is mapped, or was last."""
        return _protocol.info_of(self._entry)

    @property
    def metadata(self) -> dict[str, str]:
        """The writer's own text."""
        return dict(self._manifest.metadata or {})

    def __repr__(self) -> str:
        return f"<cugo.store.Entry {self.info.name!r}, version {self.info.version}>"

    def __len__(self) -> int:
        return len(self._manifest.tensors)

    def __iter__(self) -> Iterator[str]:
        return iter(self._manifest.tensors)

    def __getitem__(self, name: str) -> Buffer:
        placed, site = self._manifest.tensors[name], self._reservation
        whole = Memory(self._device, site.ptr, site.size, read_only=True, transport=Kind.FD)
        return Stored(self._held(), whole, placed)

    def _held(self) -> Hold:
        if (hold := self._reservation._hold) is None:
            raise ClosedError("the entry is closed")
        return hold

    def state_dict(self) -> dict[str, Any]:
        """PyTorch tensors, for `load_state_dict(..., assign=True)`. A write to one is a fault."""
        import torch

        torch.cuda.init()
        self._held().use(_streams.current(self._device)[0])
        tensors: dict[str, Any] = {}
        for name, t in self._manifest.tensors.items():
            if t.tied_to in tensors and self._manifest.tensors[t.tied_to][:2] == t[:2]:
                tensors[name] = tensors[t.tied_to]
            else:
                capsule = self[name].__dlpack__(stream=-1, max_version=(1, 0))
                tensors[name] = torch.from_dlpack(capsule)
        return tensors

    def wait_newer(self, *, timeout: float | None = None) -> Info:
        """Wait until another version is current, and describe it. `update` moves to it.

        A `close` ends the wait with ClosedError.
        """
        return run(self._wait_newer(), timeout, "a newer version")

    async def wait_newer_async(self) -> Info:
        """`wait_newer` for asyncio."""
        return await run_async(self._wait_newer())

    def _call(self, op: str) -> Steps[Exchange]:
        request = {"op": op, **{key: self._entry[key] for key in ("name", "device", "id")}}
        call = object()

        def watch(exchange: Exchange) -> None:
            self._asking[call] = exchange
            self._held()  # a later close hangs up, and the next attempt then ends here

        try:
            return (yield from _protocol.call(self._path, request, watch=watch))
        finally:
            self._asking.pop(call, None)

    def _wait_newer(self) -> Steps[Info]:
        exchange = yield from self._call("wait")
        exchange.close()
        return _protocol.info_of(exchange.answer)

    def update(self, *, streams: Iterable[object] = (), timeout: float | None = None) -> None:
        """Put the current version at the same addresses, so tensors and captured graphs go on.

        It first waits for the work on `streams`, on the current stream, and on those that were
        current when tensors were made. No work on the tensors may be queued until it returns.

        An entry that is asleep takes note of the version, and sleeps on. After LayoutError,
        NotFoundError or TimeoutError the entry is as it was.
        """
        steps = self._map_current(tuple(streams), wake=False)
        run(self._alone(steps), timeout, "the store, or the streams")

    def _alone(self, steps: Steps[None]) -> Steps[None]:
        pause = Pause()
        while not self._moving.acquire(blocking=False):
            yield pause
        try:
            yield from steps
        finally:
            self._moving.release()
            _background.record_fences()  # lets go of the version that is no longer mapped

    def _map_current(self, streams: Sequence[object], *, wake: bool) -> Steps[None]:
        self._held()
        if wake and self._awake:
            return
        exchange = yield from self._call("open")
        if self._awake and exchange.answer.get("id") == self._entry["id"]:
            exchange.close()
            return
        new = fetch(self._path, exchange, exchange.answer, self._device)
        with new.memory:
            if differing := _manifest.differences(self._manifest, new.manifest):
                name, version = new.entry["name"], new.entry.get("version", 0)
                raise LayoutError(f"version {version} of {name!r} has another layout: {differing}")
            if new.memory.size > self._reservation.size:
                raise LayoutError("the new version has more memory than the addresses hold")
            if wake or self._awake:
                yield from self._sleep(streams)
                self._reservation.map(new.memory)
                self._awake = True
            self._entry, self._manifest = new.entry, new.manifest

    def sleep(self, *, streams: Iterable[object] = (), timeout: float | None = None) -> None:
        """Wait for the streams as `update` does, and let go of the memory but not its addresses.

        Until `wake`, its buffers raise AsleepError, work on a tensor is a kernel fault, and the
        entry cannot refill a server.
        """
        run(self._alone(self._sleep(tuple(streams))), timeout, "the streams")

    def _sleep(self, streams: Sequence[object]) -> Steps[None]:
        self._held()
        yield from self._reservation._unmap(streams)
        self._awake = False

    def wake(self, *, timeout: float | None = None) -> None:
        """End a sleep with the version that is current now. It does nothing if the entry is awake.

        After LayoutError, NotFoundError or TimeoutError the entry is still asleep.
        """
        steps = self._map_current((), wake=True)
        run(self._alone(steps), timeout, "the store, or the streams")

    def close(self) -> None:
        """It does not wait, and buffers and tensors stay valid."""
        self._reservation.close()
        if not _background.inherited():
            for exchange in self._asking.copy().values():
                exchange.hang_up()

    def __enter__(self) -> "Entry":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
