"""The layers that ONNX Runtime's optimiser fuses, taken apart into what our own rewrites fuse."""

from typing import Any, Literal

import numpy as np
import onnx_ir as ir

from snoek_engine.loading.foreign.registry import MICROSOFT, translates
from snoek_engine.loading.foreign.scores import Floats
from snoek_engine.loading.foreign.writing import Writer, rank_of
from snoek_engine.operators.arguments import Flag

Optional = ir.Value | None
EPSILON = 1e-12

# The activations that can follow a product, each with the names of its parameters.
PARAMETERS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "Selu": ("alpha", "gamma"),
}


@translates(MICROSOFT, "Gelu")
@translates(MICROSOFT, "BiasGelu")
def gelu(w: Writer, x: ir.Value, bias: Optional, /) -> ir.Value:
    return w.Gelu(w.plus(x, bias))


@translates(MICROSOFT, "FastGelu")
def fast_gelu(w: Writer, x: ir.Value, bias: Optional, /) -> ir.Value:
    return w.Gelu(w.plus(x, bias), approximate="tanh")


@translates(MICROSOFT, "QuickGelu")
def quick_gelu(w: Writer, x: ir.Value, /, *, alpha: float = 1.702) -> ir.Value:
    return w.Mul(x, w.Sigmoid(w.Mul(x, alpha)))


@translates("", "LayerNormalization", until=17)
def layer_norm(
    w: Writer, x: ir.Value, scale: ir.Value, bias: Optional, /, **given: Any
) -> tuple[ir.Value, ...]:
    outputs = 3 if w.wants(1) or w.wants(2) else 1
    return tuple(w.several("LayerNormalization", outputs, x, scale, bias, **given))


@translates("", "SimplifiedLayerNormalization")
def rms_norm(w: Writer, x: ir.Value, scale: ir.Value, /, **given: Any) -> ir.Value:
    return w.RMSNormalization(x, scale, **given)


@translates(MICROSOFT, "SkipLayerNormalization")
def skip_layer_norm(
    w: Writer,
    x: ir.Value,
    skip: ir.Value,
    gamma: ir.Value,
    beta: Optional,
    bias: Optional,
    /,
    *,
    epsilon: float = EPSILON,
) -> tuple[Optional, ...]:
    total = w.Add(w.plus(x, bias), skip)
    return w.LayerNormalization(total, gamma, beta, epsilon=epsilon), None, None, total


@translates(MICROSOFT, "SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    w: Writer,
    x: ir.Value,
    skip: ir.Value,
    gamma: ir.Value,
    bias: Optional,
    /,
    *,
    epsilon: float = EPSILON,
) -> tuple[Optional, ...]:
    total = w.Add(w.plus(x, bias), skip)
    return w.RMSNormalization(total, gamma, epsilon=epsilon), None, None, total


@translates(MICROSOFT, "EmbedLayerNormalization")
def embed_layer_norm(
    w: Writer,
    ids: ir.Value,
    segment_ids: Optional,
    words: ir.Value,
    positions: ir.Value,
    segments: Optional,
    gamma: ir.Value,
    beta: ir.Value,
    mask: Optional,
    position_ids: Optional,
    /,
    *,
    epsilon: float = EPSILON,
    mask_index_type: Flag = 1,
) -> tuple[ir.Value, ...]:
    if (segment_ids is None) != (segments is None):
        raise ValueError("segment ids and their embeddings must be given together")
    counting = w.Range(0, w.size(ids, 1), 1)
    total = w.Add(w.Gather(words, ids), w.Gather(positions, position_ids or counting))
    total = w.plus(total, segments and w.Gather(segments, segment_ids))
    flags = w.Mul(ids, w.constant(0, ids)) if mask is None else mask
    lengths = w.ReduceSum(w.cast(w.Equal(flags, w.constant(1, flags)), ir.DataType.INT64), [1])
    mask_index = w.cast(w.Squeeze(lengths, [1]), ir.DataType.INT32)
    # Every layer would rebuild this from its own input's length, each time between two kernels.
    mask_index.meta["kept"] = w.Less(counting, lengths)
    return w.LayerNormalization(total, gamma, beta, epsilon=epsilon), mask_index, total


def _activated(w: Writer, x: ir.Value, name: str, parameters: dict[str, float]) -> ir.Value:
    if name and name not in PARAMETERS:
        raise ValueError(f"attribute activation={name!r} is not supported")
    if name == "Clip":
        return w.Clip(x, parameters.get("min"), parameters.get("max"))
    return w.write(name, x, **parameters) if name else x


@translates(MICROSOFT, "FusedConv")
def fused_conv(
    w: Writer,
    x: ir.Value,
    filters: ir.Value,
    bias: Optional,
    residual: Optional,
    /,
    *,
    activation: str = "",
    activation_params: Floats = (),
    **geometry: Any,
) -> ir.Value:
    parameters = dict(zip(PARAMETERS.get(activation, ()), activation_params, strict=False))
    y = w.plus(w.Conv(x, filters, bias, **geometry), residual)
    return _activated(w, y, activation, parameters)


@translates(MICROSOFT, "FusedGemm")
def fused_gemm(
    w: Writer,
    a: ir.Value,
    b: ir.Value,
    c: Optional,
    /,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: Flag = 0,
    trans_b: Flag = 0,
) -> ir.Value:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = {k: v for k in PARAMETERS.get(activation, ()) if (v := given.get(k)) is not None}
    y = w.Gemm(a, b, c, alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)
    return _activated(w, y, activation, parameters)


@translates(MICROSOFT, "FusedMatMul")
@translates(MICROSOFT, "TransposeMatMul")
def fused_matmul(
    w: Writer,
    a: ir.Value,
    b: ir.Value,
    /,
    *,
    alpha: float = 1.0,
    trans_a: Flag = 0,
    trans_b: Flag = 0,
    trans_batch_a: Flag = 0,
    trans_batch_b: Flag = 0,
) -> ir.Value:
    def arranged(x: ir.Value, name: Literal["A", "B"], swap: int, rows_first: int) -> ir.Value:
        if not (swap or rows_first) or (rank := rank_of(x, name)) < 2:
            return x
        *batch, rows = np.roll(range(rank - 1), -rows_first).tolist()
        return w.Transpose(x, perm=[*batch, *[rows, rank - 1][:: -1 if swap else 1]])

    y = w.MatMul(arranged(a, "A", trans_a, trans_batch_a), arranged(b, "B", trans_b, trans_batch_b))
    return y if alpha == 1 else w.Mul(y, alpha)
