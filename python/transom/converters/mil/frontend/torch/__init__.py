from transom.converters.mil.frontend.torch import ops, torch_op_registry
from transom.converters.mil.frontend.torch.torch_op_registry import register_torch_op

__all__ = ["ops", "register_torch_op", "torch_op_registry"]
