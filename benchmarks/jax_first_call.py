"""The first call of a 6-layer Equinox transformer under sot, beside JAX's own ways to trace it.

    python benchmarks/jax_first_call.py

Each figure is the best CPU time of three fresh processes. One plain call comes first in each, so
that XLA has compiled the single ops: `sot.trace` runs them, and the others do not.
"""

import gc
import subprocess
import sys
import time

TOOLS = ("plain call", "sot.trace", "sot.explain", "jax.make_jaxpr", "jax.jit")


def measure(tool):
    import jax
    from corpus.cases.jax.jax_transformer import Transformer

    import sot

    model, tokens = Transformer(6), jax.numpy.arange(16)

    def forward(tokens):
        return model(tokens)

    forward(tokens)
    wrappers = (lambda f: f, sot.trace, sot.explain, jax.make_jaxpr, jax.jit)
    wrap = wrappers[TOOLS.index(tool)]
    gc.collect()
    start = time.process_time()
    result = jax.block_until_ready(wrap(forward)(tokens))
    taken = time.process_time() - start
    if tool.startswith("sot."):
        report = result if tool == "sot.explain" else sot.report()
        assert report.clean, report
    return taken


def main():
    for tool in TOOLS:
        runs = (subprocess.check_output([sys.executable, __file__, tool]) for _ in range(3))
        print(f"{tool:16}{min(map(float, runs)) * 1000:8.0f} ms", flush=True)


if __name__ == "__main__":
    print(measure(sys.argv[1])) if sys.argv[1:] else main()
