"""Builds an ONNX model, one op at a time."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from transom._core import Error
from transom.popart._attributes import attribute, kind_of, value_of
from transom.popart._messages import Message, ModelProto, NodeProto
from transom.popart._model import GRAPHCORE, Graph, Model, Node, Source, by_name
from transom.popart._opsets import GraphcoreOpset, OnnxOpset, Opset
from transom.popart._state import is_state
from transom.popart._tensors import TensorInfo, declaration, tensor_proto

DEFAULT_OPSET = 10
_OPSETS = range(6, 28)
#: The contents of a float tensor with more elements decide no shape.
_LARGEST_SETTING = 64
_IPU_HINTS = """
    excludePatterns executionPhase outlineAttributes outputTensorLocation pipelineStage recomputeOutput
    recomputeOutputInBackwardPass schedulePriority setAvailableMemoryProportion setEnableConvDithering
    setInplacePreferences setPartialsType setSerializeMatMul virtualGraph
""".split()  # noqa: SIM905


class _Tensors:
    """The tensors of a model and of all its subgraphs, each with a name of its own."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.graph = Graph()
        self.graph.producers = dict(model.graph.producers)
        self.graph.inputs = dict(model.graph.inputs)
        self.graph.initializers = model.graph.initializers
        self.scopes: list[str] = []
        self._counts: dict[str, Iterator[int]] = {}
        #: Large tensors whose types are known, so that finding a further type need not read what leads to them.
        self._declared: dict[str, Message] = {}

    def new_name(self, stem: str) -> str:
        stem = "/".join([*self.scopes, stem])
        names = (f"{stem}/{count}" if count else stem for count in self._counts.setdefault(stem, itertools.count()))
        return next(name for name in names if not self.graph.defines(name))

    def expect(self, name: str) -> None:
        if not self.graph.defines(name):
            raise Error(f"{name!r} is not a tensor of this model")

    def info(self, name: str) -> TensorInfo:
        self.expect(name)
        opsets = {"": DEFAULT_OPSET} | self.model.opsets
        info = Model(self.graph, opsets, self.model.rest).infer([name], self._declared)[name]
        self.remember(name, info)
        return info

    def remember(self, name: str, info: TensorInfo) -> None:
        if info.nelms() > _LARGEST_SETTING and info.data_type_lcase().startswith("float"):
            self._declared[name] = declaration(name, info)

    def forget_inferred(self) -> None:
        self._declared = {name: known for name, known in self._declared.items() if name not in self.graph.producers}


