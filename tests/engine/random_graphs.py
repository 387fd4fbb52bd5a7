"""Seeded random graphs. ONNX Runtime computes each node as it is added, which gives its shape."""

import re
from dataclasses import dataclass

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as peer

from tests.engine.graphs import ints, model_of, normal, oracle

OPSET, NODES, LARGEST_SIZE, LARGEST_VALUE = 23, 16, 60_000, 200
SIZES = [1, 1, 2, 3, 4, 6, 9, 17, 33]
PEER_ERRORS = (peer.Fail, peer.InvalidArgument, peer.NotImplemented, peer.RuntimeException)

# Every runtime gives the same bits, so a comparison or a rounding may follow.
EXACT = {
    *("Abs", "ArgMax", "Cast", "Ceil", "Concat", "Expand", "Floor", "Gather", "GatherElements"),
    *("Greater", "Less", "Equal", "LessOrEqual", "Max", "Min", "Neg", "Pad", "Relu", "Reshape"),
    *("Shape", "Sign", "Slice", "Split", "Tile", "TopK", "Transpose", "Trilu", "Where", "Round"),
    *("QuantizeLinear", "DequantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul"),
}
# ONNX Runtime loses a NaN or an infinity in these, so there only our backends are compared.
LOSSY = {
    *("ArgMax", "TopK", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "ReduceLogSumExp"),
    *("Softmax", "LogSoftmax", "Attention", "LSTM", "GRU", "RNN", "Resize", "ThresholdedRelu"),
}


class Declined(Exception):
    """The node is not valid, or would make the comparison meaningless."""


@dataclass
class Value:
    name: str
    array: np.ndarray
    exact: bool = True
    trusted: bool = True  # ONNX Runtime's answer is
    scale: float = 1  # the largest magnitude on the way here, which rounding errors follow

    def __str__(self):
        return self.name

    @property
    def shape(self):
        return list(self.array.shape)

    @property
    def rank(self):
        return self.array.ndim


