"""One-class image classification in JAX."""
