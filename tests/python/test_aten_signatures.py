"""The signatures of the tensor ops, against ATen's own schemas.

TorchScript names no overload, passes arguments by position unless they are keyword-only, and leaves out trailing
defaults. So the first row that a call fits has to give each argument the meaning that its schema does.
"""

import ast
import re
from collections import defaultdict
from dataclasses import dataclass

import torch

from support import ROOT

PLACEMENT = {"layout", "device", "pin_memory", "memory_format", "non_blocking", "requires_grad"}
SAME_MEANING = [
    {"self", "input", "tensors"},
    {"src", "value"},
    {"split_size", "split_sizes"},
    {"element", "elements"},
    {"test_element", "test_elements"},
]
KINDS = {
    "tensor": {"Tensor"},
    "number": {"number", "int", "float", "bool"},
    "bool": {"bool"},
    "ints": {"int", "List"},
    "list": {"List"},
    "text": {"str", "Device"},
}


@dataclass
class Parameter:
    name: str
    kind: str | None
    default: str | None


def read_rows():
    rows = defaultdict(list)
    for path in sorted(
        (ROOT / "src/formats/torch/aten/tensor").glob("*.cpp"), key=lambda path: path.stem != "pointwise"
    ):
        for names, parameters in re.findall(r'\{"([\w|]+)\(([^)]*)\)"', re.sub(r'"\s+"', "", path.read_text())):
            parts = re.findall(r"~?(\w+)(?::(\w+))?(?:=(\[[^]]*]|[^,]+))?", parameters)
            for name in names.split("|"):
                rows[name].append([Parameter(name, kind or None, default or None) for name, kind, default in parts])
    return rows


def type_name(argument):
    return re.match(r"(?:Optional\[)?(\w+)", str(argument.type))[1]


def bind(row, arguments):
    """The row's parameter for each argument, or None if the call does not fit."""
    by_name = {parameter.name: parameter for parameter in row}
    bound = {}
    for position, argument in enumerate(arguments):
        parameter = by_name.get(argument.name) if argument.kwarg_only else next(iter(row[position:]), None)
        if parameter is None and argument.kwarg_only and argument.name in PLACEMENT:
            continue
        if parameter is None or (parameter.kind and type_name(argument) not in KINDS[parameter.kind]):
            return None
        bound[argument.name] = parameter
    return bound if all(parameter.default or parameter in bound.values() for parameter in row) else None


def is_tensor_overload(schema):
    gives_tensors = all("Tensor" in str(result.type) for result in schema.returns) and schema.returns
    writes = any(argument.alias_info and argument.alias_info.is_write for argument in schema.arguments)
    is_python = re.search(r"Dict|\.\.\.|\bt\b\W*\w+[,)]", str(schema).split("(", 1)[1])
    return gives_tensors and not writes and not is_python and "out_dtype" not in str(schema)


def same_default(parameter, argument):
    ours, theirs = ast.literal_eval(parameter.default), argument.default_value
    return ours == theirs or (ours is None and theirs == []) or argument.name == "dtype"


def test_every_overload_finds_a_row_with_its_own_order_and_defaults():
    rows = read_rows()
    faults, checked = [], 0
    for schema in torch._C._jit_get_all_schemas():
        name = schema.name.removeprefix("aten::")
        if name not in rows or not is_tensor_overload(schema):
            continue
        positional = [argument for argument in schema.arguments if not argument.kwarg_only]
        keywords = [argument for argument in schema.arguments if argument.kwarg_only]
        for count in range(sum(not argument.has_default_value() for argument in positional), len(positional) + 1):
            given = positional[:count] + keywords
            row, bound = next(((row, bound) for row in rows[name] if (bound := bind(row, given))), ([], None))
            defaults = {parameter.name: parameter for parameter in row if parameter.default}
            fits = bound and all(
                ours.name == theirs or {ours.name, theirs} in SAME_MEANING or {ours.name, theirs} < SAME_MEANING[0]
                for theirs, ours in bound.items()
            )
            optional = [a for a in schema.arguments if a.has_default_value() and a.name in defaults]
            if not fits or not all(same_default(defaults[a.name], a) for a in optional if a.name not in PLACEMENT):
                faults.append(f"{schema} with {count} by position")
            checked += 1
    assert not faults, "\n".join(faults)
    assert checked > 700
