"""A small model for each operator. The names in its text choose its inputs and weights."""

import re
from functools import cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from snoek_engine.operators.elementwise import UNARY

OPSET = 21  # or the first that has the operator
LAST_OPSETS = {"Scatter": 10, "Upsample": 9}
WORDS = np.array([f"word{number}" for number in range(20_000)], object)

rng = np.random.default_rng(0)


def normal(*shape: int) -> NDArray[Any]:
    return rng.standard_normal(shape, np.float32)


def uniform(*shape: int) -> NDArray[Any]:
    return rng.uniform(0.1, 0.9, shape).astype(np.float32)


def below(top: int, *shape: int, dtype: Any = np.int64) -> NDArray[Any]:
    return rng.integers(top, size=shape).astype(dtype)


def boxes(*shape: int, side: int) -> NDArray[Any]:
    corner = uniform(*shape, 2) * side
    return np.concatenate([corner, corner + uniform(*shape, 2) * side / 4], -1)


TOKENS, IMAGE, HEADS = (4, 128, 768), (1, 64, 56, 56), (1, 12, 256, 64)

INPUTS = {
    "x": lambda: normal(*TOKENS),
    "x2": lambda: normal(*TOKENS),
    "unit": lambda: uniform(*TOKENS),
    "large": lambda: uniform(*TOKENS) + 1,
    "flags": lambda: normal(*TOKENS) > 0,
    "flags2": lambda: normal(*TOKENS) > 0,
    "whole": lambda: below(1000, *TOKENS, dtype=np.int32),
    "levels": lambda: below(256, *TOKENS, dtype=np.uint8),
    "nibbles": lambda: below(16, *TOKENS, dtype=np.uint8),
    "places": lambda: below(768, *TOKENS),
    "pairs": lambda: np.stack(np.divmod(rng.permutation(512)[:256], 128), 1),
    "rows": lambda: normal(256, 768),
    "ids": lambda: below(8000, 4, 128),
    "lengths": lambda: below(128, 4),
    "labels": lambda: below(768, 256),
    "experts": lambda: below(8, 256, 2),
    "matrices": lambda: normal(4096, 4, 4),
    "image": lambda: normal(*IMAGE),
    "image8": lambda: below(256, *IMAGE, dtype=np.uint8),
    "peaks": lambda: 4 * np.arange(np.prod(IMAGE)).reshape(IMAGE),
    "columns": lambda: normal(1, 64 * 9, 54 * 54),
    "grid": lambda: uniform(1, 56, 56, 2) * 2 - 1,
    "offsets": lambda: normal(1, 18, 54, 54),
    "theta": lambda: normal(4, 2, 3),
    "rois": lambda: boxes(300, side=44),
    "numbered_rois": lambda: np.pad(boxes(300, side=44), [(0, 0), (1, 0)]),
    "candidates": lambda: boxes(1, 8400, side=640),
    "scores": lambda: uniform(1, 80, 8400) ** 40,
    "query": lambda: normal(*HEADS),
    "key": lambda: normal(*HEADS),
    "value": lambda: normal(*HEADS),
    "token": lambda: normal(1, 12, 1, 64),
    "steps": lambda: normal(128, 4, 256),
    "audio": lambda: normal(1, 160_000, 1),
    "frames": lambda: normal(1000, 512, 1),
    "words": lambda: rng.choice(WORDS, 2000),
    "documents": lambda: rng.choice(WORDS, (32, 200)),
    "sentences": lambda: np.array([" ".join(rng.choice(WORDS, 20)) for _ in range(200)], object),
    "count": lambda: np.array(128),
    "sizes": lambda: np.array(TOKENS),
    "true": lambda: np.array(True),
}
WEIGHTS = {
    "matrix": lambda: normal(768, 768) / 28,
    "matrix8": lambda: below(128, 768, 768, dtype=np.int8) - 64,
    "stacked": lambda: normal(8, 768, 768),
    "table": lambda: normal(8000, 768),
    "vector": lambda: uniform(768),
    "channels": lambda: uniform(64),
    "filters": lambda: normal(64, 64, 3, 3),
    "filters8": lambda: below(128, 64, 64, 3, 3, dtype=np.int8) - 64,
    "taps": lambda: normal(128, 1, 4),
    "angles": lambda: normal(1, 256, 32),
    "window": lambda: uniform(400),
    "chosen": lambda: normal(128) > 0,
    "firsts": lambda: np.zeros(300, np.int64),
    "doubling": lambda: np.array([1, 1, 2, 2], np.float32),
    "off_on": lambda: np.array([0, 1], np.float32),
    "scale": lambda: np.float32(0.05),
    "half": lambda: np.float32(0.5),
    "faint": lambda: np.float32(0.005),
    "nyquist": lambda: np.float32(8000),
    "middle": lambda: np.uint8(128),
    "three": lambda: np.uint8(3),
    "seven": lambda: np.int32(7),
    "centre": lambda: np.int8(0),
    **{f"gates{n}": lambda n=n: normal(1, n * 256, 256) / 16 for n in (1, 3, 4)},
}

