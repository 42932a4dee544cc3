"""Runs PyTorch's quantized layers as they are defined.

On an x86 without VNNI its own kernels add products in 16 bits, which saturate on large inputs. Verification would take
that for a fault of the converted model.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_LAYER = re.compile(r"quantized::(?:linear|conv(?:_transpose)?(?P<rank>\d)d)(?P<add>_add)?(?P<relu>_relu)?")


def _convolved(x: torch.Tensor, packed: Any, rank: int) -> torch.Tensor:
    weight, bias = packed.unpack()
    # A convolution along one axis is packed as one along two.
    filters = weight.dequantize().flatten(2) if rank == 1 else weight.dequantize()
    stride, padding, dilation, output_padding = (
        sizes[-rank:] for sizes in (packed.stride(), packed.padding(), packed.dilation(), packed.output_padding())
    )
    return torch.convolution(
        x, filters, bias, stride, padding, dilation, packed.transpose(), output_padding, packed.groups()
    )


class _ExactSums(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        layer = _LAYER.fullmatch(func._schema.name)
        if layer is None or kwargs or len(args) != 4 + bool(layer["add"]):
            return func(*args, **(kwargs or {}))
        x, *addends, packed, scale, zero_point = args
        if layer["rank"]:
            sums = _convolved(x.dequantize(), packed, int(layer["rank"]))
        else:
            weight, bias = torch.ops.quantized.linear_unpack(packed)
            sums = torch.nn.functional.linear(x.dequantize(), weight.dequantize(), bias)
        sums = sum((addend.dequantize() for addend in addends), sums)
        return torch.quantize_per_tensor(sums.relu() if layer["relu"] else sums, scale, zero_point, x.dtype)


def has_quantized_layers(model: Any) -> bool:
    if isinstance(model, (torch.jit.ScriptModule, torch.jit.ScriptFunction)):
        return re.search(r"quantized::|aten::quantized_", str(model.inlined_graph)) is not None
    return any(hasattr(module, "_packed_params") for module in model.modules())


def with_exact_sums(model: Any, call: Callable[..., Any]) -> Callable[..., Any]:
    """`call` runs `model`. Watching every op is slow, so it is left as it is unless the model has quantized layers."""

    def exact_call(*arguments: Any) -> Any:
        with _ExactSums():  # type: ignore[no-untyped-call]
            return call(*arguments)

    return exact_call if has_quantized_layers(model) else call