class RandomGraph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.values, self.constants, self.nodes, self.made = {}, {}, [], []
        shape = self.rng.choice(SIZES, self.pick([1, 2, 2, 3, 3, 4, 4, 4]))
        if self.chance(0.1):
            shape[self.rng.integers(len(shape))] = 0
        shape[0] = min(shape[0], 6)
        self.inputs = {"x": normal(self.rng, *shape), "z": normal(self.rng, *self.thinner(shape))}
        if self.chance(0.25) and (x := self.inputs["x"]).size:
            x.flat[self.rng.integers(x.size, size=2)] = self.rng.choice(
                [np.nan, np.inf, -np.inf], 2
            )
        for name in ("z", "x"):
            self.values[name] = Value(name, self.inputs[name])
        while len(self.nodes) < NODES:
            recent = self.floats()[-2:] if self.chance(0.8) else self.floats()
            try:
                self.pick(MOVES)(self, self.pick(recent))
            except Declined:
                continue
        read = set(re.findall(r"\w+", " ".join(node.partition("=")[2] for node in self.nodes)))
        self.outputs = [name for name in self.made if name not in read or self.chance(0.15)]

    def model(self, static):
        nodes = "\n".join(self.nodes)
        return model_of(nodes, self.inputs, self.constants, self.outputs, OPSET, static)

    def add(self, op_type, *operands, outputs=1, **attributes):
        """An operand is a value, or an array or a number that becomes a constant."""
        names = [f"v{len(self.made) + i}" for i in range(outputs)]
        given = ", ".join(map(self.operand, operands))
        settings = ", ".join(f"{key} = {value}" for key, value in attributes.items())
        node = f"{', '.join(names)} = {op_type}{f'<{settings}>' if settings else ''}({given})"
        words = dict.fromkeys(re.findall(r"\w+", node))
        read = [self.values[word] for word in words if word in self.values]
        feed = {value.name: value.array for value in read}
        constants = {word: self.constants[word] for word in words if word in self.constants}
        try:
            arrays = oracle(model_of(node, feed, constants, names, OPSET), feed)
        except PEER_ERRORS:
            raise Declined from None
        finite = all(np.isfinite(value.array).all() for value in read)
        results = []
        for name, array in arrays.items():
            largest = float(np.abs(array[np.isfinite(array)]).max(initial=0))
            if array.size > LARGEST_SIZE or array.ndim > 5 or largest > LARGEST_VALUE:
                raise Declined
            exact = op_type in EXACT and all(value.exact for value in read)
            trusted = (finite or op_type not in LOSSY) and all(value.trusted for value in read)
            scale = max([largest, *(value.scale for value in read)])
            results.append(Value(name, array, exact and trusted, trusted, scale))
        self.nodes.append(node)
        self.made += names
        self.values |= {value.name: value for value in results}
        return results[0]

    def operand(self, given):
        if given is None or isinstance(given, Value):
            return '""' if given is None else given.name
        self.constants[name := f"c{len(self.constants)}"] = given
        return name

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, choices):
        require(len(choices))
        return choices[self.rng.integers(len(choices))]

    def floats(self, condition=lambda value: True):
        usable = (v for v in self.values.values() if v.array.dtype == np.float32 and v.rank)
        return list(filter(condition, usable))

    def axis(self, x):
        return int(self.rng.integers(-x.rank, x.rank))

    def thinner(self, shape):
        """A shape that broadcasts to this one."""
        return [int(n) if self.chance(0.5) else 1 for n in shape][self.pick([0, 0, 1, 2]) :]

    def weights(self, *shape, depth=1):
        return normal(self.rng, *shape, scale=max(depth, 1) ** -0.5)

    def partner(self, x, exact=False):
        """Another value, or a constant, that broadcasts with x."""

        def fits(y):
            pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
            return all(a == b or 1 in (a, b) for a, b in pairs) and (y.exact or not exact)

        if self.chance(0.5):
            return self.pick(self.floats(fits))
        return self.weights(*self.thinner(x.shape))


MOVES = []


def move(function):
    """A way to grow a graph from a value. One that is listed twice is chosen twice as often."""
    MOVES.append(function)
    return function


def require(condition):
    if not condition:
        raise Declined


@move
def activation(g, x):
    names = "Relu Tanh Gelu Sigmoid LeakyRelu Elu HardSigmoid HardSwish Erf Abs Neg Softsign Sin"
    return g.add(g.pick([*names.split(), "Softplus", "Selu", "Exp", "Mish"]), x)


@move
def steep(g, x):
    require(x.exact)
    g.add(g.pick(["Log", "Sqrt", "Reciprocal", "Floor", "Ceil", "Round", "ThresholdedRelu"]), x)


@move
@move
def arithmetic(g, x):
    operands = [x, g.partner(x)][:: g.pick([1, -1])]
    return g.add(g.pick(["Add", "Add", "Sub", "Mul", "Max", "Min"]), *operands)


@move
def with_numbers(g, x):
    number = g.pick([0.0, 0.5, 1.0, -2.0])
    g.add(*g.pick([("Mul", x, number), ("Div", x, 4.0), ("Pow", x, 2.0), ("Clip", x, number, 6.0)]))


@move
def choice(g, x):
    require(x.exact)
    test = g.add(g.pick(["Less", "Greater", "Equal", "LessOrEqual"]), x, g.partner(x, exact=True))
    if g.chance(0.5):
        g.add("Where", test, g.partner(x), g.partner(x))
    else:
        g.add("Mul", g.add("Cast", test, to=1), g.partner(x))


@move
def other_type(g, x):
    require(x.exact and np.isfinite(x.array).all())
    y = g.add("Cast", x, to=g.pick([6, 7, 10, 11]))
    g.add("Cast", g.add(g.pick(["Transpose", "Abs", "Neg"]), y), to=1)


