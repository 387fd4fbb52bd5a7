"""What `ai.onnx.ml` needs beyond the standard operators. Only loading writes these nodes."""

from snoek_engine.operators.ml import coupling, distances, forest, lookup, tokens  # noqa: F401 (they register)
