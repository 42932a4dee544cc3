from transom._mil.builder import Builder as mb
from transom._mil.registry import register_torch_op
from transom._mil.translation import get_inputs as _get_inputs
from transom._mil.translation import get_kwinputs as _get_kwinputs

__all__ = ["_get_inputs", "_get_kwinputs", "mb", "register_torch_op"]
