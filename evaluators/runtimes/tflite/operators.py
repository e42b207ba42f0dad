"""What the files and the runtimes need to know about each operator that is used."""

from typing import NamedTuple


class OperatorKind(NamedTuple):
    options: str | None  # The schema's table is named by this word and "Options".
    int8_version: int  # This is the first version that runs in int8.
    micro_method: str | None  # It adds the operator to TFLite Micro's resolver, if that has it.
    micro_bytes: int = 64  # It keeps so much in that arena; measured on x86-64, and rounded up.
    has_micro_int8: bool = True


OPERATORS = {
    "ABS": OperatorKind(None, 1, "AddAbs", 144),
    "ADD": OperatorKind("Add", 2, "AddAdd", 136),
    "AVERAGE_POOL_2D": OperatorKind("Pool2D", 2, "AddAveragePool2D", 136),
    "CONCATENATION": OperatorKind("Concatenation", 2, "AddConcatenation", 156),
    "CONV_2D": OperatorKind("Conv2D", 3, "AddConv2D", 174),
    "DEPTHWISE_CONV_2D": OperatorKind("DepthwiseConv2D", 3, "AddDepthwiseConv2D", 174),
    "DIV": OperatorKind("Div", 1, "AddDiv", 104),
    "ELU": OperatorKind(None, 1, "AddElu", 328),
    "EXP": OperatorKind(None, 2, "AddExp", has_micro_int8=False),
    "GELU": OperatorKind("Gelu", 2, None),
    "HARD_SWISH": OperatorKind(None, 1, "AddHardSwish", 104),
    "LEAKY_RELU": OperatorKind("LeakyRelu", 2, "AddLeakyRelu", 104),
    "LOCAL_RESPONSE_NORMALIZATION": OperatorKind("LocalResponseNormalization", 1, None),
    "LOG": OperatorKind(None, 1, "AddLog", 144),
    "LOGISTIC": OperatorKind(None, 2, "AddLogistic", 88),
    "LOG_SOFTMAX": OperatorKind(None, 2, "AddLogSoftmax", 120),
    "MAXIMUM": OperatorKind(None, 2, "AddMaximum"),
    "MAX_POOL_2D": OperatorKind("Pool2D", 2, "AddMaxPool2D", 136),
    "MEAN": OperatorKind("Reducer", 2, "AddMean", 144),
    "MINIMUM": OperatorKind(None, 2, "AddMinimum"),
    "MIRROR_PAD": OperatorKind("MirrorPad", 2, "AddMirrorPad", 120),
    "MUL": OperatorKind("Mul", 2, "AddMul", 120),
    "NEG": OperatorKind(None, 1, "AddNeg", 72),
    "PAD": OperatorKind(None, 2, "AddPad", 136),
    "PADV2": OperatorKind(None, 2, "AddPadV2", 136),
    "POW": OperatorKind(None, 1, None),
    "PRELU": OperatorKind(None, 1, "AddPrelu", 96),
    "QUANTIZE": OperatorKind(None, 1, "AddQuantize", 104),
    "REDUCE_MAX": OperatorKind("Reducer", 2, "AddReduceMax", 136),
    "RELU": OperatorKind(None, 2, "AddRelu", 112),
    "RELU6": OperatorKind(None, 2, "AddRelu6", 112),
    "RESHAPE": OperatorKind(None, 1, "AddReshape", 104),
    "RESIZE_BILINEAR": OperatorKind("ResizeBilinear", 2, "AddResizeBilinear", 72),
    "RESIZE_NEAREST_NEIGHBOR": OperatorKind(
        "ResizeNearestNeighbor", 2, "AddResizeNearestNeighbor", 72
    ),
    "RSQRT": OperatorKind(None, 1, "AddRsqrt", 144),
    "SLICE": OperatorKind(None, 2, "AddSlice"),
    "SOFTMAX": OperatorKind("Softmax", 2, "AddSoftmax", 160),
    "SPACE_TO_DEPTH": OperatorKind("SpaceToDepth", 2, "AddSpaceToDepth", 104),
    "SUB": OperatorKind("Sub", 2, "AddSub", 144),
    "TANH": OperatorKind(None, 2, "AddTanh", 88),
    "TRANSPOSE": OperatorKind(None, 2, "AddTranspose"),
}
