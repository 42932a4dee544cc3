"""An ONNX model as far as it is edited here. Other fields pass through, and the core gives it its meaning."""

from __future__ import annotations

import copy
import dataclasses
import os
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError

from transom import _core
from transom._arrays import pack, unpack
from transom._core import Error
from transom.popart._attributes import attribute
from transom.popart._messages import GraphProto, Message, ModelProto, NodeProto, extended, without
from transom.popart._tensors import Array, TensorInfo, declaration, tensor_proto

Source = bytes | str | os.PathLike[str]

GRAPHCORE = "ai.graphcore"
_RANDOM_OPS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")


def by_name(messages: Iterable[Message]) -> dict[str, Message]:
    return {message.name: message for message in messages}


@dataclasses.dataclass(eq=False)
class Node:
    domain: str
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Message]
    rest: Message = dataclasses.field(default_factory=NodeProto)

    @classmethod
    def of(cls, node: Message) -> Node:
        rest = without(node, "input", "output", "op_type", "attribute", "domain")
        return cls(node.domain, node.op_type, list(node.input), list(node.output), by_name(node.attribute), rest)

    def message(self) -> Message:
        tensors = {"input": self.inputs, "output": self.outputs}
        return extended(self.rest, op_type=self.op, domain=self.domain, attribute=self.attributes.values(), **tensors)

    def flag(self, name: str) -> bool:
        return name in self.attributes and self.attributes[name].i != 0

    def reads(self) -> list[str]:
        """Its inputs, and what its subgraphs take from around them."""
        names = [name for name in self.inputs if name]
        for graph in (Graph.of(entry.g) for entry in self.attributes.values() if entry.HasField("g")):
            names += [name for name in graph.upstream(graph.outputs) if not graph.defines(name)]
        return names


class Graph:
    """A graph's parts by their names, so that it can be extended and cut."""

    def __init__(self, name: str = "graph", rest: Message = None) -> None:
        self.name, self._rest = name, GraphProto() if rest is None else rest
        self.nodes: list[Node] = []
        self.producers: dict[str, Node] = {}
        self.inputs: dict[str, Message] = {}
        self.initializers: dict[str, Message] = {}
        #: A subgraph may give one tensor twice.
        self.outputs: list[str] = []
        self.output_declarations: dict[str, Message] = {}

    @classmethod
    def of(cls, message: Message) -> Graph:
        graph = cls(message.name, without(message, "node", "name", "initializer", "input", "output"))
        for node in message.node:
            graph.add(Node.of(node))
        graph.inputs, graph.initializers = by_name(message.input), by_name(message.initializer)
        graph.outputs, graph.output_declarations = [output.name for output in message.output], by_name(message.output)
        return graph

    def message(self, left_out: Iterable[str] = ()) -> Message:
        """`left_out` are inputs."""
        return extended(
            self._rest,
            name=self.name,
            node=map(Node.message, self.nodes),
            initializer=self.initializers.values(),
            input=[declared for name, declared in self.inputs.items() if name not in left_out],
            output=[self.output_declarations.get(name) or declaration(name) for name in self.outputs],
        )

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

    def part(self, outputs: Sequence[str], given: Mapping[str, Message]) -> Graph:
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
    rest: Message

    @classmethod
    def load(cls, source: Source) -> Model:
        """Takes an encoded model, or its path."""
        try:
            message = ModelProto.FromString(source if isinstance(source, bytes) else Path(source).read_bytes())
        except OSError as error:
            raise Error(f"cannot read the model: {error}") from None
        except DecodeError:
            raise Error("this is not an ONNX model, or it is cut short") from None
        if not message.HasField("graph"):
            raise Error("this is not an ONNX model: it has no graph")
        opsets = {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in message.opset_import}
        model = cls(Graph.of(message.graph), opsets, without(message, "graph", "opset_import"))
        external = [name for name, tensor in model.graph.initializers.items() if tensor.data_location != 0]
        model.set_weights(model.weights(external, Path() if isinstance(source, bytes) else Path(source).parent))
        return model

    def encode(self) -> bytes:
        imports = [{"domain": domain, "version": version} for domain, version in self.opsets.items()]
        return bytes(extended(self.rest, graph=self.graph.message(), opset_import=imports).SerializeToString())

    def save(self, path: str | os.PathLike[str]) -> None:
        _core.replace_file(path, self.encode())

    def part(self, outputs: Sequence[str], given: Mapping[str, Message] | None = None) -> Model:
        return dataclasses.replace(self, graph=self.graph.part(outputs, given or {}))

    def infer(self, names: Sequence[str], given: Mapping[str, Message] | None = None) -> dict[str, TensorInfo]:
        """The types of tensors, which must have fixed shapes."""
        infos = {}
        types = _core.onnx_output_types(self.part(names, given)._without_updates().encode()) if names else []
        for name, (dtype, shape) in zip(names, types, strict=True):
            sizes = [size for size in shape if isinstance(size, int)]
            if sizes != shape:
                raise Error(f"the shape of {name!r} is {shape}, and has to be fixed; InputShapeInfo fixes an input's")
            infos[name] = TensorInfo(dtype, sizes)
        return infos

    def _without_updates(self) -> Model:
        """Only training reads an update of a weight, whose result has the type of that weight."""
        graph = copy.copy(self.graph)
        graph.nodes = [
            Node("", "Identity", node.inputs[:1], node.outputs, {}) if node.op == "CopyVarUpdate" else node
            for node in graph.nodes
        ]
        return dataclasses.replace(self, graph=graph)

    def runner(
        self, folder: Path = Path(), seed: int | None = None
    ) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
        """`folder` is where external data lies. Random ops without a seed of their own follow `seed`."""
        compiled = _core.OnnxRunner(self.encode() if seed is None else self._encode_seeded(seed), folder)

        def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
            outputs = compiled.run([pack(name, value) for name, value in inputs.items()])
            return {name: unpack(dtype, shape, contents) for name, dtype, shape, contents in outputs}

        return run

    def _encode_seeded(self, seed: int) -> bytes:
        message, seeds = ModelProto.FromString(self.encode()), random.Random(seed)
        graphs = [message.graph]
        while graphs:
            for node in graphs.pop().node:
                graphs += (entry.g for entry in node.attribute if entry.HasField("g"))
                if node.op_type in _RANDOM_OPS and "seed" not in by_name(node.attribute):
                    node.attribute.append(attribute("seed", "float", seeds.randrange(2**24)))
        return bytes(message.SerializeToString())

    def weights(self, names: Sequence[str], folder: Path = Path()) -> dict[str, Array]:
        return self.part(names).runner(folder)({}) if names else {}

    def set_weights(self, weights: Mapping[str, Array]) -> None:
        tensors = self.graph.initializers
        tensors |= {name: tensor_proto(name, value, tensors.get(name)) for name, value in weights.items()}
