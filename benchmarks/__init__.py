"""Snoek's latency beside ONNX Runtime's and OpenVINO's: `python -m benchmarks --help`."""

NAMES = (
    *("policy", "forest", "digits", "resnet18", "resnet50", "mobilenetv2", "minilm"),
    *("minilm-int8", "distilbert-sst2", "vit-base", "piper"),
)
