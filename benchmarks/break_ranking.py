"""The order in which `sot` lists breaks, beside the time that each costs under Inductor.

Run `./in-venv dev benchmarks/break_ranking.py`. Each program is compiled with its break and
without. Times are CPU time on one thread. Inductor needs a C++ compiler.
"""

import time
from itertools import combinations
from statistics import median

import torch

import sot


def polynomial(x):
    return ((x * 1.01 + 0.5) * 1.01 + 0.5) * 1.01 + 0.5


def split(x, breaks):
    x = polynomial(x)
    if breaks:
        print(end="")
    return polynomial(x)


def uncompiled(x, breaks):
    for _ in range(2):
        if breaks:
            print(end="")
        x = x * 1.01 + 0.5
        x = x * 0.99 - 0.5
    return x


def callee_in_loop(x, breaks):
    for _ in range(12):
        if breaks:
            print(end="")
        x = polynomial(x)
    return x


def products(x, breaks):
    for _ in range(2):
        if breaks:
            print(end="")
        x = x @ x
    return x


PROGRAMS = [
    (uncompiled, (1024, 1024)),
    (split, (1024, 1024)),
    (callee_in_loop, (4,)),
    (uncompiled, (4,)),
    (split, (4,)),
    (products, (128, 128)),
]


def microseconds_lost(program, x):
    torch._dynamo.reset()
    compiled, losses = torch.compile(program, dynamic=False), []
    repeats = 3 if x.numel() > 100_000 else 50

    def timed(breaks):
        start = time.process_time()
        for _ in range(repeats):
            compiled(x, breaks)
        return (time.process_time() - start) / repeats * 1e6

    # A break in a loop makes Dynamo skip the code for good, so the whole graph is timed first.
    for breaks in (False, True):
        timed(breaks)
        losses.append(median(timed(breaks) for _ in range(31)))
    return losses[1] - losses[0]


def main():
    torch.set_num_threads(1)
    rows = []
    for program, shape in PROGRAMS:
        x, traced = torch.rand(shape) / shape[0], sot.trace(program)
        traced(x, True)
        (found,) = sot.report(traced).breaks
        rows.append((found.cost[1], microseconds_lost(program, x), f"{program.__name__} {shape}"))
    rows.sort(reverse=True)
    print(f"{'program':28}{'work, in ops':>14}{'microseconds lost':>20}")
    for work, lost, name in rows:
        print(f"{name:28}{work:>14,}{lost:>20,.0f}")
    pairs = [first[1] > second[1] for first, second in combinations(rows, 2)]
    print(f"{sum(pairs)} of {len(pairs)} pairs are in Inductor's order")


if __name__ == "__main__":
    main()
