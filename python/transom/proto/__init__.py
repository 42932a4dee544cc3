"""The message classes of a spec, under coremltools' module names."""

from transom.proto import FeatureTypes_pb2, Model_pb2

__all__ = ["FeatureTypes_pb2", "Model_pb2"]
