"""The errors that `jax.jit` raises while it traces, and the effects that it runs only once."""

from sot.targets.jax.model import Jit
from sot.targets.jax.recompiles import policy
from sot.targets.jax.rules import arrays, effects, python
from sot.targets.rule import Target

TARGET = Target(
    name="jax",
    compiler="jax.jit",
    rules=(*python.RULES, *arrays.RULES, *effects.RULES),
    model=Jit,
    recompiling=policy(),
    imports={
        "jax": "import jax",
        "jnp": "import jax.numpy as jnp",
        "np": "import numpy as np",
        "scipy": "import scipy",
        "lax": "from jax import lax",
    },
)