@move
def doubles(g, x):
    y, w = g.add("Cast", x, to=11), g.weights(x.shape[-1], 3, depth=x.shape[-1]).astype(np.float64)
    g.add("Cast", g.add(g.pick(["Tanh", "Neg"]), g.add("MatMul", y, w)), to=1)


@move
def quantised(g, x):
    require(x.exact and np.isfinite(x.array).all())
    scale, zero = 0.125, g.pick([np.uint8(120), np.int8(0)])
    levels = g.add("QuantizeLinear", x, scale, zero)
    if g.chance(0.5):
        return g.add("DequantizeLinear", levels, scale, zero)
    w = g.rng.integers(-1, 2, (x.shape[-1], 5)).astype(np.int8)
    return g.add("Cast", g.add("MatMulInteger", levels, w, zero), to=1)


@move
def quantised_layer(g, x):
    """Scales are powers of two, so that every runtime rounds the same numbers."""
    require(x.exact and x.array.size and np.isfinite(x.array).all())
    zero, unit = np.uint8(g.pick([0, 100, 128])), np.int8(0)
    given = g.add("QuantizeLinear", x, 0.0625, zero), 0.0625, zero
    if x.rank == 4:
        w = g.rng.integers(-9, 9, (5, x.shape[1], 3, 3)).astype(np.int8)
        bias = g.rng.integers(-99, 99, 5).astype(np.int32)
        y = g.add("QLinearConv", *given, w, 0.125, unit, 0.25, zero, bias, pads=[1] * 4)
    else:
        w = g.rng.integers(-9, 9, (x.shape[-1], 7)).astype(np.int8)
        y = g.add("QLinearMatMul", *given, w, 0.125, unit, 0.25, zero)
    g.add("DequantizeLinear", y, 0.25, zero)


@move
def transpose(g, x):
    g.add("Transpose", x, perm=g.rng.permutation(x.rank).tolist())


@move
def reshape(g, x):
    cut, shape = g.rng.integers(x.rank), x.shape
    joined = [*shape[:cut], np.prod(shape[cut : cut + 2]), *shape[cut + 2 :]]
    target = g.pick([joined, shape[::-1], [*shape[:cut], 1, *shape[cut:]]])
    g.add("Reshape", x, ints(*target), allowzero=1)


@move
def reshape_by_sizes(g, x):
    kept = g.add("Shape", x, end=g.pick([1, 2, -1]))
    g.add("Reshape", x, g.add("Concat", kept, g.pick([ints(-1), ints(1, -1)]), axis=0))


@move
def slicing(g, x):
    axis, step = g.axis(x), g.pick([1, 1, 2, -1, -2])
    start, end = g.rng.integers(-1, x.shape[axis] + 1), g.pick([10**6 * step] * 4 + [-1])
    g.add("Slice", x, *(ints(n) for n in (start, end, axis, step)))


