"""What an ordinary call shows that a capture of the same module will need."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from transom._torch.capture import FlatModule
from transom._torch.sparse import densified, is_sparse


class Needs(TorchFunctionMode):
    """Watches a call."""

    differentiates = False
    has_sparse_tensors = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.differentiates |= func is torch.autograd.grad
        self.has_sparse_tensors |= any(map(is_sparse, (*args, result)))
        return result

    @contextlib.contextmanager
    def met(self, module: FlatModule) -> Iterator[None]:
        with densified(module) if self.has_sparse_tensors else contextlib.nullcontext():
            yield
