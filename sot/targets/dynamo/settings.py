"""The user's release of PyTorch and settings of Dynamo, read without importing either."""

from __future__ import annotations

import os
import sys
from typing import Any

from sot.records.breaks import Compiler
from sot.targets.rule import Release, words

CHECKED: tuple[Release, ...] = ((2, 13), (2, 14))
"""The releases against which the rules were checked."""

TRACED_SINCE: dict[str, Release] = dict.fromkeys(
    words("""
        _contextvars.ContextVar.get collections.Counter.most_common collections.deque.rotate
        itertools.combinations_with_replacement object random.Random.sample random.Random.shuffle
        _random.Random.random torch.combinations
    """),
    (2, 14),
)
"""Callees that the rules are on, but that later releases trace."""

SCALARS, SHAPES = "capture_scalar_outputs", "capture_dynamic_output_shape_ops"
RNNS, AUTOGRAD = "allow_rnn", "trace_autograd_ops"
IGNORED, REORDERED = "ignore_logging_functions", "reorderable_logging_functions"
SWITCHES = (SCALARS, SHAPES, RNNS, AUTOGRAD)
_VARIABLES = {name: f"TORCHDYNAMO_{name.upper()}" for name in (SCALARS, SHAPES)}


def setting(name: str) -> Any:
    """Importing Dynamo takes seconds. Until the user has, only the environment can have a say."""
    config = sys.modules.get("torch._dynamo.config")
    if config is None:
        return name in _VARIABLES and os.environ.get(_VARIABLES[name]) == "1"
    return getattr(config, name, None)


def switched_on() -> set[str]:
    return set(filter(setting, SWITCHES))


def version() -> str:
    return str(getattr(sys.modules.get("torch"), "__version__", "")).partition("+")[0]


def release() -> Release:
    """With no PyTorch in use, the oldest release that was checked."""
    major, minor, *_ = [*version().split("."), ""]
    return (int(major), int(minor)) if major.isdigit() and minor.isdigit() else CHECKED[0]


def compiler(fullgraph: bool, enabled: set[str]) -> Compiler:
    shown = ["fullgraph", *enabled - {SCALARS, SHAPES}] if fullgraph else enabled
    checked = " and ".join(f"{major}.{minor}" for major, minor in CHECKED)
    return Compiler(
        target="dynamo",
        name="torch.compile",
        version=version(),
        mode=", ".join(f"{name}=True" for name in sorted(shown)) or "default mode",
        checked="" if release() in CHECKED else checked,
    )
