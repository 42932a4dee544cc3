from transom._mil.registry import TORCH_OPS as _TORCH_OPS_REGISTRY
from transom._mil.registry import register_torch_op

__all__ = ["_TORCH_OPS_REGISTRY", "register_torch_op"]
