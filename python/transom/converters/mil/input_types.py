from transom._inputs import RangeDim, TensorType

__all__ = ["RangeDim", "TensorType"]
