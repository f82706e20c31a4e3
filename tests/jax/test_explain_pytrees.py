"""JAX itself calls the functions of pytree classes, which under `explain` may change nothing."""

import dataclasses

import equinox
import jax
import jax.numpy as jnp
import pytest

import sot


def node_class(on_init):
    @jax.tree_util.register_pytree_node_class
    class State:
        def __init__(self, w):
            self.w = w
            on_init(self)

        def tree_flatten(self):
            return (self.w,), None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    return State


def data_class(on_init):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class State:
        w: jax.Array

        def __post_init__(self):
            on_init(self)

    return State


USES = [
    lambda make, x: jax.tree.map(lambda w: w + 1, make(x)).w,
    lambda make, x: jax.grad(lambda state: state.w.sum())(make(x)).w,
    lambda make, x: jax.vmap(make)(x).w,
]


@pytest.mark.parametrize("use", USES)
def test_a_class_with_effects_is_not_handed_to_jax(use, capsys):
    made = []
    for cls in (node_class(made.append), node_class(print), data_class(made.append)):
        report = sot.explain(lambda x, cls=cls: use(cls, x))(jnp.ones(2))
        assert "pytree functions of `State`" in report.fallbacks[0].message
    assert not made and not capsys.readouterr().out


def test_nor_is_an_argument_of_such_a_class():
    made = []
    state = node_class(made.append)(jnp.ones(2))
    assert not sot.explain(lambda state: state.w + 1, target="jax")(state).complete
    assert made == [state]


class Layer(equinox.Module):
    w: jax.Array


@pytest.mark.parametrize("cls", [node_class(id), data_class(id), Layer])
@pytest.mark.parametrize("use", USES)
def test_a_pure_class_is(use, cls):
    def branch(x):
        return x if use(cls, x).sum() > 0 else -x

    report = sot.explain(branch)(jnp.ones(2))
    assert report.complete and len(report.breaks) == 1


def test_leaf_tests_are_simulated_and_iterators_are_left_alone():
    seen, numbers, pair = [], iter([1, 2]), jax.tree.structure([0, 0])

    def step(x):
        jax.tree.leaves([x], is_leaf=lambda node: seen.append(node))
        jax.tree.flatten([x], lambda node: seen.append(node))
        assert len(seen) == 4 and jax.tree.unflatten(pair, numbers) == [1, 2]
        return x

    report = sot.explain(step)(jnp.ones(2))
    assert report.complete and not report.exceptions
    assert (seen, list(numbers)) == ([], [1, 2])