class Builder:
    """Starts an empty model, or continues one that is given as bytes or as a path.

    Without `opsets`, the first of `aiOnnx` (opset 10) and `aiOnnxOpset<N>` that is used decides the model's opset.
    """

    def __init__(self, modelProtoOrFilename: Source | None = None, opsets: Mapping[str, int] | None = None) -> None:
        if modelProtoOrFilename is None:
            model = Model(Graph(), {}, ModelProto(ir_version=6, producer_name="transom"))
        else:
            model = Model.load(modelProtoOrFilename)
        self._tensors = _Tensors(model)
        self._graph = model.graph
        self._from_parent: set[str] = set()
        if opsets and opsets.get(GRAPHCORE, 1) != 1:
            raise ValueError(f"{GRAPHCORE} has only opset 1")
        if opsets and "ai.onnx" in opsets:
            self._onnx(opsets["ai.onnx"])

    # Ops.

    @property
    def aiOnnx(self) -> OnnxOpset:
        return self._onnx(self._tensors.model.opsets.get("", DEFAULT_OPSET))

    @property
    def aiGraphcore(self) -> GraphcoreOpset:
        return GraphcoreOpset(self, GRAPHCORE, 1)

    aiGraphcoreOpset1 = aiGraphcore

    @property
    def aiTransom(self) -> Opset:
        """Complex layers."""
        return Opset(self, "ai.transom", 1)

    def __getattr__(self, name: str) -> Any:
        if numbered := re.fullmatch(r"aiOnnxOpset(\d+)", name):
            return self._onnx(int(numbered[1]))
        if getter := re.fullmatch(r"get(Int64|Float|String|Bool)(Vector)?NodeAttribute", name):
            kind = {"Int64": "int", "Bool": "int", "Float": "float", "String": "text"}[getter[1]] + "s" * bool(
                getter[2]
            )
            return functools.partial(self._attribute, kind, bool if getter[1] == "Bool" else lambda value: value)
        if name in _IPU_HINTS:
            return lambda *_, **__: contextlib.nullcontext()
        raise AttributeError(f"Transom's Builder has no attribute {name!r}")

    def reshape_const(
        self, aiOnnx: OnnxOpset, args: Sequence[str], shape: Sequence[int], debugContext: str = ""
    ) -> str:
        sizes = aiOnnx.constant(np.array(shape, np.int64), debugContext=f"{debugContext}_const")
        return str(aiOnnx.reshape([*args, sizes], debugContext=debugContext))

    def checkpointOutput(self, nodeOutputNames: Sequence[str]) -> list[str]:
        """Has no effect, since nothing is computed twice."""
        return list(nodeOutputNames)

    def addNodeAttribute(self, attributeName: str, attributeValue: Any, nodeOutputNames: Collection[str]) -> None:
        node = self._node(nodeOutputNames)
        if attributeName in node.attributes:
            raise Error(f"the node already has the attribute {attributeName}")
        node.attributes[attributeName] = attribute(attributeName, kind_of(attributeValue), attributeValue)
        self._tensors.forget_inferred()

    def removeNodeAttribute(self, attributeName: str, nodeOutputNames: Collection[str]) -> None:
        if self._node(nodeOutputNames).attributes.pop(attributeName, None) is None:
            raise Error(f"the node has no attribute {attributeName}")
        self._tensors.forget_inferred()

    def nodeHasAttribute(self, attributeName: str, nodeOutputNames: Collection[str]) -> bool:
        return attributeName in self._node(nodeOutputNames).attributes

    def getAllNodeAttributeNames(self, nodeOutputNames: Collection[str]) -> list[str]:
        return list(self._node(nodeOutputNames).attributes)

    @contextlib.contextmanager
    def nameScope(self, name: str) -> Iterator[None]:
        """Puts `name/` before the names of new tensors."""
        self._tensors.scopes.append(name)
        try:
            yield
        finally:
            self._tensors.scopes.pop()

    def getNameScope(self, name: str = "") -> str:
        return "/".join([*self._tensors.scopes, name])

    # Inputs and outputs.

    def addInputTensor(self, *arguments: Any, **named: Any) -> str:
        """Takes `(tensorInfo, debugContext)` or `(dataType, shape, debugContext)`."""
        has_info = "tensorInfo" in named or (arguments and isinstance(arguments[0], TensorInfo))
        return (self._add_input if has_info else self._add_input_of_type)(*arguments, **named)

    def addUntypedInputTensor(self, debugContext: str = "") -> str:
        """For a subgraph, whose inputs have the types of what it is given."""
        return self._add_input(None, debugContext)

    def addInputTensorFromParentGraph(self, tensorId: str) -> None:
        self._tensors.expect(tensorId)
        self._graph.inputs[tensorId] = declaration(tensorId)
        self._from_parent.add(tensorId)

    def addInitializedInputTensor(self, initVal: Any, debugContext: str = "", debugPrefix: str = "") -> str:
        """A weight. It belongs to the main graph, also if a subgraph's builder adds it."""
        name = self._tensors.new_name(debugContext or debugPrefix or "init_input")
        info = TensorInfo(np.asarray(initVal))
        main = self._tensors.model.graph
        main.inputs[name], main.initializers[name] = declaration(name, info), tensor_proto(name, initVal)
        self._tensors.remember(name, info)
        return name

    def addOutputTensor(self, outputName: str) -> None:
        self._tensors.expect(outputName)
        self._graph.outputs.append(outputName)

    # Queries.

    def getTensorShape(self, id: str) -> list[int]:
        return self._tensors.info(id).shape()

    def getTensorDtypeString(self, id: str) -> str:
        return self._tensors.info(id).data_type_lcase()

    def getInputTensorIds(self) -> list[str]:
        return list(self._graph.inputs)

    def getOutputTensorIds(self) -> list[str]:
        return list(self._graph.outputs)

    def getValueTensorIds(self) -> list[str]:
        return list(self._graph.producers)

    def getTrainableTensorIds(self) -> list[str]:
        return [name for name in self._graph.initializers if not is_state(name)]

    def isInitializer(self, id: str) -> bool:
        return id in self._graph.initializers

    # Whole graphs.

    def setGraphName(self, name: str) -> None:
        self._graph.name = name

    def createSubgraphBuilder(self) -> Builder:
        """For the body of a branch, a loop or a call."""
        child = Builder()
        child._tensors = self._tensors
        return child

    def getModelProto(self) -> bytes:
        return self._finished().encode()

    def saveModelProto(self, filename: str | os.PathLike[str]) -> None:
        self._finished().save(filename)

    def _node(self, outputs: Collection[str]) -> Node:
        node = self._graph.producers.get(next(iter(outputs), ""))
        if node is None or not set(outputs) <= set(node.outputs):
            raise Error(f"no node has the outputs {sorted(outputs)}")
        return node

    def _attribute(
        self, kind: str, finish: Callable[[Any], Any], attributeName: str, nodeOutputNames: Collection[str]
    ) -> Any:
        if not self.nodeHasAttribute(attributeName, nodeOutputNames):
            raise Error(f"the node has no attribute {attributeName}")
        return finish(value_of(self._node(nodeOutputNames).attributes[attributeName], kind))

    def _finished(self) -> Model:
        for name in self._graph.outputs:
            # As in PopART, a model that is wrong is only refused by a session.
            with contextlib.suppress(Error):
                self._graph.output_declarations[name] = declaration(name, self._tensors.info(name))
        model = self._tensors.model
        return Model(self._graph, {"": DEFAULT_OPSET} | model.opsets, model.rest)

    def _onnx(self, version: int) -> OnnxOpset:
        if version not in _OPSETS:
            raise ValueError(f"ai.onnx has opsets {_OPSETS[0]} to {_OPSETS[-1]}, not {version}")
        if (chosen := self._tensors.model.opsets.setdefault("", version)) != version:
            raise RuntimeError(f"Invalid opset 'aiOnnxOpset{version}' selected: the model has opset {chosen}")
        return OnnxOpset(self, "", version)

    def _add_input(self, tensorInfo: TensorInfo | None, debugContext: str = "", debugPrefix: str = "") -> str:
        name = self._tensors.new_name(debugContext or debugPrefix or "input")
        self._graph.inputs[name] = self._tensors.graph.inputs[name] = declaration(name, tensorInfo)
        return name

    def _add_input_of_type(self, dataType: Any, shape: Sequence[int], *rest: str, **named: str) -> str:
        return self._add_input(TensorInfo(dataType, shape), *rest, **named)

    def _add_node(
        self, domain: str, op: str, inputs: list[str], output_count: int, attributes: list[Message], label: str
    ) -> list[str]:
        if not isinstance(label, str):
            raise TypeError(f"{op.lower()} was given {label!r} as its debugContext, which is a string")
        if output_count < 1:
            raise Error(f"{op.lower()} cannot have {output_count} outputs")
        for name in filter(None, inputs):
            self._tensors.expect(name)
        outputs = [self._tensors.new_name(f"{label or op}:{index}") for index in range(output_count)]
        node = Node(domain, op, inputs, outputs, by_name(attributes), NodeProto(name=outputs[0]))
        self._graph.add(node)
        self._tensors.graph.add(node)
        self._tensors.model.opsets.setdefault(domain, 1)
        return list(outputs)

    def _as_subgraph(self, argument_count: int) -> Message:
        """Tensors of the parent are parameters if there are arguments for them, and are otherwise used by name."""
        return self._graph.message(() if len(self._graph.inputs) == argument_count else self._from_parent)
