"""The rules of `jax.jit`, as tables."""
