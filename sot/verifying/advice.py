"""The words for a break that no rule predicted, and of which only the kind is known."""

from sot.errors import reasons

_OUTSIDE = "move this out of the compiled function, or use array operations in its place"
WORDING: dict[type[reasons.BreakGraphReasonBase], tuple[str, str]] = {
    reasons.DataDependencyControlFlowBreak: (
        "a branch depends on array data",
        "compute both sides and select with `where` (both sides then run), or decide before the"
        " compiled function",
    ),
    reasons.DataDependencyDynamicShapeBreak: (
        "a shape depends on array data",
        "keep the shape fixed and mask what is not wanted (later sums and means must use the mask)",
    ),
    reasons.DataDependencyOperationBreak: (
        "array data is read into Python",
        "keep the value an array, and read it after the compiled function",
    ),
    reasons.UnsupportedRandomAPIBreak: (
        "random state outside the graph is used",
        "draw the numbers before the compiled function, and pass them in as an array",
    ),
    reasons.SideEffectBreak: (
        "a graph cannot hold this effect",
        "return what it needs, and do it after the compiled function",
    ),
    reasons.UnsupportedIteratorBreak: (
        "the compiler cannot follow this iterator",
        "make a list of it before the compiled function (its items are then all made at once)",
    ),
    reasons.ForceBreak: (
        "the code asks for a break, or not to be compiled",
        "remove the request if it is no longer needed",
    ),
    reasons.UnsupportedNumPyAPIBreak: ("the compiler cannot trace this use of NumPy", _OUTSIDE),
    reasons.BuiltinFunctionBreak: ("the compiler cannot look into this function", _OUTSIDE),
}
OTHERWISE = "the compiler cannot trace this", _OUTSIDE
