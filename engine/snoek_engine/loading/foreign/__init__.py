"""Translate `ai.onnx.ml` and ONNX Runtime's own operators into the engine's, as a file is loaded.

So kernels, shape rules and the batching analysis need to know only one vocabulary.
"""

from snoek_engine.loading.foreign import (  # noqa: F401 (importing a family registers it)
    attention,
    features,
    layers,
    predictors,
    quantized,
    trees,
)
from snoek_engine.loading.foreign.translating import Labels, translate_foreign

__all__ = ["Labels", "translate_foreign"]
