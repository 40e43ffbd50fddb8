"""Two workers serve a model from the store, through a new version and the deaths of others."""

import queue
import subprocess
import threading

import numpy
import pytest

import simple
from gopeer import WAIT, eventually

# A worker says which version it has, each time that its answer was exactly the expected one.
WORKER = """
import contextlib, sys, numpy, cugo.store
socket, root = sys.argv[1:]
{prepare}
print("ready", flush=True)
input()
entry = cugo.store.connect(socket).open("model")
{build}
while True:
    version = entry.info.version
    assert (logits() == numpy.load(f"{{root}}/{{version}}.npy")).all()
    print(version, flush=True)
    with contextlib.suppress(TimeoutError):
        entry.wait_newer(timeout=0.02)
        entry.update()
"""
LLAMA = WORKER.format(
    prepare="""
import torch, transformers
transformers.LlamaForCausalLM
ids = torch.arange(32, device="cuda")[None]
square = torch.ones(32, 32, dtype=torch.bfloat16, device="cuda")
(square @ square).cpu()
""",
    build="""
model = cugo.store.load_model(entry, f"{root}/1")
assert model.lm_head.weight.data_ptr() == entry["model.embed_tokens.weight"].ptr
logits = lambda: model(ids).logits.float().cpu().numpy()
""",
)
SMALL = WORKER.format(
    prepare="""
import gopeer, simple
stream, free = simple.Stream(), simple.call("cuMemGetInfo")[0]
""",
    build="""
assert not gopeer.on_simulator() or simple.call("cuMemGetInfo")[0] == free
logits = lambda: entry["embed"].download()[:32] @ entry["head"].download()
""",
)


def save_llamas(torch, root):
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=2048, intermediate_size=5632, num_hidden_layers=12, tie_word_embeddings=True
    )
    for version in (1, 2):
        torch.manual_seed(version)
        with torch.device("cuda"):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.save_pretrained(root / str(version), max_shard_size="500MB")
        model = transformers.AutoModelForCausalLM.from_pretrained(root / str(version)).cuda()
        with torch.no_grad():
            logits = model(torch.arange(32, device="cuda")[None]).logits
        numpy.save(root / f"{version}.npy", logits.float().cpu().numpy())


def save_small_models(root):
    save_file = pytest.importorskip("safetensors.numpy").save_file
    for version in (1, 2):
        embed, head = numpy.random.default_rng(version).integers(99, size=(2, 1024, 1024))
        (root / str(version)).mkdir()
        save_file({"embed": embed, "head": head}, root / str(version) / "model.safetensors")
        numpy.save(root / f"{version}.npy", embed[:32] @ head)


class Worker:
    def __init__(self, process):
        self.process, self._lines = process, queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line.strip())
        self._lines.put(None)

    def says(self, wanted):
        while (line := self._lines.get(timeout=3 * WAIT)) != str(wanted):
            assert line is not None, self.process.stderr.read()

    def goes_on_with(self, version):
        while self._lines.qsize() > 1:
            self._lines.get()
        for _ in range(3):
            self.says(version)

    def attach(self, version):
        print(file=self.process.stdin, flush=True)
        self.says(version)


def serve(server, child, script, root, save):
    def free():
        return simple.call("cuMemGetInfo")[0]

    def start():
        return Worker(child(script, server.path, root, stdin=subprocess.PIPE))

    first, second, spare = workers = start(), start(), start()
    save()
    for worker in workers:
        worker.says("ready")
    before = free()
    print("store:", server.run("load", "model", root / "1"), end="")
    size = server.store.list()[0].size
    first.attach(1), second.attach(1)
    print(f"store: two workers take {(before - free()) >> 20} MiB for {size >> 20} of weights")
    counted = size > 1 << 30  # the driver's own memory would hide a small model's
    assert not counted or size <= before - free() < 1.5 * size

    server.run("load", "model", root / "2")
    first.says(2), second.says(2)
    eventually("the old version is free", lambda: not counted or before - free() < 1.5 * size)
    first.process.kill()
    second.goes_on_with(2)
    server.kill()
    second.goes_on_with(2)
    server.start()
    spare.attach(2)
    second.goes_on_with(2)
    assert server.readers() == {"model": 2}


def test_a_llama(torch, server, child, tmp_path):
    pytest.importorskip("transformers")
    serve(server, child, LLAMA, tmp_path, lambda: save_llamas(torch, tmp_path))


def test_a_small_model(server, child, tmp_path):
    serve(server, child, SMALL, tmp_path, lambda: save_small_models(tmp_path))
