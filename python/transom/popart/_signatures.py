"""What each op takes and gives, in each opset.

A row has the ops that share a signature, then their attributes in the order of the arguments:

    Op=method     the method's name, where it is not the op's in lower case
    name:kind     an attribute, which is an integer if no kind is given; `!` makes it required
    *  *2         the op takes `num_outputs`; it always has two outputs
    @7-8  @9-     only in these opsets

There are no defaults here: an attribute that is not given is left out of the node, and so has the op's own.
"""

import dataclasses
import functools
import re

_ONNX = """
Abs|Acos|Acosh|Asin|Asinh|Atan|Atanh|BitwiseAnd|BitwiseNot|BitwiseOr|BitwiseXor|Ceil|Cos|Cosh|Det|Erf|Exp|Expand|Floor
GlobalAveragePool|GlobalMaxPool|GreaterOrEqual|HardSwish|Identity|IsNaN|LessOrEqual|Log|MatMul|MatMulInteger|Max|Mean
Min|Mish|Neg|NonZero|Not=logical_not|Optional|OptionalGetElement|OptionalHasElement|PRelu|QLinearMatMul|Reciprocal|Relu
Round|SequenceAt|SequenceConstruct|SequenceErase|SequenceInsert|SequenceLength|Sigmoid|Sign|Sin|Sinh|Size|Softplus
Softsign|Sqrt|Sum|Tan|Tanh|Tile|Where|Expm1|Log1p
Add|And=logical_and|Div|Equal|Greater|Less|Mul|Or=logical_or|Pow|Sub|Xor=logical_xor axis@-6 broadcast@-6
AffineGrid align_corners
ArgMax|ArgMin axis keepdims select_last_index@12-
Attention * is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale:float softcap:float softmax_precision
AveragePool kernel_shape:ints! ceil_mode@10- count_include_pad@7- dilations:ints@19- pads:ints strides:ints
BatchNormalization * epsilon:float is_test@-6 momentum:float spatial@-8 training_mode@14-
Bernoulli dtype:type seed:float
BitCast to:type!
BitShift direction:text!
BlackmanWindow|HannWindow output_datatype:type periodic
HammingWindow alpha:float@29- beta:float@29- output_datatype:type periodic
Cast to:type! round_mode:text@24- saturate@19-
CastLike round_mode:text@24- saturate@19-
CausalConvWithState *2 activation:text dilation@29-
Celu|Elu|LeakyRelu|SwiGLU|Swish|ThresholdedRelu alpha:float
CenterCropPad axes:ints
MeanVarianceNormalization axes:ints epsilon:float@29-
Clip max:float@-10 min:float@-10
Col2Im dilations:ints pads:ints strides:ints
Compress|Flatten|Gather|GatherElements|Hardmax|LogCumSumExp|LogSoftmax|OneHot|Scatter|Softmax axis
Concat axis!
ConcatFromSequence axis! new_axis
ConstantOfShape value:tensor
Conv|ConvInteger|QLinearConv dilations:ints group kernel_shape:ints pads:ints strides:ints
ConvTranspose dilations:ints group kernel_shape:ints output_padding:ints output_shape:ints pads:ints strides:ints
CumProd|CumSum exclusive reverse
DFT axis@-19 inverse onesided
DeformConv dilations:ints group kernel_shape:ints offset_group pads:ints strides:ints
DepthToSpace blocksize! mode:text@11-
DequantizeLinear axis@13- block_size@21- output_dtype:type@23-
Dropout * is_test@-6 ratio:float@-11 seed@12-
DynamicQuantizeLinear *3
Einsum equation:text!
EyeLike dtype:type k
GRU * activation_alpha:floats activation_beta:floats activations:texts clip:float direction:text hidden_size \
  layout@14- linear_before_reset output_sequence@-6
GatherND batch_dims@12-
GeGLU|Gelu approximate:text
Gemm alpha:float beta:float broadcast@-6 transA transB
GlobalLpPool p
GroupedMatMul transB
GridSample align_corners mode:text padding_mode:text
GroupNormalization num_groups! epsilon:float stash_type:type@21-
HardSigmoid alpha:float beta:float
If=logical_if * else_branch:graph! then_branch:graph!
InstanceNormalization epsilon:float
IsInf detect_negative detect_positive
LRN size! alpha:float beta:float bias:float
LSTM * activation_alpha:floats activation_beta:floats activations:texts clip:float direction:text hidden_size \
  input_forget layout@14- output_sequence@-6
LayerNormalization * axis epsilon:float stash_type:type
LinearAttention *2 kv_num_heads! q_num_heads! chunk_size scale:float update_rule:text
Loop|SequenceMap * body:graph!
LpNormalization axis p
LpPool kernel_shape:ints! ceil_mode@18- dilations:ints@18- p pads:ints strides:ints
MaxPool *@8- kernel_shape:ints! ceil_mode@10- dilations:ints@10- pads:ints storage_order@8- strides:ints
MaxRoiPool pooled_shape:ints! spatial_scale:float
MaxUnpool kernel_shape:ints! pads:ints strides:ints
MelWeightMatrix output_datatype:type
Mod fmod
Multinomial dtype:type sample_size seed:float
NegativeLogLikelihoodLoss ignore_index reduction:text
NonMaxSuppression center_point_box
Pad pads:ints!@-10 mode:text value:float@-10
QuantizeLinear axis@13- block_size@21- output_dtype:type@21- precision:type@23- saturate@19-
RMSNormalization|SimplifiedLayerNormalization axis epsilon:float stash_type:type
RNN * activation_alpha:floats activation_beta:floats activations:texts clip:float direction:text hidden_size \
  layout@14- output_sequence@-6
RandomNormal shape:ints! dtype:type mean:float scale:float seed:float
RandomNormalLike dtype:type mean:float scale:float seed:float
RandomUniform shape:ints! dtype:type high:float low:float seed:float
RandomUniformLike dtype:type high:float low:float seed:float
Range stash_type:type@27-
ReduceL1|ReduceL2|ReduceLogSum|ReduceLogSumExp|ReduceMax|ReduceMean|ReduceMin|ReduceProd|ReduceSumSquare \
  axes:ints@-17 keepdims noop_with_empty_axes@18-
ReduceSum axes:ints@-12 keepdims noop_with_empty_axes@13-
Reshape allowzero@14-
Resize antialias@18- axes:ints@18- coordinate_transformation_mode:text@11- cubic_coeff_a:float@11- exclude_outside@11- \
  extrapolation_value:float@11- keep_aspect_ratio_policy:text@18- mode:text nearest_mode:text@11-
ReverseSequence batch_axis time_axis
RoiAlign coordinate_transformation_mode:text@16- mode:text output_height output_width sampling_ratio spatial_scale:float
RotaryEmbedding interleaved num_heads rotary_embedding_dim
STFT onesided
Scan * body:graph! num_scan_inputs! directions:ints@-8 scan_input_axes:ints@9- scan_input_directions:ints@9- \
  scan_output_axes:ints@9- scan_output_directions:ints@9-
ScatterElements axis reduction:text@16-
ScatterND reduction:text@16-
Selu alpha:float gamma:float
SequenceEmpty dtype:type
Shape end@15- start@15-
Shrink bias:float lambd:float
Slice ends:ints!@-9 starts:ints!@-9 axes:ints@-9
SoftmaxCrossEntropyLoss * ignore_index reduction:text
SpaceToDepth blocksize! mode:text@28-
Split * axis split:ints@-12
SplitToSequence axis keepdims
Squeeze axes:ints@-12
TensorScatter axis mode:text
TopK *2 k!@-9 axis largest@11- sorted@11-
Transpose perm:ints
Trilu upper
Unique * axis sorted
Unsqueeze axes:ints!@-12
Upsample height_scale:float!@-6 scales:floats!@7-8 width_scale:float!@-6 mode:text
"""

