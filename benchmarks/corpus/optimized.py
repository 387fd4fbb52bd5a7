"""The benchmark's models as ONNX Runtime's optimiser and quantisers leave them."""

from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

from benchmarks import zoo
from benchmarks.samples import Feed, Samples

# Weights of 7 bits, because ONNX Runtime's sums of 8-bit products saturate on older processors.
WEIGHTS = {"weight_type": quantization.QuantType.QInt8, "reduce_range": True}


def minilm_fused(path: Path, *, half: bool = False, **choices: bool) -> Samples:
    samples, options = zoo.RECIPES["minilm"](path), FusionOptions("bert")
    vars(options).update(choices)
    model = optimize_model(str(path), "bert", 12, 384, options, opt_level=0)
    if half:
        model.convert_float_to_float16()
    model.save_model_to_file(str(path))
    return samples


def minilm_multi_head(path: Path) -> Samples:
    return minilm_fused(path, use_multi_head_attention=True, enable_gelu_approximation=True)


def minilm_fused_fp16(path: Path) -> Samples:
    return minilm_fused(path, half=True)


def minilm_fused_int8(path: Path) -> Samples:
    samples, untyped = minilm_fused(path), {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(onnx.load(path), path, extra_options=untyped, **WEIGHTS)
    return samples


def minilm_int4(path: Path) -> Samples:
    samples = zoo.RECIPES["minilm"](path)
    quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=32, is_symmetric=False)
    quantizer.process()
    onnx.save(quantizer.model.model, path)
    return samples


def minilm_int8_saved(path: Path) -> Samples:
    """The graph that a session saves after its own fusions."""
    samples, options = zoo.RECIPES["minilm-int8"](path), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(path.read_bytes(), options)
    return samples


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, *feeds: Feed) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def calibrated(name: str, form: Any, path: Path) -> Samples:
    samples = zoo.RECIPES[name](path)
    options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8, **WEIGHTS}
    quantization.quantize_static(path, path, Calibration(samples["batch"]), form, **options)
    return samples


def resnet18_qoperator(path: Path) -> Samples:
    return calibrated("resnet18", quantization.QuantFormat.QOperator, path)


def mobilenetv2_qdq(path: Path) -> Samples:
    return calibrated("mobilenetv2", quantization.QuantFormat.QDQ, path)
