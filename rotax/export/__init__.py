"""A fitted model as a file: rotax's own, `jax.export` or ONNX."""
