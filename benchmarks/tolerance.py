"""How far from unoptimised ONNX Runtime's a right answer can be."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from snoek_engine import Model

FLOAT32, HALF, FAST = 1e-4, 1e-2, 3e-2
QUANTIZED = 0.2  # on minilm-int8, optimised ONNX Runtime is off by 0.12, and OpenVINO by 0.16
SPREAD = 4  # times what optimisation changes in ONNX Runtime's own answer


class Tolerance:
    """A quantised model is judged as a whole, by the norm of the difference.

    In it a last-bit difference moves a value over a rounding boundary, and later layers spread
    that step. Other models are judged by the largest difference.
    """

    def __init__(self, model: Model) -> None:
        nodes = list(model.graph.all_nodes())
        quantized = any(n.op_type in ("QuantizeLinear", "DynamicQuantizeLinear") for n in nodes)
        half = any(str(node.outputs[0].dtype) == "FLOAT16" for node in nodes)
        self._order = 2 if quantized else np.inf
        self._least = QUANTIZED if quantized else HALF if half else FLOAT32

    def error(self, got: NDArray[Any], right: NDArray[Any]) -> float:
        """As a share of the right answer's size. Labels and indices must be equal."""
        if right.dtype.kind != "f" or not right.size:
            return 0.0 if np.array_equal(got, right) else np.inf
        gap, size = (
            np.linalg.norm(np.float64(x).ravel(), self._order) for x in (got - right, right)
        )
        return float(gap / (size or 1))

    def limit(self, optimized_error: float) -> float:
        """Some float32 models amplify rounding, which shows in ONNX Runtime's own error."""
        return max(FLOAT32, SPREAD * optimized_error) if self._least == FLOAT32 else self._least
