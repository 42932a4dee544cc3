"""The ONNX messages that are edited here."""

from typing import Any

from transom._schemas import Schema

Message = Any

_SCHEMA = Schema(
    "transom.onnx",
    "proto2",
    {
        "Model": "ir_version:int64=1 producer_name:string=2 graph:Graph=7 opset_import:Opset*=8",
        "Opset": "domain:string=1 version:int64=2",
        "Graph": "node:Node*=1 name:string=2 initializer:Tensor*=5 input:ValueInfo*=11 output:ValueInfo*=12",
        "Node": "input:string*=1 output:string*=2 name:string=3 op_type:string=4 attribute:Attribute*=5 "
        "domain:string=7",
        "Attribute": "name:string=1 f:float=2 i:int64=3 s:bytes=4 t:Tensor=5 g:Graph=6 floats:float*=7 ints:int64*=8 "
        "strings:bytes*=9 type:int32=20",
        # Packed floats are the same bytes as an array of them.
        "Tensor": "dims:int64*=1 data_type:int32=2 float_data:bytes=4 name:string=8 raw_data:bytes=9 "
        "data_location:int32=14",
        "ValueInfo": "name:string=1 type:Type=2",
        "Type": "tensor_type:TensorType=1",
        "TensorType": "elem_type:int32=1 shape:Shape=2",
        "Shape": "dim:Dimension*=1",
        "Dimension": "dim_value:int64=1",
    },
)

ModelProto, GraphProto, NodeProto, AttributeProto, TensorProto, ValueInfoProto = map(
    _SCHEMA.message_class, ("Model", "Graph", "Node", "Attribute", "Tensor", "ValueInfo")
)


def without(message: Message, *fields: str) -> Message:
    """A copy that lacks these fields."""
    copy = type(message)()
    copy.CopyFrom(message)
    for name in fields:
        copy.ClearField(name)
    return copy


def extended(message: Message, **fields: Any) -> Message:
    """A copy with these fields too."""
    copy = type(message)(**fields)
    copy.MergeFrom(message)
    return copy
