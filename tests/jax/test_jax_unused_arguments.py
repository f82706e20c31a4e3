import jax
import jax.numpy as jnp

import sot


def test_an_array_that_goes_unused_still_makes_jit_trace_again():
    def step(batch, extra):
        return batch[0] * 2

    traced, jitted = sot.trace(step), jax.jit(step)
    for label, extra in [(2, 2), (3, 2), (3, 3)]:
        for call in (traced, jitted):
            call((jnp.ones(2), jnp.ones(label)), jnp.ones(extra))
    assert sot.report(traced).compiles == jitted._cache_size() == 3
