import jax
import jax.numpy as jnp
import pytest

import sot
from sot.numerics.ranges import NARROW
from tests.numerics.checking import check, made


def test_the_first_bad_value_is_found():
    x = jnp.array([-1.0, 1e6])
    assert made(lambda x: jnp.exp(jnp.sqrt(x)).sum(), x) == [("nan", "sqrt"), ("overflow", "exp")]
    assert made(lambda x: jnp.sqrt(x).at[1].set(0) + 1, x) == [("nan", "sqrt")]
    assert made(lambda tree: tree["w"] + 1, {"w": jnp.sqrt(x)}) == [("nan", "tree['w']")]
    assert made(lambda key: jax.random.normal(key, (2,)), jax.random.key(0)) == []


def test_ops_under_grad_are_checked():
    found = made(lambda x: jax.grad(lambda x: jnp.log(x).sum())(x), jnp.zeros(2))
    assert found == [("overflow", "log")]


def test_a_discarded_value_that_spoils_the_gradient_is_found_there():
    gradient = jax.grad(lambda x: jnp.where(x > 0, jnp.log(x), 0).sum())
    assert [found.kind for found in check(gradient, jnp.zeros(2))] == ["nan"]


def test_a_bad_gradient_of_sound_values_is_found():
    for function in (jax.grad(lambda x: jnp.sqrt(x).sum()), lambda x: jax.grad(jnp.sqrt)(x[0]) + 1):
        assert [(f.kind, f.origin) for f in check(function, jnp.zeros(2))] == [("overflow", "op")]


def test_tracers_without_values_are_not_called_clean():
    traced = sot.trace(lambda x: jax.vmap(lambda row: jnp.exp(row))(x), numerics=True)
    traced(jnp.full((2, 2), 100.0))
    assert not sot.report(traced).clean


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_types(dtype):
    (found,) = check(lambda x: jnp.exp(x), jnp.array([0, 100], dtype))
    assert (found.kind, found.outputs[0].dtype, found.outputs[0].max) == ("overflow", dtype, 1)


def test_the_ranges_are_those_of_the_types():
    assert {name: float(jnp.finfo(name).max) for name in NARROW} == NARROW


def test_masks_and_discarded_values_are_no_findings():
    x = jnp.array([0.0, 1.0])
    assert made(lambda x: jax.nn.softmax(jnp.where(x > 0, x, -jnp.inf)), x) == []
    assert made(lambda x: jax.nn.log_softmax(x, where=x > 0), x) == []
    assert made(lambda x: x.at[0].set(-jnp.inf).at[1].add(1), x) == []
    assert made(lambda x: jnp.where(x > 0, jnp.log(x), 0), x) == []
    assert made(lambda x: jax.lax.select(x < 1, jnp.log(x), x), x) == [("overflow", "log")]


def test_a_forecast_keeps_casts_wide():
    x = jnp.array([1000.0])
    assert made(lambda x: x * x, x, numerics="float16") == [("forecast", "mul")]
    assert made(lambda x: x.astype(jnp.float32) ** 2, x, numerics="float16") == []
    assert made(lambda x: (x.astype(jnp.float32) ** 2).astype(x.dtype), x, numerics="float16") == [
        ("forecast", "astype")
    ]


def test_a_timed_op_is_waited_for():
    traced = sot.trace(lambda x: x @ x, profile=True)
    assert traced(jnp.ones((600, 600))).is_ready()
    assert [time.op for time in sot.report(traced).op_times] == ["operator.matmul"]
