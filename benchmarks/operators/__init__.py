"""Every operator at a realistic size, beside ONNX Runtime."""
