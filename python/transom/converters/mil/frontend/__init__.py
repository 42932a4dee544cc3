from transom.converters.mil.frontend import torch

__all__ = ["torch"]
