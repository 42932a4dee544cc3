"""`Model`, `ModelDescription` and the other messages of a spec."""  # noqa: N999

from transom.proto.FeatureTypes_pb2 import __getattr__

__all__ = ["__getattr__"]