OF_X = [
    *("Celu", "Dropout", "Elu", "Erf", "Flatten", "Gelu", "HardSigmoid", "HardSwish", "Hardmax"),
    *(
        "Identity",
        "IsInf",
        "LeakyRelu",
        "LogSoftmax",
        "LpNormalization",
        "Mish",
        "RandomNormalLike",
    ),
    *("RandomUniformLike", "Relu", "Selu", "Shape", "Shrink", "Sigmoid", "Size", "Softmax"),
    *("Softplus", "Softsign", "Swish", "ThresholdedRelu", "Trilu"),
]
OF_TWO = [
    *("Add", "Div", "Equal", "GeGLU", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max"),
    *("Mean", "Min", "Mul", "Sub", "Sum", "SwiGLU"),
]
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
WINDOW = "<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(image)"
QUANTIZED = "({}, scale, middle, {}, scale, centre, half, middle)"

# What follows the operator's name. `n3` is the number 3, and `l1_2` the list [1, 2].
CALLS = {
    **dict.fromkeys(UNARY, "(unit)"),
    **dict.fromkeys(OF_X, "(x)"),
    **dict.fromkeys(OF_TWO, "(x, x2)"),
    **dict.fromkeys(["And", "Or", "Xor"], "(flags, flags2)"),
    **dict.fromkeys(["BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod"], "(whole, seven)"),
    **dict.fromkeys([f"Reduce{name}" for name in REDUCTIONS], "(large, l2)"),
    **dict.fromkeys(["ArgMax", "ArgMin", "LogCumSumExp"], "<axis = -1>(x)"),
    **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], WINDOW),
    **dict.fromkeys(["GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"], "(image)"),
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow"], "(count)"),
    **dict.fromkeys(["Conv", "ConvTranspose"], "(image, filters)"),
    **dict.fromkeys(["CumProd", "CumSum"], "(large, n1)"),
    **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], "<blocksize = 2>(image)"),
    **dict.fromkeys(["LayerNormalization", "PRelu", "RMSNormalization"], "(x, vector)"),
    **dict.fromkeys(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"], "(rows, labels)"),
    **dict.fromkeys(["RandomNormal", "RandomUniform"], f"<shape = {list(TOKENS)}>()"),
    **dict.fromkeys(["Scatter", "ScatterElements"], "<axis = 2>(x, places, x2)"),
    "Acosh": "(large)",
    "AffineGrid": "(theta, l4_3_224_224)",
    "Attention": "<is_causal = 1>(query, key, value)",
    "BatchNormalization": "(image, channels, channels, channels, channels)",
    "Bernoulli": "(unit)",
    "BitCast": "<to = 6>(x)",
    "BitShift": '<direction = "RIGHT">(levels, three)',
    "BitwiseNot": "(whole)",
    "Cast": "<to = 10>(x)",
    "CastLike": "(whole, half)",
    "CausalConvWithState": '<activation = "silu">(x, taps)',
    "CenterCropPad": "(image, l1_64_48_48)",
    "Clip": "(x, scale, half)",
    "Col2Im": "(columns, l56_56, l3_3)",
    "Compress": "<axis = 1>(x, chosen)",
    "Concat": "<axis = -1>(x, x2)",
    "ConstantOfShape": "(sizes)",
    "ConvInteger": "(image8, filters8, middle)",
    "DFT": "<onesided = 1>(frames)",
    "DeformConv": "(image, filters, offsets)",
    "DequantizeLinear": "(levels, scale, middle)",
    "Det": "(matrices)",
    "Einsum": '<equation = "bhqd,bhkd->bhqk">(query, key)',
    "Expand": "(token, l1_12_256_64)",
    "EyeLike": "(rows)",
    "GRU": "<hidden_size = 256>(steps, gates3, gates3)",
    "Gather": "(table, ids)",
    "GatherElements": "<axis = 2>(x, places)",
    "GatherND": "(x, pairs)",
    "Gemm": "<transB = 1>(rows, matrix, vector)",
    "GridSample": "(image, grid)",
    "GroupNormalization": "<num_groups = 8>(image, channels, channels)",
    "GroupedMatMul": "(rows, stacked, experts)",
    "InstanceNormalization": "(image, channels, channels)",
    "LRN": "<size = 5>(image)",
    "LSTM": "<hidden_size = 256>(steps, gates4, gates4)",
    "LinearAttention": '<q_num_heads = 12, kv_num_heads = 12, update_rule = "linear">(x, x2, unit)',
    "MatMul": "(x, matrix)",
    "MatMulInteger": "(levels, matrix8, middle)",
    "MaxRoiPool": "<pooled_shape = [7, 7]>(image, numbered_rois)",
    "MaxUnpool": "<kernel_shape = [2, 2], strides = [2, 2]>(image, peaks)",
    "MeanVarianceNormalization": "(image)",
    "MelWeightMatrix": "(count, n512, n16000, half, nyquist)",
    "Multinomial": "(rows)",
    "NonMaxSuppression": "(candidates, scores, l100, half, faint)",
    "NonZero": "(flags)",
    "Not": "(flags)",
    "OneHot": "(ids, n1000, off_on)",
    "Pack": "<bits = 4>(nibbles)",
    "Pad": '<mode = "reflect">(image, l0_0_1_1_0_0_1_1)',
    "Pow": "(large, unit)",
    "QLinearConv": QUANTIZED.format("image8", "filters8"),
    "QLinearMatMul": QUANTIZED.format("levels", "matrix8"),
    "QuantizeLinear": "(x, scale, middle)",
    "RNN": "<hidden_size = 256>(steps, gates1, gates1)",
    "Range": "(n0, count, n1)",
    "Reshape": "(x, l4_128_12_64)",
    "Resize": '<mode = "linear">(image, "", doubling)',
    "ReverseSequence": "<batch_axis = 0, time_axis = 1>(x, lengths)",
    "RoiAlign": "<output_height = 7, output_width = 7, sampling_ratio = 2>(image, rois, firsts)",
    "RotaryEmbedding": "(query, angles, angles)",
    "STFT": "(audio, n160, window)",
    "ScatterND": "(x, pairs, rows)",
    "Slice": "(x, l0, l384, l2)",
    "Split": "<axis = 2, num_outputs = 2>(x)",
    "Squeeze": "(image, l0)",
    "StringConcat": "(words, words)",
    "StringNormalizer": '<case_change_action = "UPPER", stopwords = ["the"], locale = "C">(words)',
    "StringSplit": "(sentences)",
    "TensorScatter": "(key, token)",
    "TfIdfVectorizer": f"""<mode = "TF", min_gram_length = 1, max_gram_length = 2,
        max_skip_count = 0, ngram_counts = [0, 10000], ngram_indexes = {list(range(15_000))},
        pool_strings = {str(list(WORDS)).replace("'", '"')}>(documents)""",
    "Tile": "(x, l1_2_1)",
    "TopK": "(x, l10)",
    "Transpose": "<perm = [0, 2, 3, 1]>(image)",
    "Unique": "(whole)",
    "Unpack": "<bits = 4>(levels, n1536)",
    "Unsqueeze": "(x, l0)",
    "Upsample": "(image, doubling)",
    "Where": "(flags, x, x2)",
}
TWO_OUTPUTS = {"CausalConvWithState", "LinearAttention", "Split", "StringSplit", "TopK"}

