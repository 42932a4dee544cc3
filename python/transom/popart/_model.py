"""An ONNX model as far as it is edited here. Other fields pass through, and the core gives it its meaning."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from transom import _core
from transom._arrays import pack, unpack
from transom._core import Error
from transom.popart._tensors import Array, TensorInfo, declaration, is_external, tensor_name, tensor_proto
from transom.popart._wire import Message, field, repeated

Source = bytes | str | os.PathLike[str]

GRAPHCORE = "ai.graphcore"
# The fields of the messages. An attribute, a declaration and an opset have their name in field 1.
_NAME = 1
_NODE_INPUT, _NODE_OUTPUT, _OP_TYPE, _ATTRIBUTE, _DOMAIN = 1, 2, 4, 5, 7
_ATTRIBUTE_INTEGER, _ATTRIBUTE_GRAPH = 3, 6
_NODE, _GRAPH_NAME, _INITIALIZER, _INPUT, _OUTPUT = 1, 2, 5, 11, 12
_GRAPH, _OPSET, _OPSET_VERSION = 7, 8, 2


def _by_name(messages: Iterable[bytes]) -> dict[str, bytes]:
    return {Message(encoded).text(_NAME): encoded for encoded in messages}


@dataclasses.dataclass(eq=False)
class Node:
    domain: str
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, bytes]
    rest: bytes = b""

    @classmethod
    def parse(cls, encoded: bytes) -> Node:
        node = Message(encoded)
        tensors = node.texts(_NODE_INPUT), node.texts(_NODE_OUTPUT)
        rest = node.without(_NODE_INPUT, _NODE_OUTPUT, _OP_TYPE, _ATTRIBUTE, _DOMAIN)
        return cls(node.text(_DOMAIN), node.text(_OP_TYPE), *tensors, _by_name(node.payloads(_ATTRIBUTE)), rest)

    def encode(self) -> bytes:
        tensors = repeated(_NODE_INPUT, self.inputs) + repeated(_NODE_OUTPUT, self.outputs)
        op = field(_OP_TYPE, self.op) + field(_DOMAIN, self.domain)
        return tensors + op + repeated(_ATTRIBUTE, self.attributes.values()) + self.rest

    def flag(self, name: str) -> bool:
        return Message(self.attributes.get(name, b"")).integer(_ATTRIBUTE_INTEGER) != 0

    def reads(self) -> list[str]:
        """Its inputs, and what its subgraphs take from around them."""
        names = [name for name in self.inputs if name]
        for attribute in self.attributes.values():
            for graph in map(Graph.parse, Message(attribute).payloads(_ATTRIBUTE_GRAPH)):
                names += [name for name in graph.upstream(graph.outputs) if not graph.defines(name)]
        return names


class Graph:
    """Inputs, outputs and initializers are encoded messages, by name."""

    def __init__(self, name: str = "graph", rest: bytes = b"") -> None:
        self.name, self._rest = name, rest
        self.nodes: list[Node] = []
        self.producers: dict[str, Node] = {}
        self.inputs: dict[str, bytes] = {}
        self.initializers: dict[str, bytes] = {}
        #: A subgraph may give one tensor twice.
        self.outputs: list[str] = []
        self.output_declarations: dict[str, bytes] = {}

    @classmethod
    def parse(cls, encoded: bytes) -> Graph:
        message = Message(encoded)
        graph = cls(message.text(_GRAPH_NAME), message.without(_NODE, _GRAPH_NAME, _INITIALIZER, _INPUT, _OUTPUT))
        for node in message.payloads(_NODE):
            graph.add(Node.parse(node))
        graph.inputs = _by_name(message.payloads(_INPUT))
        graph.initializers = {tensor_name(tensor): tensor for tensor in message.payloads(_INITIALIZER)}
        graph.outputs = [Message(output).text(_NAME) for output in message.payloads(_OUTPUT)]
        graph.output_declarations = _by_name(message.payloads(_OUTPUT))
        return graph

    def encode(self, left_out: Iterable[str] = ()) -> bytes:
        """`left_out` are inputs."""
        inputs = [declared for name, declared in self.inputs.items() if name not in left_out]
        outputs = [self.output_declarations.get(name) or declaration(name) for name in self.outputs]
        nodes = repeated(_NODE, map(Node.encode, self.nodes))
        weights = repeated(_INITIALIZER, self.initializers.values())
        ends = repeated(_INPUT, inputs) + repeated(_OUTPUT, outputs)
        return b"".join([nodes, field(_GRAPH_NAME, self.name), weights, ends, self._rest])

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        self.producers |= {name: node for name in node.outputs if name}

    def defines(self, name: str) -> bool:
        return name in self.producers or name in self.inputs or name in self.initializers

    def upstream(self, names: Iterable[str], stops_at: Callable[[str], bool] = lambda _: False) -> list[str]:
        """The named tensors, and all that they are computed from."""
        found: dict[str, None] = {}
        waiting = list(names)
        while waiting:
            name = waiting.pop()
            if name not in found and name in self.producers and not stops_at(name):
                waiting += self.producers[name].reads()
            found[name] = None
        return list(found)

    def part(self, outputs: Sequence[str], given: Mapping[str, bytes]) -> Graph:
        """What these outputs need, where the tensors that are `given` a declaration become inputs."""
        part = Graph(self.name, self._rest)
        part.outputs = list(outputs)
        for name in self.upstream(outputs, given.__contains__):
            if name in given:
                part.inputs[name] = given[name]
            elif name in self.initializers:
                part.initializers[name] = self.initializers[name]
            elif name in self.inputs:
                part.inputs[name] = self.inputs[name]
            elif name in self.producers and name not in part.producers:
                part.add(self.producers[name])
        return part


@dataclasses.dataclass
class Model:
    graph: Graph
    #: By domain, where ONNX's own is "".
    opsets: dict[str, int]
    rest: bytes

    @classmethod
    def load(cls, source: Source) -> Model:
        """Takes an encoded model, or its path."""
        try:
            message = Message(source if isinstance(source, bytes) else Path(source).read_bytes())
        except OSError as error:
            raise Error(f"cannot read the model: {error}") from None
        if not message.has(_GRAPH):
            raise Error("this is not an ONNX model: it has no graph")
        imports = map(Message, message.payloads(_OPSET))
        opsets = {entry.text(_NAME): entry.integer(_OPSET_VERSION) for entry in imports}
        opsets = {"" if domain == "ai.onnx" else domain: version for domain, version in opsets.items()}
        model = cls(Graph.parse(b"".join(message.payloads(_GRAPH))), opsets, message.without(_GRAPH, _OPSET))
        external = [name for name, tensor in model.graph.initializers.items() if is_external(tensor)]
        model.set_weights(model.weights(external, Path() if isinstance(source, bytes) else Path(source).parent))
        return model

    def encode(self) -> bytes:
        imports = (field(_NAME, domain) + field(_OPSET_VERSION, version) for domain, version in self.opsets.items())
        # The rest starts with the IR version, by which a file is recognized.
        return self.rest + field(_GRAPH, self.graph.encode()) + repeated(_OPSET, imports)

    def save(self, path: str | os.PathLike[str]) -> None:
        _core.replace_file(path, self.encode())

    def part(self, outputs: Sequence[str], given: Mapping[str, bytes] | None = None) -> Model:
        return dataclasses.replace(self, graph=self.graph.part(outputs, given or {}))

    def infer(self, names: Sequence[str], given: Mapping[str, bytes] | None = None) -> dict[str, TensorInfo]:
        """The types of tensors, which must have fixed shapes."""
        infos = {}
        types = _core.onnx_output_types(self.part(names, given).encode()) if names else []
        for name, (dtype, shape) in zip(names, types, strict=True):
            sizes = [size for size in shape if isinstance(size, int)]
            if sizes != shape:
                raise Error(f"the shape of {name!r} is {shape}, and has to be fixed; InputShapeInfo fixes an input's")
            infos[name] = TensorInfo(dtype, sizes)
        return infos

    def runner(self, folder: Path = Path()) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
        """`folder` is where external data lies."""
        compiled = _core.OnnxRunner(self.encode(), folder)

        def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
            outputs = compiled.run([pack(name, value) for name, value in inputs.items()])
            return {name: unpack(dtype, shape, contents) for name, dtype, shape, contents in outputs}

        return run

    def weights(self, names: Sequence[str], folder: Path = Path()) -> dict[str, Array]:
        return self.part(names).runner(folder)({}) if names else {}

    def set_weights(self, weights: Mapping[str, Array]) -> None:
        tensors = self.graph.initializers
        tensors |= {name: tensor_proto(name, value, tensors[name]) for name, value in weights.items()}
