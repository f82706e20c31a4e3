"""Ops that are called through `torch.ops`, and custom ops. The dispatcher says how they trace."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from sot.errors import reasons
from sot.targets import patterns
from sot.targets.dynamo import operators
from sot.targets.dynamo.settings import SCALARS, SHAPES
from sot.targets.events import Call
from sot.targets.rule import Rule

# These fall back on their real kernels, run on made-up data.
_BUILT_IN = ("aten", "prims", "prim", "quantized", "debugprims", "xla", "torchtext", "torchaudio")
# Ops whose tag holds for some arguments only, and one that is made of a tagged op.
_NEEDS_DATA: dict[str, Callable[[Call], object]] = {
    "index": lambda call: any(patterns.is_mask(call, a) for a in call.arrays_in(call.operands[2:])),
    "one_hot": lambda call: call.argument(2, "num_classes", -1) == -1,
    "repeat_interleave": lambda call: (
        call.is_array(call.argument(2, "repeats", call.args[1]))
        and call.keyword("output_size") is None
    ),
    "where": lambda call: len(call.operands) == 2,
}


def _has_tag(tag: str, call: Call) -> object:
    namespace, name = operators.qualified_name(call)
    if namespace != "aten":
        return False
    if name in _NEEDS_DATA:
        return tag == operators.DYNAMIC_SHAPE and _NEEDS_DATA[name](call)
    return operators.stem(name) in operators.tagged(tag)


def _fakes(how: operators.Faking, call: Call) -> bool:
    if operators.qualified_name(call)[0] in _BUILT_IN:
        return False
    return all(operators.faking(each) == how for each in operators.overloads(call.args[0]))


def _returns_python_value(call: Call) -> bool:
    if operators.qualified_name(call)[0] in _BUILT_IN or _fakes("dynamic", call):
        return False
    return all(map(operators.returns_python_value, operators.overloads(call.args[0])))


def _custom_op(name: str, result: str, body: str, fake: str = "") -> str:
    """The start of an example."""
    return (
        f'@torch.library.custom_op("example::{name}", mutates_args=())\n'
        f"def {name}(x: torch.Tensor) -> {result}:\n    return {body}\n\n"
        + (f"{name}.register_fake({fake})\n\n" if fake else "")
        + "def f(x):\n    "
    )


_HALVE = (
    'library = torch.library.Library("example", "FRAGMENT")\n'
    'name = library.define(f"halve{id(library)}(Tensor x) -> Tensor")\n'
    'library.impl(name, lambda x: x / 2, "CPU")\nhalve = getattr(torch.ops.example, name)\n'
)
_CALLS_HALVE = "\ndef f(x):\n    return halve(x)"
_REGISTER = "give it one with `register_fake`"

RULES = (
    Rule(
        name="custom-op-without-fake",
        reason=reasons.UnsupportedOperationBreak,
        on=operators.CALLS,
        when=partial(_fakes, "raises"),
        raises=True,
        message="the custom op in `{source}` has no fake kernel",
        help=_REGISTER,
        before=_custom_op("triple", "torch.Tensor", "x * 3") + "return triple(x)",
        after=_custom_op("triple", "torch.Tensor", "x * 3", "torch.empty_like")
        + "return triple(x)",
    ),
    Rule(
        name="op-without-fake",
        reason=reasons.UnsupportedOperationBreak,
        on=operators.CALLS,
        when=partial(_fakes, "unsupported"),
        message="the op in `{source}` has no fake kernel",
        help=_REGISTER + ", or import the module that does",
        before=_HALVE + _CALLS_HALVE,
        after=_HALVE
        + "torch.library.register_fake(halve.default, torch.empty_like, lib=library)\n"
        + _CALLS_HALVE,
    ),
    Rule(
        name="registered-op-of-unknown-shape",
        reason=reasons.DataDependencyDynamicShapeBreak,
        on=operators.CALLS,
        when=lambda call: _has_tag(operators.DYNAMIC_SHAPE, call) or _fakes("dynamic", call),
        lifted_by=SHAPES,
        message="the op in `{source}` declares that the size of its result depends on array data",
        help="use an op that keeps the shape, and mask its result; or call it in the caller",
        before="return torch.ops.aten.masked_select(x, x > 0).sum()",
        after="return torch.where(x > 0, x, 0).sum()",
    ),
    Rule(
        name="registered-op-reads-data",
        reason=reasons.DataDependencyOperationBreak,
        on=operators.CALLS,
        when=lambda call: (
            _has_tag(operators.READS_DATA, call)
            and not (SCALARS in call.model.enabled and len(call.operands) == 2)
        ),
        message="`{source}` pulls array data into Python",
        help="use ops whose results stay tensors",
        before="return x * torch.ops.aten.equal(x, x.T)",
        after="return x * (x == x.T).all()",
    ),
    Rule(
        name="custom-op-returns-number",
        reason=reasons.UnsupportedOperationBreak,
        on=operators.CALLS,
        when=_returns_python_value,
        message="a graph cannot hold the Python object that the op in `{source}` returns",
        help="have it return a tensor, or work the value out in plain Python",
        before=_custom_op("rows", "int", "len(x)", "lambda x: len(x)") + "return x * rows(x)",
        after="return x * len(x)",
    ),
)
