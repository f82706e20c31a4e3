"""One handler for each neutral op, by family. Each opens with its stack effect.

A handler's fast path serves exact builtin types only, and gives up on any error: for those types
a failed operation has no effect, so the general path can repeat it and raise properly.
"""

from sot.simulator.handlers import (  # noqa: F401
    calls,
    containers,
    control,
    coroutines,
    exceptions,
    modules,
    objects,
    variables,
)
