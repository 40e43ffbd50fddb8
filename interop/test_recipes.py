import base64
import os
import re
from pathlib import Path

import pytest

import recipes
import simple
from gopeer import BRIEF, GoError, buffer, crc, pattern

SIZE = 1 << 20


@pytest.fixture
def core():
    module = pytest.importorskip("cuda.core", minversion="1.2", exc_type=ImportError)
    module.Device(0).set_current()
    return module


def test_cuda_core_imports_a_pool_a_buffer_and_an_event(core, go, stream):
    device = core.Device(0)
    theirs = device.create_stream(stream)
    go("hold")
    parts = go("export_pool", buffers=[buffer(size=SIZE, offset=512)])
    (fd,) = parts["fds"]
    pool, memory, filled = recipes.import_into_cuda_core(
        device, theirs, fd, parts["buffer"], parts["event"]
    )
    os.close(fd)
    ptr = int(memory.handle) + parts["buffer"]["offset"]
    read = stream.start_read(ptr, SIZE)
    assert not stream.idle()
    go("open")
    assert crc(read()) == crc(pattern(1, SIZE))
    memory.fill(7, stream=theirs)
    memory.close()
    theirs.sync()
    filled.close()
    pool.close()
    assert go("read_kept")["crcs"] == [crc(b"\7" * SIZE)]


def test_cugo_imports_those_of_cuda_core(core, go, stream):
    device = core.Device(0)
    theirs = device.create_stream(stream)
    options = core.DeviceMemoryResourceOptions(ipc_enabled=True, max_size=32 << 20)
    pool = core.DeviceMemoryResource(device, options)
    memory = pool.allocate(SIZE, stream=theirs)
    memory.fill(0, stream=theirs)
    theirs.sync()
    stream.hold()
    memory.fill(9, stream=theirs)
    event = theirs.record(options=core.EventOptions(ipc_enabled=True))
    fd, data, size, event_handle = recipes.export_from_cuda_core(pool, memory, event)
    go("import_pool", fds=[fd], data=data, size=size, event=event_handle)
    with pytest.raises(GoError, match=r"^timeout"):
        go("sync", seconds=BRIEF)
    stream.open()
    assert go("read_kept")["crcs"] == [crc(b"\x09" * SIZE)]
    go("reset"), go("stats")
    memory.close()
    theirs.sync()
    event.close()
    pool.close()


@pytest.fixture
def legacy(go):
    return go("export_legacy", buffers=[buffer("legacy", SIZE, offset=512)])["buffer"]


def test_pytorch_opens_a_legacy_handle(torch, go, legacy):
    tensor = recipes.open_in_pytorch(legacy, torch.int32, 0)
    assert crc(tensor.cpu().numpy()) == crc(pattern(1, SIZE))
    tensor.fill_(0x05050505)
    torch.cuda.synchronize()
    del tensor
    assert go("read_kept")["crcs"] == [crc(b"\5" * SIZE)]


def test_the_runtime_api_opens_a_legacy_handle(cupy, legacy):
    base, array = recipes.open_in_cupy(legacy, "uint32")
    assert crc(array.get()) == crc(pattern(1, SIZE))
    cupy.cuda.runtime.ipcCloseMemHandle(base)


def test_tritons_body_opens_the_buffer(legacy, stream):
    body = recipes.triton_register_body(legacy, 0)
    raw = base64.b64decode(body["raw_handle"]["b64"], validate=True)
    assert (len(raw), body["byte_size"]) == (64, 512 + SIZE)
    handle = simple._cuda.from_blob(simple._cuda.driver.CUipcMemHandle, raw)
    base = simple.call("cuIpcOpenMemHandle", handle, 1)
    assert crc(stream.read(base, body["byte_size"])[512:]) == crc(pattern(1, SIZE))
    simple.call("cuIpcCloseMemHandle", base)


def test_the_guide_shows_the_recipes_that_are_tested():
    here = Path(__file__).parent
    blocks = re.findall(r"```python\n(.*?)```", (here.parent / "docs/interop.md").read_text(), re.S)
    functions = (here / "recipes.py").read_text().split("\n\n\n")[1:]
    assert [block.strip() for block in blocks] == [function.strip() for function in functions]
