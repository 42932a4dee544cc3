"""Trains a small network on scikit-learn's digits with no framework, converts it to Core ML, and scores both.

Usage: python examples/digits.py [digits.mlpackage]
With `mpirun -n 2` before it, each process takes half of every batch.
"""

import sys
from collections.abc import Iterator

import numpy as np
import onnx
from sklearn.datasets import load_digits

import transom

EPOCHS = 12
BATCH = 32

NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
digits (float[batch, 1, 8, 8] image) => (float[batch, 10] logits) {
    wide = Conv<pads = [1, 1, 1, 1]>(image, conv1)
    normal, mean_after, variance_after = BatchNormalization<training_mode = 1>(wide, scale, shift, mean, variance)
    edges = Relu(normal)
    wider = Conv<pads = [1, 1, 1, 1]>(edges, conv2)
    strokes = Relu(wider)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(strokes)
    features = Flatten(pooled)
    ratio = Constant<value = float {0.25}>()
    training = Constant<value = bool {1}>()
    kept = Dropout(features, ratio, training)
    logits = Gemm<transB = 1>(kept, linear, bias)
}
"""


def untrained_network(random: np.random.Generator) -> bytes:
    def scaled(*shape: int) -> np.ndarray:
        return random.normal(0, np.prod(shape[1:]) ** -0.5, shape)

    weights = {"conv1": scaled(16, 1, 3, 3), "conv2": scaled(32, 16, 3, 3), "linear": scaled(10, 512)}
    weights |= {"scale": np.ones(16), "variance": np.ones(16), "shift": np.zeros(16), "mean": np.zeros(16)}
    weights |= {"bias": np.zeros(10)}
    model = onnx.parser.parse_model(NETWORK)
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    return model.SerializeToString()


def main(destination: str = "digits.mlpackage") -> None:
    random = np.random.default_rng(0)
    digits = load_digits()
    images, labels = digits.images[:, None].astype(np.float32) / 16, digits.target
    held_out, taught = np.split(random.permutation(len(labels)), [360])

    session = transom.TrainingSession(untrained_network(random), "cross_entropy", transom.AdamW(3e-3))

    class Batches:
        def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for batch in np.array_split(random.permutation(taught), len(taught) // BATCH):
                own = batch[session.rank :: session.world_size]
                yield images[own], labels[own]

    session.fit(Batches(), EPOCHS - 2)
    session.learning_rate /= 10
    session.fit(Batches(), 2)
    if session.rank != 0:
        return

    def accuracy(logits: np.ndarray) -> str:
        return f"{np.mean(logits.argmax(1) == labels[held_out]):.1%} of {len(held_out)} held-out digits"

    print("The session gets", accuracy(session.evaluate(images[held_out]).outputs["logits"]))
    batch = transom.RangeDim(1, 1024)
    transom.convert(session, inputs=[transom.TensorType(shape=(batch, 1, 8, 8))]).save(destination)
    print("The Core ML file gets", accuracy(transom.load(destination).predict({"image": images[held_out]})["logits"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
