import jax
import jax.numpy as jnp
import pytest

import sot
from sot.graph.export import to_python
from tests.graph.replaying import ITERATING, assert_replays, function_of

X = jnp.arange(6.0).reshape(2, 3)


def exported(function):
    traced = sot.trace(function)
    traced(X)
    return to_python(sot.report(traced).graph, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.nn.relu(jnp.tanh(x) @ x.T - 1)[:, 1:],
        lambda x: x.astype(jnp.float16).reshape(-1).sum(0),
        lambda x: x.at[0, 1:].set(7.0).at[1].add(x[0]),
        lambda x: jnp.split(x, 2)[1] + jax.random.normal(jax.random.key(0), x.shape),
    ],
)
def test_a_segment_replays(function):
    replayed, expected = exported(function).function(X)[-1], function(X)
    assert replayed.dtype == expected.dtype and jnp.array_equal(replayed, expected)


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, jax.vmap])
def test_a_transformed_function_is_refused(transform):
    with pytest.raises(sot.ExportError, match="does not keep"):
        exported(lambda x: transform(lambda y: (y * y).sum())(x))


@pytest.mark.parametrize("body", ITERATING)
def test_rows_and_results_replay(body):
    assert_replays(function_of(body), X)