# A sequence or an optional cannot leave a model, so these are timed with their neighbours.
PARTS = "s = SplitToSequence<axis = 1>(x)"
JOIN = "y = ConcatFromSequence<axis = 1>(t)"
OPTIONAL = "o = Optional(x) y = OptionalGetElement(o)"
GRAPHS = {
    "ConcatFromSequence": f"t = SplitToSequence<axis = 1>(x) {JOIN}",
    "DynamicQuantizeLinear": "y, y2, y3 = DynamicQuantizeLinear(x)",
    "If": """y = If(true) <then_branch = a () => (t) { t = Relu(x) },
        else_branch = b () => (e) { e = Neg(x) }>""",
    "Loop": """y = Loop(count, true, token) <body = b (int64 i, bool c, float[1, 12, 1, 64] s)
        => (d, t) { d = Identity(c) u = Add(s, token) t = Tanh(u) }>""",
    "Optional": OPTIONAL,
    "OptionalGetElement": OPTIONAL,
    "OptionalHasElement": "o = Optional(x) y = OptionalHasElement(o)",
    "Scan": """y, y2 = Scan(vector, rows) <num_scan_inputs = 1, body = b (float[768] s,
        float[768] e) => (t, u) { u = Add(s, e) t = Tanh(u) }>""",
    "SequenceAt": f"{PARTS} y = SequenceAt(s, n3)",
    "SequenceConstruct": f"t = SequenceConstruct(x, x2) {JOIN}",
    "SequenceEmpty": f"s = SequenceEmpty() t = SequenceInsert(s, x) {JOIN}",
    "SequenceErase": f"{PARTS} t = SequenceErase(s) {JOIN}",
    "SequenceInsert": f"{PARTS} t = SequenceInsert(s, x2) {JOIN}",
    "SequenceLength": f"{PARTS} y = SequenceLength(s)",
    "SequenceMap": f"""{PARTS} t = SequenceMap(s) <body = b (float[4, 1, 768] e)
        => (float[4, 1, 768] r) {{ r = Relu(e) }}> {JOIN}""",
    "SplitToSequence": f"{PARTS} y = SequenceAt(s, n0)",
}
NAMES = sorted({*CALLS, *GRAPHS})