_GRAPHCORE = """
Atan2|BitwiseAnd|BitwiseNot|BitwiseOr|BitwiseXnor|BitwiseXor|Detach|Expm1|Fmod|Gelu|GeluErf|Log1p|NearbyInt|Nop
CopyVarUpdate|Remainder|Round|Swish
BatchNormalization * epsilon:float momentum:float
Bucketize right
Call * callee:graph!
Ctc=ctcloss reduction:text blank outDataType:type zeroInfinity enableReducedClassesInLabel
CtcBeamSearchDecoder *3 blank beamWidth topPaths
DepthToSpace blocksize! mode:text
DynamicAdd|DynamicZero axes:ints! sizes:ints!
DynamicSlice|DynamicUpdate axes:ints! sizes:ints! noOverlap
GroupNormalization *3 num_groups! epsilon:float
GroupedGather axis group_size
IdentityLoss reduction:text
IncrementMod increment:float! modulus:float!
Init shape:ints! data_type:type! init_type! batch_axis
L1=l1loss lambda:float! reduction:text
LSTM *2 outputFullSequence
Nll=nllloss reduction:text ignoreIndex inputIsLogProbability
NormalizeImage=normalize_image scale:float!
PackedDataBlock=packedDataBlock maxSequenceLengths:ints! resultSize! callbackBatchSize! callback:graph!
ReduceMedian *2 axes:ints keepdims
Reshape shape:ints!
Reverse dimensions:ints!
Scale scale:float!
ScaledAdd scale0:float scale1:float
SequenceSlice zeroUnused
ShapedDropout shape:ints! ratio:float
Slice ends:ints! starts:ints! axes:ints
Sort *2 axis descending stable
Subsample strides:ints!
"""

_TRANSOM = """
ComplexLinear|ModRelu
ComplexConv dilations:ints group kernel_shape:ints pads:ints strides:ints
ComplexBatchNormalization * epsilon:float momentum:float
"""

_TABLES = {"": _ONNX, "ai.graphcore": _GRAPHCORE, "ai.transom": _TRANSOM}
_ENTRY = re.compile(r"(?P<name>[*\w]+)(:(?P<kind>\w+))?(?P<required>!)?(@(?P<first>\d*)-(?P<last>\d*))?")


@dataclasses.dataclass(frozen=True)
class Parameter:
    name: str
    kind: str
    is_required: bool


@dataclasses.dataclass(frozen=True)
class Signature:
    op: str
    attributes: tuple[Parameter, ...]
    #: None if the caller chooses.
    output_count: int | None


def _parse(op: str, entries: list[str], opset: int) -> Signature:
    attributes = []
    output_count: int | None = 1
    for entry in filter(None, map(_ENTRY.fullmatch, entries)):
        if not int(entry["first"] or 0) <= opset <= int(entry["last"] or opset):
            continue
        if entry["name"].startswith("*"):
            output_count = int(entry["name"][1:]) if entry["name"][1:] else None
        else:
            attributes.append(Parameter(entry["name"], entry["kind"] or "int", bool(entry["required"])))
    return Signature(op, tuple(attributes), output_count)


@functools.cache
def signatures(domain: str, opset: int) -> dict[str, Signature]:
    """By the names of the methods. An op that is newer than the opset is there in its first form."""
    found = {}
    for names, *entries in map(str.split, _TABLES[domain].strip().splitlines()):
        for op, _, method in (name.partition("=") for name in names.split("|")):
            found[op.lower()] = found[method or op.lower()] = _parse(op, entries, opset)
    return found
