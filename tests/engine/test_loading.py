"""Loading: the contracts it derives, the work it saves, and the files it refuses."""

import os
import weakref

import ml_dtypes
import numpy as np
import onnx
import pytest

from snoek_engine import InvalidInput, InvalidModel, create_worker, load_model


def parse(graph, opsets='"": 18'):
    return onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{opsets}]> model {graph}")


def load(graph, *opsets):
    return load_model(parse(graph, *opsets).SerializeToString())


def operators(model):
    return [node.op_type for node in model.graph]


def run(model, **inputs):
    with create_worker(model, "reference") as worker:
        return worker.execute_and_wait(inputs)


def ones(*shape):
    return np.ones(shape, np.float32)


def dense():
    model = parse("(float[n, 3] x) => (float[n, 2] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(ones(3, 2), "w"))
    return model


CONTRACTS = {
    "a wrong declared shape": (
        "(float[n, 3] x) => (float[1, 7] y) <float[9] t> { t = Relu(x) y = Neg(t) }",
        "x: FP32 [n, 3] -> y: FP32 [n, 3]",
    ),
    "a wrong declared type": (
        "(float[n] x) => (int64[n] y) { y = IsNaN(x) }",
        "x: FP32 [n] -> y: BOOL [n]",
    ),
    "placeholder names": (
        '(float["None", "?", -1, a, a] x) => (y) { y = Relu(x) }',
        "x: FP32 [?, ?, ?, ?, ?] -> y: FP32 [?, ?, ?, ?, ?]",
    ),
    "a name that reads as a formula": (
        """(float["a + b"] x, float[a] p, float[b] q) => (y, z)
        { y = Neg(x) z = Concat<axis=0>(p, q) }""",
        "x: FP32 [a + b], p: FP32 [a], q: FP32 [b] -> y: FP32 [a + b], z: FP32 [?]",
    ),
    "the declared name of a new axis": (
        "(float[n] x) => (int64[1, found] y) { y = NonZero(x) }",
        "x: FP32 [n] -> y: INT64 [1, found]",
    ),
    "an input's name on another axis": (
        "(float[n] x) => (int64[1, n] y) { y = NonZero(x) }",
        "x: FP32 [n] -> y: INT64 [1, ?]",
    ),
    "two axes that broadcast": (
        "(float[a] p, float[b] q) => (float[a] y) { y = Add(p, q) }",
        "p: FP32 [a], q: FP32 [b] -> y: FP32 [?]",
    ),
    "position embeddings": (
        """(float[n] x) => (y) <float[4] table = {1, 2, 3, 4}, int64[1] zero = {0}>
        { n = Shape(x) positions = Slice(table, zero, n) y = Add(positions, x) }""",
        "x: FP32 [n] -> y: FP32 [n]",
    ),
    "an expand as PyTorch writes it": (
        """(float[n] x, float[1, 3] row) => (y) <int64[1] keep = {-1}, int64[1] one = {1}> {
            n = Shape(x) wish = Concat<axis=0>(n, keep) kept = Equal(wish, keep)
            target = Where(kept, one, wish) y = Expand(row, target) }""",
        "x: FP32 [n], row: FP32 [1, 3] -> y: FP32 [n, 3]",
    ),
    "a target that is partly data": (
        """(float[n, 6] x, int64[1] k) => (y) <int64[1] two = {2}>
        { target = Concat<axis=0>(k, two) y = Reshape(x, target) }""",
        "x: FP32 [n, 6], k: INT64 [1] -> y: FP32 [?, 2]",
    ),
    "an input of any rank": (
        "(float[] x) => (y) { y = Relu(x) }",
        "x: FP32 [...] -> y: FP32 [...]",
    ),
    "an initializer among the inputs": (
        "(float[2] x, float[2] w) => (y) <float[2] w = {1, 2}> { y = Add(x, w) }",
        "x: FP32 [2] -> y: FP32 [2]",
    ),
}


@pytest.mark.parametrize(("graph", "contract"), CONTRACTS.values(), ids=CONTRACTS)
def test_contracts_are_derived(graph, contract):
    model = load(graph)
    assert f"{model.inputs} -> {model.outputs}" == contract


def test_outputs_may_be_inputs_constants_and_each_other():
    model = load("""(float[n] x) => (x, c, a, b, a) <float[1] c = {5}> { a = Neg(x) b = Neg(x) }""")
    assert [value.name for value in model.graph.outputs] == model.outputs.names
    outputs = {name: array.tolist() for name, array in run(model, x=ones(1)).items()}
    assert outputs == {"x": [1], "c": [5], "a": [-1], "b": [-1]}


def test_constants_duplicates_and_dead_nodes_are_gone():
    model = load("""(float[n] x) => (y) {
        y = Add(a, b)
        two = Constant<value_float = 2.0>() four = Mul(two, two)
        also = Constant<value_float = 4.0>()
        same = Identity(x) kept, mask = Dropout(same) cast = Cast<to = 1>(kept)
        a = Mul(x, four) b = Mul(cast, also)
        dead = RandomNormalLike(x)
    }""")
    assert operators(model) == ["Mul", "Add"]
    assert len(model.graph.initializers) == 1
    assert run(model, x=ones(1))["y"] == 8


def test_functions_are_inlined_and_nodes_know_their_opset():
    graph = """(float[n] x) => (y) { y = local.Leak<slope = 0.5>(x) }
        <domain: "local", opset_import: ["": 18]>
        Leak<slope>(a) => (b) { n = Neg(a) b = LeakyRelu<alpha: float = @slope>(n) }"""
    model = load(graph, '"ai.onnx": 18, "local": 1')
    assert [(node.domain, node.version) for node in model.graph] == [("", 18)] * 2
    assert run(model, x=ones(1))["y"] == -0.5


def test_a_function_may_name_another_opset_where_that_means_the_same():
    graph = """(float[n] x) => (y) { y = local.F(x) }
        <domain: "local", opset_import: ["": %d]> F(a) => (b) { b = Softmax(a) }"""
    assert run(load(graph % 14, '"": 18, "local": 1'), x=ones(1))["y"] == 1
    with pytest.raises(InvalidModel, match="version 18 in the model but version 12"):
        load(graph % 12, '"": 18, "local": 1')


def test_a_large_tensor_is_not_made_at_load():
    model = load("""(float[1] x) => (y) <int64[2] size = {100000, 100000}>
        { zeros = ConstantOfShape(size) y = Add(x, zeros) }""")
    assert operators(model) == ["ConstantOfShape", "Add"]


def test_a_constant_cannot_double_without_end():
    steps = " ".join(f"m{i} = Neg(c{i}) c{i + 1} = Concat<axis=0>(c{i}, m{i})" for i in range(24))
    model = load(f"() => (c24) <float[1] c0 = {{1}}> {{ {steps} }}")
    assert sum(value.const_value.size for value in model.graph.initializers.values()) < 1 << 20


RESHAPES = {
    "copied sizes": ("b, s, two, three", [0, 0, 2, 3]),
    "a product beside numbers": ("rows, two, three", [-1, 2, 3]),
    "a product beside a size that may be 0": ("b, wide", None),
    "swapped sizes": ("s, b, two, three", None),
    "a size that need not fit": ("s, two, three", None),
}


@pytest.mark.parametrize(("parts", "expected"), RESHAPES.values(), ids=RESHAPES)
def test_a_reshape_target_is_constant_only_if_that_always_holds(parts, expected):
    model = load(f"""(float[b, s, 6] x) => (y) <int64[1] two = {{2}}, int64[1] three = {{3}}> {{
        b = Shape<end = 1>(x) s = Shape<start = 1, end = 2>(x) six = Shape<start = 2>(x)
        rows = Mul(b, s) wide = Mul(s, six)
        target = Concat<axis = 0>({parts}) y = Reshape<allowzero = 1>(x, target) }}""")
    target = model.graph[-1].inputs[1].const_value
    assert (None if target is None else target.numpy().tolist()) == expected


SIZES_THAT_VARY = {
    "a broadcast of unnamed axes": ("t = Add(p, q) y = Shape(t)", 3),
    "a slice longer than the axis": ("t = Slice(q, zero, five) y = Shape(t)", 3),
    "a size cast to bool": ("n = Shape(q) b = Cast<to = 9>(n) y = Cast<to = 7>(b)", 1),
    "a squeeze of what may be 1": ("t = Squeeze(p) s = Shape(t) y = Shape(s)", 0),
}


@pytest.mark.parametrize(("nodes", "size"), SIZES_THAT_VARY.values(), ids=SIZES_THAT_VARY)
def test_sizes_are_not_guessed(nodes, size):
    constants = "<int64[1] zero = {0}, int64[1] five = {5}>"
    model = load(f"(float[?] p, float[?] q) => (y) {constants} {{ {nodes} }}")
    assert run(model, p=ones(1), q=ones(3))["y"].tolist() == [size]


BRANCHES = """y = If(c) <
    then_branch = yes () => (t) <float[1] k = {2}> { t = Mul(x, k) },
    else_branch = no () => (t) <float[1] k = {3}, int64[1] i = {7}> { t = Gather(k, i) }
>"""


def test_a_branch_that_would_fail_does_not_stop_the_other():
    model = load(f"(float[n] x, bool c) => (y) {{ {BRANCHES} }}")
    assert run(model, x=ones(2), c=np.array(True))["y"].tolist() == [2, 2]


def test_a_constant_condition_leaves_one_branch():
    model = load(f"(float[n] x) => (y) <bool c = {{1}}> {{ {BRANCHES} }}")
    assert operators(model) == ["Mul"]
    assert str(model.outputs) == "y: FP32 [n]"


REFUSALS = {
    "operator": ("[r] y = ImageDecoder(x)", r"ImageDecoder is not supported \(.* 'r'\)"),
    "domain": ("y = com.example.Relu(x)", "operator com.example.Relu is not supported"),
    "our own domain": ("y = snoek.Dense(x, x)", "operator snoek.Dense is not supported"),
    "operator from a later opset": ("y = Gelu(x)", "Gelu is not part of opset 18"),
    "attribute": ("y = Relu<slope = 1>(x)", r"attribute slope is not supported.*Relu node 'y'"),
    "attribute of an older opset": ("y = Squeeze<axes = [0]>(x)", "axes is not supported in opset"),
    "attribute type": ("y = Softmax<axis = 1.0>(x)", "axis needs type INT, got FLOAT"),
    "attribute value": ('y = Pad<mode = "mirror">(x, i)', "mode='mirror' .* 'constant'"),
    "zero stride": ("y = Conv<strides = [0]>(x, x)", "strides=.* greater than 0"),
    "missing attribute": ("y = Concat(x, x)", "attribute axis is missing"),
    "too few inputs": ("y = Add(x)", "inputs must be at least 2, got 1"),
    "an input left out": ('y = Add("", x)', "input 0 is required"),
    "too many outputs": ("y, m, v = BatchNormalization(x, x, x, x, x)", "at most 1, got 3"),
    "uneven outputs": ("y, z = Split<num_outputs = 3>(x)", "the number of outputs, 2"),
    "a value that a function's body would ignore": (
        'y = NegativeLogLikelihoodLoss<reduction = "max">(x, i)',
        "reduction='max' is not supported",
    ),
    "training": ('t = IsNaN(x) y = Dropout(x, "", t)', "training mode"),
    "mixed types": ("y = Add(x, i)", "same data type, got FLOAT and INT64"),
    "input type": ("y = Sqrt(i)", "needs one of the types .* got INT64"),
    "output type": ("y = Cast<to = 14>(x)", "data type COMPLEX64 is not supported"),
    "two constants in one": ("y = Constant<value_int = 1, value_float = 1.0>()", "one dense"),
    "a sequence as an output": ("y = SequenceConstruct(x)", r"must be tensors.*output 'y'"),
    "cycle": ("a = Add(x, y) y = Relu(a)", "cycle"),
    "undefined value": ("y = Add(x, ghost)", "Add node 'y' reads 'ghost', which nothing defines"),
    "undefined output": ("z = Relu(x)", "Output 'y' is not produced"),
    "a value defined twice": ("y = Relu(x) y = Neg(x)", "'y'"),
    "constants that clash": ("c = Gather(i, i) y = Neg(c)", "whatever the input: index 4"),
    "inside a branch": (
        "c = IsNaN(x) y = If(c) <then_branch = a () => (t) { t = ImageDecoder(x) },"
        "else_branch = b () => (t) { t = Neg(x) }>",
        "operator ImageDecoder is not supported",
    ),
    "branches of two types": (
        "c = IsNaN(x) y = If(c) <then_branch = a () => (t) { t = Neg(i) },"
        "else_branch = b () => (t) { t = Neg(x) }>",
        "branches need the same data type",
    ),
    "a loop's condition": (
        "y = Loop(i) <body = b (t, c) => (t, u) { u = Neg(x) }>",
        "needs type BOOL, got INT64",
    ),
    "a body with too few inputs": (
        "y = Scan(x, x) <num_scan_inputs = 1, body = b (s) => (t) { t = Neg(s) }>",
        "needs 2 inputs and 1 outputs, got 1 and 1",
    ),
    "too many sequences": (
        "y = Scan(x) <num_scan_inputs = 2, body = b (s) => (t) { t = Neg(s) }>",
        "leave -1 states",
    ),
    "too many scanned axes": (
        "y = Scan(x) <num_scan_inputs = 1, scan_input_axes = [0, 0],"
        "body = b (s) => (t) { t = Neg(s) }>",
        "scan_input_axes needs 1 values, got 2",
    ),
    "a state that changes its type": (
        "y = Scan(i, x) <num_scan_inputs = 1, body = b (s, e) => (t) { t = Neg(e) }>",
        "must keep its data type, got INT64 and then FLOAT",
    ),
}


@pytest.mark.parametrize(("nodes", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_bad_graph_is_refused(nodes, message):
    with pytest.raises(InvalidModel, match=message):
        load(f"(float[n] x) => (y) <int64[1] i = {{4}}> {{ {nodes} }}")


@pytest.mark.parametrize("opset", [6, 1000])
def test_an_opset_out_of_range_is_refused(opset):
    with pytest.raises(InvalidModel, match=f"opset {opset} is not supported, only 7 to"):
        load("(float[n] x) => (y) { y = Relu(x) }", f'"": {opset}')


def test_everything_unsupported_is_listed_at_once():
    with pytest.raises(InvalidModel) as refusal:
        load("""(float[n] x, complex64[n] wave, seq(float[n]) list) => (y, seq(map(int64, float)) z)
            { a = ImageDecoder(x) b = ImageDecoder(a) y = Relu<slope = 1>(b)
            z = ai.onnx.ml.CastMap(x) }""")
    assert str(refusal.value).splitlines() == [
        "The model cannot be run:",
        "- data type COMPLEX64 is not supported (input 'wave')",
        "- inputs and outputs must be tensors of a declared data type (input 'list')",
        "- operator ImageDecoder is not supported (ImageDecoder node 'a', ImageDecoder node 'b')",
        "- attribute slope is not supported in opset 18 (Relu node 'y')",
        "- operator ai.onnx.ml.CastMap is not supported (CastMap node 'z')",
    ]


def short_weight():
    model = dense()
    model.graph.initializer[0].raw_data = bytes(20)
    return model.SerializeToString()


BAD_FILES = {
    "empty": (b"", "is empty"),
    "truncated": (dense().SerializeToString()[:-20], "truncated"),
    "text": (b"<!DOCTYPE html><title>Not found</title>", "not an ONNX model"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    "short weight": (short_weight(), "Weight 'w' does not hold the data"),
    "missing": (None, "No such file"),
}


@pytest.mark.parametrize(("content", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_refused_by_name(tmp_path, content, message):
    path = tmp_path / "model.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InvalidModel, match=f"model.onnx: .*{message}"):
        load_model(path)


def save_with_external_weight(folder, location):
    model = dense()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read_once(tmp_path, monkeypatch):
    save_with_external_weight(tmp_path, "weights")
    ones(3, 2).tofile(tmp_path / "weights")
    monkeypatch.chdir(tmp_path)
    model = load_model("model.onnx")
    (tmp_path / "weights").write_bytes(bytes(24))
    assert run(model, x=ones(1, 3))["y"].tolist() == [[3, 3]]


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("absent", "No such file"),
        ("short", "smaller"),
        ("../weights", "outside the model's folder"),
        ("{root}/weights", "outside the model's folder"),
        ("link", "outside the model's folder"),
        ("pipe", "not a plain file"),
    ],
)
def test_bad_external_data_is_refused(tmp_path, location, message):
    path = save_with_external_weight(tmp_path / "model", location.format(root=tmp_path))
    ones(3, 2).tofile(tmp_path / "weights")
    ones(5).tofile(path.with_name("short"))
    os.mkfifo(path.with_name("pipe"))
    path.with_name("link").symlink_to(tmp_path / "weights")
    with pytest.raises(InvalidModel, match=f"Weight 'w' cannot be read .*{message}"):
        load_model(path)
    with pytest.raises(InvalidModel, match="by its path"):
        load_model(path.read_bytes())


def with_external_weights(folder, graph, opset, **weights):
    """Each weight is a type, a shape and an offset into the file `weights`."""
    model = parse(graph, f'"": {opset}')
    for name, (kind, shape, offset) in weights.items():
        tensor = model.graph.initializer.add(name=name, data_type=kind, dims=shape, raw_data=b"")
        onnx.external_data_helper.set_external_data(tensor, "weights", offset)
        tensor.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return load_model(folder / "model.onnx")


def test_a_weight_may_be_over_2_gib_and_lie_past_4_gib(tmp_path):
    rows, start = 2**19 + 1, 2**32 + 4
    with (tmp_path / "weights").open("wb") as file:  # sparse, so it takes no room on the disk
        file.seek(start + (rows - 1) * 4096)
        file.write(np.arange(1024, dtype=np.float32).tobytes())
    table = onnx.TensorProto.FLOAT, [rows, 1024], start
    model = with_external_weights(tmp_path, "(int64 i) => (y) { y = Gather(w, i) }", 18, w=table)
    assert run(model, i=np.array(rows - 1))["y"].tolist() == list(range(1024))


def test_external_weights_may_be_packed_or_tied_but_not_multiplied(tmp_path):
    (tmp_path / "weights").write_bytes(bytes([0x21, 0x0F, *range(30)]))
    graph = "(float s) => (y, z) { y = DequantizeLinear(a, s) z = DequantizeLinear(b, s) }"
    nibbles = onnx.TensorProto.INT4, [3], 0
    outputs = run(with_external_weights(tmp_path, graph, 21, a=nibbles, b=nibbles), s=ones())
    assert outputs["y"].tolist() == outputs["z"].tolist() == [1, 2, -1]
    shifted = {name: (onnx.TensorProto.INT8, [29], i) for i, name in enumerate("abc")}
    with pytest.raises(InvalidModel, match="the weights overlap"):
        with_external_weights(tmp_path, graph, 21, **shifted)


@pytest.mark.parametrize(("last", "message"), [("Neg", "the limit is"), ("f.F0", "without end")])
def test_functions_cannot_make_a_huge_graph(last, message):
    calls = [f"f.F{depth}" for depth in range(1, 40)] + [last]
    functions = (
        f'<domain: "f", opset_import: ["": 18, "f": 1]> F{depth}(a) => (c) '
        f"{{ b = {call}(a) c = {call}(b) }}"
        for depth, call in enumerate(calls)
    )
    with pytest.raises(InvalidModel, match=message):
        load(f"(float x) => (y) {{ y = f.F0(x) }} {' '.join(functions)}", '"": 18, "f": 1')


def test_strings_come_as_bytes_or_text_and_leave_as_bytes():
    graph = """(string[n] x) => (y, same) <string s = {"é"}>
        { y = StringConcat(x, s) same = Equal(x, s) }"""
    model = load(graph, '"": 20')
    assert str(model.outputs) == "y: BYTES [n], same: BOOL [n]"
    outputs = run(model, x=np.array(["é".encode(), "é", "a\0"], object))
    assert outputs["y"].tolist() == ["éé".encode(), "éé".encode(), "a\0é".encode()]
    assert outputs["same"].tolist() == [True, True, False]
    for element, message in ((b"\xff", "utf-8"), (1, "needs strings, got int")):
        with pytest.raises(InvalidInput, match=message):
            run(model, x=np.array([element], object))


def test_small_types_travel_in_larger_ones_and_must_fit():
    graph = "(int4[n] a, float8e5m2[n] b) => (a, y) { y = Identity(b) }"
    model, top = load(graph, '"": 21'), float(ml_dtypes.finfo(ml_dtypes.float8_e5m2).max)
    assert f"{model.inputs} -> {model.outputs}" == (
        "a: INT8 [n], b: FP32 [n] -> a: INT8 [n], y: FP32 [n]"
    )
    inputs = {"a": np.array([-8, 0, 7], np.int8), "b": np.array([top, np.inf, np.nan], np.float32)}
    np.testing.assert_equal(run(model, **inputs), {"a": inputs["a"], "y": inputs["b"]})
    for wrong in ({"a": np.array([0, 0, 8], np.int8)}, {"b": 1.1 * ones(3)}):
        with pytest.raises(InvalidInput, match=r"needs values that .* holds"):
            run(model, **inputs | wrong)


def varied_model():
    return parse(
        f"""(float[n, 1, 4, 4] image, bool c) => (float[n, 4] y)
        <float[1, 1, 2, 2] w = {{1, 2, 3, 4}}, int64[1] rest = {{-1}}> {{
        f = Conv<auto_pad = "VALID", strides = [1, 1]>(image, w)
        p = MaxPool<kernel_shape = [2, 2], ceil_mode = 1>(f)
        n = Shape<end = 1>(p) target = Concat<axis = 0>(n, rest) flat = Reshape(p, target)
        two = Constant<value = int64[1] {{2}}>() zeros = ConstantOfShape(two)
        z = Cast<to = 1>(zeros) b = Concat<axis = 0>(z, z) x = local.Shift(flat, b)
        {BRANCHES} }}
        <domain: "local", opset_import: ["": 18]> Shift(a, b) => (c) {{ c = Add(a, b) }}""",
        '"": 18, "local": 1',
    ).SerializeToString()


def test_a_damaged_file_loads_or_is_refused():
    rng, intact = np.random.default_rng(0), np.frombuffer(varied_model(), np.uint8)
    damaged = [intact[:length] for length in range(0, intact.size, 7)]
    for _ in range(1500):
        damaged.append(intact.copy())
        damaged[-1][rng.integers(intact.size)] ^= 1 << rng.integers(8)
    outcomes = set()
    for data in damaged:
        try:
            outcomes.add(type(load_model(data.tobytes())).__name__)
        except InvalidModel:
            outcomes.add("refused")
    assert outcomes == {"Model", "refused"}


def with_metadata(graph, **metadata):
    proto = parse(graph)
    onnx.helper.set_model_props(proto, {f"snoek.{key}": text for key, text in metadata.items()})
    return load_model(proto.SerializeToString())


LAYERS = """(float[n, 2] x, float[n] other) => (float[n, 2] y) <float[2] w = {1, 2}> {
    doubled = Add(w, w) shifted = Add(x, doubled) same = Identity(shifted) y = Neg(same)
    unused = Abs(other) }"""


def test_any_tensor_of_the_file_can_be_an_output():
    names = ["unused", "same", "shifted", "doubled", "w", "x"]
    model = load(LAYERS).with_outputs(["y"]).with_outputs(names)
    outputs = run(model, x=ones(1, 2), other=-ones(1))
    assert list(outputs) == model.outputs.names == names
    assert [y.ravel().tolist() for y in outputs.values()] == [
        *([1], [3, 5], [3, 5], [2, 4], [1, 2], [1, 1])
    ]


def test_other_outputs_keep_the_inputs_share_the_weights_and_drop_nodes():
    model = load_model(dense().SerializeToString())
    weights = [m.graph.initializers["w"].const_value for m in (model, model.with_outputs(["y"]))]
    assert np.shares_memory(*(w.numpy() for w in weights))
    model = load(LAYERS)
    inner = model.with_outputs(["shifted"])
    assert (operators(inner), inner.inputs) == (["Add"], model.inputs)
    assert (operators(model), model.outputs.names) == (["Add", "Neg"], ["y"])


def test_an_unknown_output_suggests_close_names():
    with pytest.raises(ValueError, match=r"no tensor named 'shiftd'. Did you mean 'shifted'\?"):
        load(LAYERS).with_outputs(["shiftd"])
    with pytest.raises(ValueError, match="at least one output"):
        load(LAYERS).with_outputs([])


def test_a_saved_model_is_valid_and_keeps_its_metadata(tmp_path):
    model = with_metadata(LAYERS, note="kept").with_outputs(["y", "shifted", "w", "x"])
    model.save(tmp_path / "saved.onnx")
    saved = onnx.load(tmp_path / "saved.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert [(entry.key, entry.value) for entry in saved.metadata_props] == [("snoek.note", "kept")]
    again, inputs = load_model(tmp_path / "saved.onnx"), {"x": ones(1, 2), "other": ones(1)}
    assert (again.inputs, again.outputs) == (model.inputs, model.outputs)
    np.testing.assert_equal(run(again, **inputs), run(model, **inputs))


RECURRENT = """(float[n] recurrent_in, float[n] h) => (recurrent_out, next, flag)
    { recurrent_out = Neg(recurrent_in) next = Abs(h) flag = IsNaN(h) }"""


def test_declared_memories_replace_the_pair_of_ml_agents():
    assert load(RECURRENT).memories == (("recurrent_in", "recurrent_out"),)
    assert with_metadata(RECURRENT, memories="[]").memories == ()
    (memory,) = with_metadata(RECURRENT, memories='[["h", "next"]]').memories
    assert (memory.input, memory.output) == ("h", "next")


def test_a_memory_stays_only_with_its_output(tmp_path):
    model = with_metadata(RECURRENT, memories='[["h", "next"], ["recurrent_in", "recurrent_out"]]')
    model.with_outputs(["next"]).save(tmp_path / "next.onnx")
    assert load_model(tmp_path / "next.onnx").memories == (("h", "next"),)
    assert load(RECURRENT).with_outputs(["next"]).memories == ()


BAD_MEMORIES = {
    "h, next": "needs a JSON list",
    '[["h"]]': "needs a JSON list",
    '[["g", "next"]]': "the inputs are",
    '[["h", "h"]]': "the outputs are",
    '[["h", "flag"]]': "FP32 and BOOL",
    '[["h", "next"], ["h", "recurrent_out"]]': "already a memory",
}


@pytest.mark.parametrize(("text", "message"), BAD_MEMORIES.items())
def test_bad_memories_are_refused(text, message):
    with pytest.raises(InvalidModel, match=message):
        with_metadata(RECURRENT, memories=text)


def test_giving_up_the_weights_frees_them_and_keeps_the_contracts(tmp_path):
    model = load_model(dense().SerializeToString())
    weight = weakref.ref(model.graph.initializers["w"].const_value.numpy())
    model.give_up_weights()
    assert weight() is None
    assert (model.inputs.names, model.outputs.names) == (["x"], ["y"])
    assert (model.memories, model.samples, model.seeded) == ((), False, False)
    assert model in weakref.WeakSet([model])
    for use in (
        lambda: model.graph,
        lambda: model.with_outputs(["y"]),
        lambda: model.save(tmp_path),
    ):
        with pytest.raises(RuntimeError, match="worker took"):
            use()
