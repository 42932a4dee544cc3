"""One model may be used from several threads, and in a forked child."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import transom
from support import cli, save

# It has a process to itself, so that only Transom's threads are there at the fork.
FORKING = """
import os, signal, sys, threading
import numpy as np
import transom

def predict(model, rows):
    return next(iter(model.predict({model.input_names[0]: np.ones((rows, 256), np.float32)}).values()))

def keep_busy():
    while not done.is_set():
        for rows in (200, 3):
            predict(shared, rows)
        predict(transom.load(sys.argv[1]), 2)

shared, done = transom.load(sys.argv[1]), threading.Event()
expected = predict(shared, 200)
(thread := threading.Thread(target=keep_busy)).start()
statuses = []
for _ in range(12):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        models = shared, transom.load(sys.argv[1])
        same = all(np.array_equal(predict(model, 200), expected) for model in models)
        models[1].save(sys.argv[2])
        os._exit(0 if same else 1)
    statuses.append(os.waitpid(child, 0)[1])
done.set()
thread.join()
assert statuses == [0] * 12, statuses
assert np.array_equal(predict(shared, 200), expected)
"""


@pytest.fixture(scope="module")
def network():
    return torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh()).requires_grad_(False)


@pytest.fixture(scope="module")
def folder(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("threads")
    source = save(folder / "m.pt2", network, torch.ones(4, 256), ranges=[{0: (1, 256)}])
    torch.jit.save(torch.jit.trace(network, torch.ones(4, 256)), folder / "m.pt")
    for name in ("m.onnx", "m.mlpackage"):
        cli("convert", source, "-o", folder / name, "--precision", "fp32")
    return folder


@pytest.mark.parametrize("name", ["m.pt2", "m.pt", "m.onnx", "m.mlpackage"])
def test_threads_share_a_model_at_different_sizes(name, network, folder):
    model = transom.load(folder / name)
    inputs = [torch.randn(rows, 256) for rows in (1, 200, 7, 256, 64) * 12]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda x: model.predict({model.input_names[0]: x}), inputs))
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_allclose(*result.values(), network(x), atol=1e-5)


def test_threads_convert_and_save_at_once(folder, tmp_path):
    def convert(index):
        transom.convert(folder / "m.pt2", convert_to="onnx").save(path := tmp_path / f"{index % 3}.onnx")
        return path.read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(convert, range(8)))) == 1


@pytest.mark.parametrize("name", ["m.pt", "m.onnx"])
def test_a_child_that_is_forked_while_another_thread_predicts(name, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TRANSOM_THREADS", "3")
    subprocess.run([sys.executable, "-c", FORKING, folder / name, tmp_path / "copy.onnx"], check=True, timeout=300)
