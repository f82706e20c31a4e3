"""`sot.verify`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from sot.engine.options import TraceOptions, as_compiled, parse_options
from sot.reporting.report import Report
from sot.tracing.api import original_of


def verify(
    function: Callable[..., object], /, **options: Unpack[TraceOptions]
) -> Callable[..., Report]:
    """Return a function that takes the arguments of `function`, and reports its real breaks.

    Each call runs `function` twice, so its effects happen twice: under the real compiler, which
    generates no code, and then traced. The report marks which breaks were predicted.
    """
    if not callable(function):
        given = f"the {type(function).__name__} {function!r:.60}"
        raise TypeError(f"sot.verify needs a function or a model, but {given} is not callable")
    parsed = as_compiled(parse_options(dict(options)), function)
    from sot.verifying.call import verify_call  # so that `import sot` does not wait for it

    def verified(*args: object, **kwargs: object) -> Report:
        return verify_call(original, parsed, args, kwargs)

    original: Callable[..., object] = original_of(function)  # type: ignore[assignment]
    return verified