@cache
def array(name: str) -> NDArray[Any] | None:
    if re.fullmatch(r"[nl]\d[\d_]*", name):
        numbers = np.array(list(map(int, name[1:].split("_"))))
        return numbers if name[0] == "l" else numbers.reshape(())
    make = INPUTS.get(name) or WEIGHTS.get(name)
    return None if make is None else np.asarray(make())


def case(name: str) -> tuple[bytes, dict[str, NDArray[Any]]]:
    """The operator's model, and inputs for it."""
    text = GRAPHS.get(name) or f"y{', y2' * (name in TWO_OUTPUTS)} = {name}{CALLS[name]}"
    graph, feed = onnx.parser.parse_graph(f"g () => () {{ {text} }}"), {}
    for word in dict.fromkeys(re.findall(r"(\w+)[,)]", text)):
        if (given := array(word)) is not None and word in INPUTS:
            feed[word], kind = given, onnx.helper.np_dtype_to_tensor_dtype(given.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(word, kind, given.shape))
        elif given is not None:
            graph.initializer.append(onnx.numpy_helper.from_array(given, word))
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, graph.node[-1].output))
    opset = LAST_OPSETS.get(name) or next(n for n in range(OPSET, 99) if onnx.defs.has(name, n))
    opsets = [onnx.helper.make_opsetid("", opset)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return model.SerializeToString(), feed
