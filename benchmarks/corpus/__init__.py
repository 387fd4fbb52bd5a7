"""Real models from many exporters, tested but not timed: `python -m benchmarks.corpus`."""

# The module that holds each recipe. A recipe is named as its model, with underscores.
FAMILIES = {
    "pytorch": ("detr", "whisper-encoder", "wav2vec2", "t5-encoder", "distilgpt2", "smollm2"),
    "tensorflow": ("keras-detector", "keras-lstm", "keras-unet"),
    "tabular": (
        *("sklearn-svm", "sklearn-columns", "sklearn-neighbours", "sklearn-isolation"),
        "sklearn-text",
        *("xgboost-classifier", "xgboost-regressor", "lightgbm-classifier", "lightgbm-regressor"),
    ),
    "optimized": (
        *("minilm-fused", "minilm-multi-head", "minilm-fused-int8", "minilm-fused-fp16"),
        *("minilm-int4", "minilm-int8-saved", "resnet18-qoperator", "mobilenetv2-qdq"),
    ),
}
NAMES = tuple(name for names in FAMILIES.values() for name in names)
