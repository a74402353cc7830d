"""Published models from ONNX files, beside ONNX Runtime."""
