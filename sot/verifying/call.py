"""One call of `sot.verify`: first under the compiler, then traced."""

from __future__ import annotations

import random
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from attrs import evolve

from sot.collect.collector import Collector
from sot.engine.options import Options
from sot.reporting.report import Report
from sot.tracing.assembly import blank_run, for_real
from sot.tracing.tracer import Tracer
from sot.verifying.comparison import compare
from sot.verifying.front_end import Function, hear, safe_headline
from sot.verifying.witness import (
    CannotVerifyError,
    front_end_for,
    report_of,
    target_of,
    unverified,
)

_compiler_lock = threading.RLock()  # its hooks and caches are the process's


def verify_call(
    function: Function, options: Options, args: Sequence[object], kwargs: dict[str, object]
) -> Report:
    """The compiler goes first, so that it sees what only a first call does."""
    options = evolve(options, target=target_of(function, options, args, kwargs))
    with _compiler_lock, _same_random_numbers():
        real, has_returned = _ask_compiler(function, options, args, kwargs)
    run = for_real(blank_run(options, Collector()))
    run.counts_for_process = False  # a prediction that is not met must fail no gate
    try:
        run.call(function, args, kwargs)
    except Exception as error:
        if not has_returned:
            raise
        why = f"the second run raised {type(error).__name__}, so the code cannot run twice"
        real += unverified(function, why)
    report = compare(run.report, real, options.is_probed)
    if refusal := Tracer(options).refusal(report):
        raise refusal
    return report


def _ask_compiler(
    function: Function, options: Options, args: Sequence[object], kwargs: dict[str, object]
) -> tuple[Report, bool]:
    """Its report, and whether the function returned."""
    target = str(options.target)
    try:
        compiler = front_end_for(target)
        with compiler.listening(), compiler.afresh():
            front_end = compiler(function, options)
            hearing, _, error = hear(front_end, args, kwargs)
    except CannotVerifyError as refusal:
        return unverified(function, refusal), False
    except Exception as refusal:
        return unverified(function, f"it does not take it ({safe_headline(refusal)})"), False
    report = report_of(hearing, front_end, target)
    if not report.compilers:
        report += unverified(function, "it ran the call without looking at it")
    return report, error is None


@contextmanager
def _same_random_numbers() -> Iterator[None]:
    """Rewinds the global generators, so that both runs take the same branches."""
    torch, paddle, numpy = map(sys.modules.get, ("torch", "paddle", "numpy"))
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        if numpy is not None:
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        if paddle is not None:
            stack.callback(paddle.set_rng_state, paddle.get_rng_state())
        if torch is not None:
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        yield
