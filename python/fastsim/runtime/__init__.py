"""The libraries that compute for us: onnxruntime, and the `onnx` package.

Each is imported when it is first needed, because importing one takes longer than most models do.
"""
