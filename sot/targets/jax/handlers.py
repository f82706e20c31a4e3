"""Whether an `except` clause would swallow the error that `jax.jit` raises at some point."""

from __future__ import annotations

from sot.decode import Listing
from sot.errors import reasons
from sot.simulator import Frame

_ANY = ("BaseException", "Exception", "TypeError")
_OF_DATA = (*_ANY, "JAXTypeError", "ConcretizationTypeError")
_ERRORS: dict[type, tuple[str, ...]] = {
    reasons.DataDependencyControlFlowBreak: (*_OF_DATA, "TracerBoolConversionError"),
    reasons.DataDependencyOperationBreak: (
        *_OF_DATA, "TracerArrayConversionError", "TracerIntegerConversionError",
    ),
    reasons.DataDependencyDynamicShapeBreak: (
        *_OF_DATA, "IndexError", "NonConcreteBooleanIndexError",
    ),
    reasons.UnsupportedOperationBreak: (*_ANY, "AttributeError"),
    reasons.SideEffectBreak: _ANY,
}  # fmt: skip


def catcher(frame: Frame, reason: type) -> Frame | None:
    """The frame that catches the error and carries on. Classes are known by their names."""
    for caller in frame.callers():
        listing = caller.program.listing
        entry = listing.handler_at(caller.at)
        while entry is not None:
            if _swallows(listing, entry.target, _ERRORS.get(reason, ())):
                return caller
            entry = listing.handler_at(entry.target)
    return None


def _swallows(listing: Listing, start: int, errors: tuple[str, ...]) -> bool:
    block = listing.block(start)
    if block[0][0] != "PUSH_EXC_INFO":
        return False
    block = block[1:]
    while any(op == "CHECK_EXC_MATCH" for op, _, _ in block):
        matches, differs = block[-1][1][:2]
        if any(
            op.startswith("LOAD") and type(arg) is str and arg in errors for op, arg, _ in block
        ):
            return listing.block(matches)[-1][0] != "RAISE"
        block = listing.block(differs)
    return bool(errors) and block[0][0] == "POP_TOP" and block[-1][0] != "RAISE"
