"""Replacing a built-in function, such that it still pickles, raises and breaks graphs as before."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType

from sot.engine.run import Run
from sot.engine.special import when_simulated
from sot.simulator import Frame, Keywords
from sot.simulator.iteration import callback
from sot.simulator.mirror import strip_scaffolding
from sot.simulator.native import run_native


def replace(module: ModuleType, name: str, instead: Callable[..., object]) -> None:
    """`instead` gets the real function, and then the arguments."""
    real = getattr(module, name)

    @when_simulated(_within_a_trace)
    def replacement(*args: object, **kwargs: object) -> object:
        try:
            return instead(real, *args, **kwargs)
        except BaseException as error:
            strip_scaffolding(error)
            raise

    functools.update_wrapper(replacement, real)
    vars(replacement)["_sot_parts"] = real, instead
    for home in (module, sys.modules[real.__module__]):
        setattr(home, name, replacement)


def _within_a_trace(
    run: Run, frame: Frame, replacement: object, args: list[object], kwargs: Keywords
) -> object:
    """Rules see the call of the real function, and nothing of ours."""
    real, instead = vars(replacement)["_sot_parts"]
    if not frame.machine.is_real:
        return frame.machine.call(frame, real, args, kwargs)
    return run_native(frame, instead, [callback(real), *args], kwargs)
