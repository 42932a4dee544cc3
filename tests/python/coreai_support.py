"""Apple's side of Core AI: its printer, its CPU interpreter and its converter."""

import asyncio
import hashlib
import re
from pathlib import Path

import numpy as np
import pytest

authoring = pytest.importorskip("coreai.authoring", reason="Apple has no coreai-core for this system")
runtime = pytest.importorskip("coreai.runtime")


def printed(path):
    return str(authoring.AIModelAsset.load(path).program)


def op_kinds(path):
    """The names of its ops, and those of its composites after an @."""
    text = printed(path)
    ops = set(re.findall(r"= coreai\.(?:decomposable\.)?(\w+)", text))
    return ops | {f"@{name}" for name in re.findall(r'composite_declaration<"(\w+)"', text)}


def interpret(path, *calls, function="main"):
    """The outputs of each call, for which the inputs come by position. States start at zero, and are kept.

    `function` is a name, or a list with one for each call.
    """
    names = [function] * len(calls) if isinstance(function, str) else function

    async def run():
        async with authoring.AIModelAsset.load(path).executable() as model:
            functions = {name: model.load_function(name) for name in set(names)}
            declared = functions[names[0]].desc
            states = {}
            for name in declared.state_names:
                state = declared.state_descriptor(name)
                states[name] = runtime.NDArray(np.zeros(state.shape, state.dtype))
            results = []
            for called, arrays in zip(names, calls, strict=True):
                inputs = {
                    name: runtime.NDArray(np.array(array, declared.input_descriptor(name).dtype, order="C"))
                    for name, array in zip(declared.input_names, arrays, strict=True)
                }
                outputs = await functions[called](inputs, states)
                results.append([outputs[name].numpy().copy() for name in declared.output_names])
            return results

    assert (path / "main.hash").read_bytes() == hashlib.sha256((path / "main.mlirb").read_bytes()).digest()
    return asyncio.run(run())


def convert_with_apple(program, path):
    converter = pytest.importorskip("coreai_torch")
    decomposed = program.run_decompositions(converter.get_decomp_table())
    converter.TorchConverter().add_exported_program(decomposed).to_coreai().save_asset(path)
    return path


def author(path, types, build):
    """Saves a function that `build` makes with Apple's own ops, as it is."""
    from coreai._compiler import ir
    from coreai._compiler.dialects import coreai

    module = authoring.Module.create()
    with module._block_context():
        inputs = [ir.Type.parse(f"tensor<{text}>") for text in types]
        names = [f"x{index}" for index in range(len(types))]
        graph = coreai.GraphOp(name="main", input_types=inputs, result_types=[], input_names=names)
        with graph.block:
            outputs = build(coreai, *graph.arguments)
            graph.set_outputs_spec_from_dict({f"y{index}": value for index, value in enumerate(outputs)})
    authoring.AIProgram(module).save_asset(path)
    return path


def replace_program(path: Path, contents: bytes):
    (path / "main.mlirb").write_bytes(contents)
    (path / "main.hash").write_bytes(hashlib.sha256(contents).digest())
