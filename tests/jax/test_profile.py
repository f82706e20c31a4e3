import dataclasses

import jax
import jax.numpy as jnp
import pytest

import sot
from sot.libraries.jax.values import READER
from sot.observers import times

clock = [0]


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Model:
    weights: dict


def loss(model):
    clock[0] += 10**9  # the simulator's time
    return model.weights["w"].sum()


def wait(array):
    clock[0] += 0 if isinstance(array, jax.core.Tracer) else 5_000_000


TRANSFORMS = {
    "scan": lambda model: jax.lax.scan(lambda c, _: (c + loss(model), None), 0.0, length=2),
    "grad": lambda model: jax.grad(loss)(model),
    "vmap": lambda model: jax.vmap(loss)(model),
    "jit": lambda model: jax.jit(loss)(model),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_is_charged_the_wait_for_its_results_and_not_its_simulated_body(
    name, monkeypatch
):
    monkeypatch.setattr(times, "perf_counter_ns", lambda: clock[0])
    monkeypatch.setattr(READER, "wait", wait)
    traced = sot.trace(TRANSFORMS[name], profile=True)
    traced(Model({"w": jnp.ones(2)}))
    slowest = next(sot.report(traced).profile["by_op_type"].dicts())
    assert slowest["total_ms"] == 5 and slowest["op"] != "jax.Array.sum"
