"""Rules about array data that Python, or a shape, depends on."""

from typing import Any

from sot.errors import reasons
from sot.targets.events import Call
from sot.targets.rules import Rule


def _first_is_array(call: Call) -> bool:
    return bool(call.args) and call.is_array(call.args[0])


def _index_parts(call: Call) -> Any:
    key = call.args[1]
    return key if type(key) is tuple else (key,)


def _is_mask(call: Call, value: Any) -> bool:
    return call.is_array(value) and str(value.dtype).endswith("bool") and value.ndim > 0


def _is_computed_scalar(call: Call, value: Any) -> bool:
    found = call.graph.value_of(value)
    return found is not None and found.shape == () and found.segment == call.graph.segment


def _needs_number(call: Call) -> bool:
    on_array = _first_is_array(call)
    for part in _index_parts(call):
        if type(part) is slice:
            if call.has_array((part.start, part.stop, part.step)):
                return True
        elif on_array:
            if _is_computed_scalar(call, part):
                return True
        elif call.is_array(part) and not isinstance(call.args[0], dict):
            return True
    return False


RULES = (
    Rule(
        name="branch-on-array",
        reason=reasons.DataDependencyControlFlowBreak,
        on="operator.truth",
        when=lambda call: _first_is_array(call) and call.assertion != "constant",
        message="branch depends on the values in `{source}`",
        help="compute both sides and select with `where` (both sides then run)",
        before="if x.max() > 1:\n    return x / 2\nreturn x",
        after="return torch.where(x.max() > 1, x / 2, x)",
    ),
    Rule(
        name="array-to-python",
        reason=reasons.DataDependencyOperationBreak,
        on="""
            torch.Tensor.item torch.Tensor.tolist numpy.ndarray.item numpy.ndarray.tolist
            numpy.generic.item int float bool str repr operator.index range math.*
            operator.contains torch.equal torch.allclose torch.Tensor.equal torch.Tensor.allclose
        """,
        when=lambda call: any(map(call.is_array, call.args[: 3 if call.function is range else 1])),
        message="`{source}` pulls array data into Python",
        help="keep the value as an array, and read it after the compiled function returns",
        before="return x / x.max().item()",
        after="return x / x.max()",
    ),
    Rule(
        name="array-in-text",
        reason=reasons.DataDependencyOperationBreak,
        on="operator.mod",
        when=lambda call: type(call.args[0]) is str and call.has_array(call.args[1]),
        message="`{source}` formats array data",
        help="use an f-string, which is formatted after the graph has run",
        before='return x, "%.2f" % x.max()',
        after='return x, f"{x.max():.2f}"',
    ),
    Rule(
        name="boolean-mask",
        reason=reasons.DataDependencyDynamicShapeBreak,
        on="operator.getitem",
        when=lambda call: (
            _first_is_array(call) and any(_is_mask(call, part) for part in _index_parts(call))
        ),
        message="the shape of `{source}` depends on how many mask values are true",
        help="keep the shape, and blank out the other elements with `where`",
        before="return x[x > 0].sum()",
        after="return torch.where(x > 0, x, 0).sum()",
    ),
    Rule(
        name="array-as-index",
        reason=reasons.DataDependencyOperationBreak,
        on="operator.getitem operator.setitem",
        when=_needs_number,
        message="`{source}` needs array data as a Python index",
        help="index with an array that has a dimension, or mask instead of slicing",
        before="return x[x.sum(1).argmax()]",
        after="return x[x.sum(1).argmax(keepdim=True)].squeeze(0)",
    ),
    Rule(
        name="data-dependent-shape",
        reason=reasons.DataDependencyDynamicShapeBreak,
        on=" ".join(
            f"{owner}.{name}"
            for owner in ("torch", "torch.Tensor", "numpy", "numpy.ndarray")
            for name in (
                "nonzero",
                "argwhere",
                "flatnonzero",
                "masked_select",
                "unique",
                "where",
                "unique_consecutive",
                "bincount",
            )
        ),
        when=lambda call: not call.callee.name.endswith("where") or len(call.args) == 1,
        message="the shape of `{source}` depends on array data",
        help="use an op of fixed size, such as `nonzero_static`, or a mask",
        before="return (x > 0).nonzero()[:1]",
        after="return torch.nonzero_static(x > 0, size=1)",
    ),
)
