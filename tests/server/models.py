"""Small models for the server's tests, in ONNX's text format."""

from pathlib import Path

import onnx

ONNX_TYPES = {
    "BOOL": "bool",
    "UINT8": "uint8",
    "UINT16": "uint16",
    "UINT32": "uint32",
    "UINT64": "uint64",
    "INT8": "int8",
    "INT16": "int16",
    "INT32": "int32",
    "INT64": "int64",
    "FP16": "float16",
    "BF16": "bfloat16",
    "FP32": "float",
    "FP64": "double",
    "BYTES": "string",
}

ECHO = "g (float[N, 2] x) => (float[N, 2] y) { y = Identity(x) }"
AWKWARD_NAME = "it's a $(model) & `more` é"


def adding(amount: int) -> str:
    return f"g (float[N] x) => (float[N] y) <float k = {{{amount}}}> {{ y = Add(x, k) }}"


GRAPHS = {
    "echo/1": ECHO,
    **{
        f"echo_{name}/1": f"g ({kind}[N, L] x) => ({kind}[N, L] y) {{ y = Identity(x) }}"
        for name, kind in ONNX_TYPES.items()
    },
    "pair/1": """g (float[N, 2] a, float[N, 2] b) => (float[N, 2] sum, float[N, 2] product) {
        sum = Add(a, b)
        product = Mul(a, b)
    }""",
    "scale/1": """g (float[N, 2] x, float k) => (float[N, 2] y, float square) {
        y = Mul(x, k)
        square = Mul(k, k)
    }""",
    "log/1": "g (float[N] x) => (float[N] y) { y = Log(x) }",
    "lookup/1": """g (int64[N] ids) => (float[N] y) <float[3] table = {10, 20, 30}> {
        y = Gather(table, ids)
    }""",
    "nonzero/1": "g (float[N, 2] x) => (int64[2, K] y) { y = NonZero(x) }",
    "filled/1": "g (int64[1] n) => (float[N] y) { y = ConstantOfShape(n) }",
    "total/1": "g (float[N] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }",
    "add/9": adding(1),
    "add/10": adding(2),
    "wide/1": """g (float[N, 3, 32, 32] image, int16[200] ids, bool flag) =>
        (float[N, 3, 32, 32] y, int16[200] same, bool also) {
        y = Relu(image)
        same = Identity(ids)
        also = Identity(flag)
    }""",
    f"{AWKWARD_NAME}/1": """g (float[N] "'$(x)' %s é") => (float[N] y) {
        y = Identity("'$(x)' %s é")
    }""",
}


def write_model(path: Path, graph: str = ECHO) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    path.write_bytes(onnx.parser.parse_model(header + graph).SerializeToString())
    return path


def write_repository(folder: Path) -> Path:
    for place, graph in GRAPHS.items():
        write_model(folder / place / "model.onnx", graph)
    return folder
