"""The values of JAX's arrays, and of the tracers of `grad`, which have some."""

import jax
import numpy as np

from sot.libraries.numpy.values import with_builtin_type
from sot.libraries.values import UnreadableError, ValueReader


def _concrete(array: jax.Array) -> object:
    if isinstance(array, jax.core.Tracer):
        array = array.to_concrete_value()
        if array is None:
            raise UnreadableError("a tracer of `jit`, `vmap` or `scan` has no values")
    if isinstance(array, jax.Array):
        if array.is_deleted():
            raise UnreadableError("the array was donated")
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            raise UnreadableError("a random key has no values")
        if not array.is_fully_addressable:
            return array.addressable_data(0)
    return array


class JaxValues(ValueReader):
    is_asynchronous = True

    def to_numpy(self, array: jax.Array) -> np.ndarray:
        # A view of the array's memory could keep it from being donated.
        return with_builtin_type(np.array(_concrete(array)))

    def copy(self, array: jax.Array) -> jax.Array:
        return array

    def wait(self, array: jax.Array) -> None:
        if not isinstance(array, jax.core.Tracer) and not array.is_deleted():
            array.block_until_ready()


READER = JaxValues()