@move
def concat_or_split(g, x):
    if g.chance(0.6):
        g.add("Concat", x, g.pick(g.floats(lambda y: y.shape == x.shape)), axis=g.axis(x))
    else:
        size = x.shape[axis := g.axis(x)]
        g.add("Split", x, ints(size // 2, size - size // 2), axis=axis, outputs=2)


@move
def enlarge(g, x):
    small = g.rng.integers(0, 3, 2 * x.rank)
    match g.pick(["Expand", "Tile", "Pad"]):
        case "Expand":
            g.add("Expand", x, ints(*(3 if size == 1 else 1 for size in x.shape)))
        case "Tile":
            g.add("Tile", x, small[: x.rank].clip(1))
        case "Pad":
            mode = g.pick(["constant", "edge", "reflect"]) if min(x.shape) > 2 else "constant"
            g.add("Pad", x, small, mode=f'"{mode}"')


@move
def gather(g, x):
    size = x.shape[axis := g.axis(x)]
    require(size)
    name, shape = g.pick([("Gather", []), ("Gather", [2, 3]), ("GatherElements", x.shape)])
    g.add(name, x, np.asarray(g.rng.integers(-size, size, shape)), axis=axis)


@move
def rank(g, x):
    require(x.exact and x.array.size and np.isfinite(x.array).all())
    if g.chance(0.5):
        g.add("ArgMax", x, axis=g.axis(x))
    else:
        g.add("TopK", x, ints(min(2, x.shape[axis := g.axis(x)])), axis=axis, outputs=2)


def finish(g, y):
    """What is folded into a product."""
    for step in (arithmetic, arithmetic, activation):
        y = step(g, y) if g.chance(0.5) else y


@move
def dense(g, x):
    depth, columns = x.shape[-1], g.pick([1, 5, x.shape[-1], 20, 70])
    w = g.weights(depth, columns, depth=depth)
    if x.rank == 2 and g.chance(0.5):
        bias = g.weights(*g.thinner([x.shape[0], columns]))
        finish(g, g.add("Gemm", x, w.T, bias, transB=1, alpha=0.5, beta=g.pick([1.0, 2.0])))
    else:
        finish(g, g.add("MatMul", x, w))


@move
def product(g, x):
    y = g.pick(g.floats(lambda y: y.shape[-2:][0] == x.shape[-1]))
    g.add("MatMul", x, y)


@move
@move
@move
def convolution(g, x):
    require(x.rank > 2 and min(x.shape[1:]))
    rank, channels, taps = x.rank - 2, x.shape[1], g.pick([1, 2, 3, 3])
    groups = g.pick([1, 1, channels])
    columns, depth = groups if groups > 1 else g.pick([4, channels, 18]), channels // groups
    geometry = {
        "group": groups,
        "pads": g.pick([[taps // 2] * 2 * rank, g.rng.integers(0, 2, 2 * rank).tolist()]),
        "strides": [g.pick([1, 1, 2])] * rank,
        "dilations": [g.pick([1, 1, 1, 2])] * rank,
    }
    span = (taps - 1) * geometry["dilations"][0] + 1
    require(
        all(size + sum(geometry["pads"][i::rank]) >= span for i, size in enumerate(x.shape[2:]))
    )
    if g.chance(0.2):
        w = g.weights(channels, columns // groups, *[taps] * rank, depth=depth * taps**rank)
        y = g.add("ConvTranspose", x, w, g.weights(columns), **geometry)
    else:
        w = g.weights(columns, depth, *[taps] * rank, depth=depth * taps**rank)
        y = g.add("Conv", x, w, g.pick([None, g.weights(columns)]), **geometry)
    finish(g, batch_norm(g, y) if g.chance(0.3) else y)


@move
def batch_norm(g, x):
    require(x.rank > 1)
    scale, bias, mean, variance = g.weights(4, x.shape[1])
    return g.add("BatchNormalization", x, scale, bias, mean, abs(variance) + 0.5)


@move
def pool(g, x):
    require(x.rank > 2 and min(x.shape[1:]))
    rank, name = x.rank - 2, g.pick(["MaxPool", "AveragePool"])
    if g.chance(0.2):
        return g.add(f"Global{name}", x)
    geometry = {"kernel_shape": [2] * rank, "pads": [1] * rank + [0] * rank}
    return g.add(name, x, **geometry, strides=[g.pick([1, 2])] * rank, ceil_mode=g.pick([0, 1]))


@move
def resize(g, x):
    require(x.rank == 4 and x.array.size)
    scales = np.array([1, 1, g.pick([2, 3]), g.pick([1, 2])], np.float32)
    g.add("Resize", x, None, scales, mode=g.pick(['"nearest"', '"linear"']))


@move
def reduction(g, x):
    axes = np.unique([g.axis(x) % x.rank for _ in range(g.pick([1, 1, 2]))])
    names = ["Sum", "Max", "Min", "L2", "SumSquare", "L1"] + ["Mean"] * 3 * bool(x.array.size)
    g.add(f"Reduce{g.pick(names)}", x, axes, keepdims=g.pick([0, 1, 1]))


@move
def along_an_axis(g, x):
    if g.chance(0.3):
        g.add("CumSum", x, np.int64(g.axis(x)), reverse=g.pick([0, 1]), exclusive=g.pick([0, 1]))
    else:
        g.add(g.pick(["Softmax", "Softmax", "LogSoftmax"]), x, axis=g.axis(x))


@move
def normalisation(g, x):
    require(x.shape[-1])
    scale, bias = g.weights(2, x.shape[-1])
    if g.chance(0.5):
        name, rest = g.pick([("LayerNormalization", [bias]), ("RMSNormalization", [])])
        return finish(g, g.add(name, x, scale, *rest, epsilon=0.1))
    centred = g.add("Sub", x, g.add("ReduceMean", x, ints(-1)))
    variance = g.add("ReduceMean", g.add("Pow", centred, 2.0), ints(-1))
    y = g.add("Div", centred, g.add("Sqrt", g.add("Add", variance, 0.1)))
    return g.add("Add", g.add("Mul", y, scale), bias)


@move
def spelt_out_activation(g, x):
    if g.chance(0.5):
        return g.add("Mul", x, g.add("Sigmoid", g.pick([x, g.add("Mul", x, 1.702)])))
    gate = g.add("Add", g.add("Erf", g.add("Div", x, 2**0.5)), 1.0)
    return g.add("Mul", g.add("Mul", x, gate), 0.5)


@move
def attention(g, x):
    require(x.rank > 1 and x.array.size and x.scale < 8)
    key, value = (g.pick(g.floats(lambda y: y.shape == x.shape and y.scale < 8)) for _ in range(2))
    mask = g.weights(x.shape[-2], x.shape[-2])
    mask[np.triu_indices(len(mask), 1)] = g.pick([-np.inf, -50])
    if x.rank == 4 and g.chance(0.5):
        return g.add("Attention", x, key, value, g.pick([None, mask]), is_causal=g.pick([0, 1]))
    turned = g.add("Transpose", key, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    scores = g.add("Div", g.add("MatMul", x, turned), float(x.shape[-1]))
    scores = g.add("Add", scores, mask) if g.chance(0.5) else scores
    return g.add("MatMul", g.add("Softmax", scores), value)


@move
def recurrent(g, x):
    require(x.rank == 3 and x.array.size)
    (name, gates), ways = g.pick([("LSTM", 4), ("GRU", 3), ("RNN", 1)]), g.pick([1, 2])
    w, r = (g.weights(ways, gates * 5, depth, depth=4 * depth) for depth in (x.shape[2], 5))
    direction = '"bidirectional"' if ways == 2 else g.pick(['"forward"', '"reverse"'])
    bias = g.weights(ways, gates * 10)
    g.add(name, x, w, r, bias, hidden_size=5, direction=direction, outputs=2)


@move
def control_flow(g, x):
    other, n = g.operand(g.weights(*g.thinner(x.shape))), len(g.made)
    step = f"p{n} = Mul(s{n}, {other}) q{n} = Add(p{n}, {x}) t{n} = Tanh(q{n})"
    state = f"float[{', '.join('?' * x.rank)}] s{n}"
    if g.chance(0.5):
        body = f"""b (int64 i{n}, bool k{n}, {state}) => (d{n}, t{n}, u{n})
            {{ d{n} = Identity(k{n}) {step} u{n} = Neg(q{n}) }}"""
        return g.add("Loop", np.int64(g.pick([1, 2])), None, x, body=body, outputs=2)
    many = g.add("Greater", g.add("Size", x), np.int64(20))
    branches = {
        "then_branch": f"a () => (t{n}) {{ s{n} = Neg({x}) {step} }}",
        "else_branch": f"b () => (e{n}) {{ e{n} = Identity({x}) }}",
    }
    return g.add("If", many, **branches)
