"""Why a graph breaks. Breakpoints and report counts follow this hierarchy."""

from typing import ClassVar


class BreakGraphReasonBase:
    """A cause of a graph break, at a line of the user's code."""

    # Plain classes: two dozen generated ones would add a tenth to `import sot`.
    details: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, reason_str: str, file_path: str = "", line_number: int = 0, **details: object
    ):
        unknown = sorted(details.keys() - set(self.details))
        if unknown:
            raise TypeError(f"{type(self).__name__} has no field {unknown[0]!r}")
        self.reason_str = reason_str
        self.file_path = file_path
        self.line_number = line_number
        vars(self).update(details)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((type(self), self.reason_str, self.file_path, self.line_number))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def __str__(self) -> str:
        return f"{self.file_path}:{self.line_number}: {self.reason_str}"


class DataDependencyBreak(BreakGraphReasonBase):
    """Python needs the contents of an array."""


class DataDependencyControlFlowBreak(DataDependencyBreak):
    """A branch or loop condition depends on array data."""


class DataDependencyDynamicShapeBreak(DataDependencyBreak):
    """The shape of a result depends on array data."""


class DataDependencyOperationBreak(DataDependencyBreak):
    """Array data is pulled into a Python number, list or string."""


class UnsupportedOperationBreak(BreakGraphReasonBase):
    """The compiler cannot trace this operation."""

    details: ClassVar[tuple[str, ...]] = ("left_type", "right_type", "operator")
    left_type: str | None = None
    right_type: str | None = None
    operator: str | None = None


class _UnsupportedCall(UnsupportedOperationBreak):
    details: ClassVar[tuple[str, ...]] = (*UnsupportedOperationBreak.details, "fn_name")
    fn_name: str = ""


class UnsupportedTorchAPIBreak(_UnsupportedCall):
    """The compiler cannot trace this part of PyTorch."""


class UnsupportedPaddleAPIBreak(_UnsupportedCall):
    """The compiler cannot trace this part of Paddle."""


class UnsupportedNumPyAPIBreak(_UnsupportedCall):
    """The compiler cannot trace this part of NumPy."""


class UnsupportedRandomAPIBreak(_UnsupportedCall):
    """Random state that lives outside the graph is read or changed."""


class BuiltinFunctionBreak(_UnsupportedCall):
    """A function written in C, or otherwise closed to the compiler, is called."""

    details: ClassVar[tuple[str, ...]] = (*_UnsupportedCall.details, "arg_types")
    arg_types: tuple[str, ...] = ()


class ForceBreak(UnsupportedOperationBreak):
    """The code asks the compiler for a break, or to leave a function alone."""


class SideEffectBreak(BreakGraphReasonBase):
    """An effect that a graph cannot hold: output, logging, files."""


class UnsupportedIteratorBreak(SideEffectBreak):
    """An iterator that the compiler cannot follow is advanced."""


class InlineCallBreak(BreakGraphReasonBase):
    """What a callee did to its caller."""


class FallbackInlineCallBreak(InlineCallBreak):
    """The compiler gave up on the callee."""


class BreakGraphInlineCallBreak(InlineCallBreak):
    """The callee broke the graph."""


class OtherInlineCallBreak(InlineCallBreak):
    """The compiler does not enter the callee."""


class DygraphInconsistentWithStaticBreak(BreakGraphReasonBase):
    """An op works on real arrays but fails on symbols."""


class PsdbBreakReason(BreakGraphReasonBase):
    """`psdb.breakgraph()` was called."""


class InferMetaBreak(BreakGraphReasonBase):
    """The shape and dtype of an op's result could not be inferred."""


class NullMetaBreak(BreakGraphReasonBase):
    """An array has no shape or dtype to reason with."""


REASONS: dict[str, type[BreakGraphReasonBase]] = {
    name: value
    for name, value in globals().items()
    if isinstance(value, type) and issubclass(value, BreakGraphReasonBase) and name[0] != "_"
}
