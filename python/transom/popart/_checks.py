"""What PopART refuses although Transom could run it, and what only PopART could."""

from transom._core import Error
from transom.popart._model import GRAPHCORE, Model, Node

_FIRST_OPSET_WITH_TRAINING_MODE = 14


def _is_training(model: Model, node: Node) -> bool:
    if not node.domain and model.opsets.get("", 0) >= _FIRST_OPSET_WITH_TRAINING_MODE:
        return node.flag("training_mode")
    return any(node.outputs[1:])


def check_batch_norms(model: Model) -> None:
    data = [node.inputs[0] for node in model.graph.nodes if node.op == "BatchNormalization"]
    for name, info in model.infer(data).items():
        if len(info.shape()) < 3:
            raise Error(f"batch norm requires data of rank 3 or more, and {name!r} has the shape {info.shape()}")


def expect_detached(model: Model, loss: str) -> None:
    """Fails if the gradient of the loss would reach a batch norm that is in inference mode."""
    producers = model.graph.producers

    def is_detached(name: str) -> bool:
        return (producers[name].domain, producers[name].op) == (GRAPHCORE, "Detach")

    for name in model.graph.upstream([loss], is_detached):
        node = producers.get(name)
        if node and node.op == "BatchNormalization" and not _is_training(model, node):
            raise Error(
                f"the batch norm that gives {name!r} has one output, and needs five to be trained. "
                "To use the BatchNorm Op in inference mode during training, it has to be detached first."
            )


def expect_no_running_statistics(model: Model) -> None:
    if any(node.op.endswith("BatchNormalization") and _is_training(model, node) for node in model.graph.nodes):
        raise Error("replicas would each keep running statistics of their own, which is not supported")
