import jax.numpy as jnp
import pytest

import sot

SECRET = "".join(reversed("jqzxvkw"))
X = jnp.ones(2)


def branches(*trees, **named):
    (value,) = (trees[0] if trees else named).values()
    return X if value.sum() > 0 else -X


CALLS = {
    "the origin of a tracer": (branches, [{SECRET: X}], {}),
    "a keyword": (branches, [], {SECRET: X}),
    "an argument that is refused": (lambda tree: X, [{SECRET: "text"}], {}),
    "a result that is refused": (lambda x: {SECRET: "text"}, [X], {}),
}


@pytest.mark.parametrize("entry", [sot.trace, sot.explain])
@pytest.mark.parametrize("place", CALLS)
def test_the_keys_of_a_pytree_stay_out_of_the_report(place, entry):
    function, args, kwargs = CALLS[place]
    wrapped = entry(function, target="jax")
    result = wrapped(*args, **kwargs)
    text = str((result if entry is sot.explain else sot.report(wrapped)).to_dict())
    assert "<str of length 7>" in text
    assert SECRET not in text
