"""Plain Python on which SOT raises an error of its own, where it could have given up."""

from __future__ import annotations

import dis
from itertools import pairwise
from types import FunctionType, MethodType

from sot.errors import reasons
from sot.simulator.kinds import mro_of, namespace_of
from sot.targets.events import Call
from sot.targets.identities import own_attributes
from sot.targets.rule import Rule

_LOADS_METHODS_FROM_SUPER = "LOAD_SUPER_ATTR" not in dis.opmap


def _reads_instance(call: Call) -> bool:
    """SOT passes the `super` object for `self`, unless the class has a hook for attributes."""
    proxy, name = call.args
    owner, bases = proxy.__self__, mro_of(proxy.__thisclass__)[1:]
    inherited = {key: value for base in bases[::-1] for key, value in namespace_of(base).items()}
    method = inherited.get(name)
    has_hook = type(call.frame.machine.kind(type(owner)).lookup("__getattr__")) is FunctionType
    if has_hook or type(method) is not FunctionType or not _LOADS_METHODS_FROM_SUPER:
        return False
    lacking = own_attributes(owner).keys() - inherited.keys()
    return any(
        (first.opname, first.arg, second.opname) == ("LOAD_FAST", 0, "LOAD_ATTR")
        and second.argval in lacking
        for first, second in pairwise(dis.get_instructions(method))
    )


_SCALER = (
    "class Scaler:\n    def __init__(self):\n        self.factor = 2\n\n"
    "    def scale(self, x):\n        return x * self.factor\n\n"
)
_CHILD = _SCALER + "class Logged(Scaler):\n    def scale(self, x):\n        return "
_SCALES = "\n\nscaler = Logged()\n\ndef f(x):\n    return scaler.scale(x)"
_LOOKS_UP = _SCALER + "scaler = Scaler()\n\ndef f(x):\n    "

RULES = (
    Rule(
        name="instance-through-super",
        reason=reasons.UnsupportedOperationBreak,
        on="statement.super",
        when=_reads_instance,
        raises=True,
        message="in Paddle SOT, the method that `{source}` names cannot read attributes of `self`",
        help="call it on the base class and pass `self`, or call it outside the compiled function",
        before=_CHILD + "super().scale(x)" + _SCALES,
        after=_CHILD + "Scaler.scale(self, x)" + _SCALES,
    ),
    Rule(
        name="method-against-none",
        reason=reasons.UnsupportedOperationBreak,
        on="statement.none-test",
        when=lambda call: type(call.args[0]) is MethodType,
        raises=True,
        message="Paddle SOT cannot write the guard for `{source}`, which tests a bound method",
        help="ask with `hasattr`, or call it outside the compiled function",
        before=_LOOKS_UP + 'scale = getattr(scaler, "scale", None)\n'
        "    return x if scale is None else scale(x)",
        after=_LOOKS_UP + 'return scaler.scale(x) if hasattr(scaler, "scale") else x',
    ),
)
