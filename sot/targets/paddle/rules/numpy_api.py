"""NumPy. SOT takes each array as symbolic, wherever it came from, and can do little with one."""

from __future__ import annotations

from sot.errors import reasons
from sot.simulator.kinds import is_class
from sot.targets.events import Call
from sot.targets.identities import is_instance
from sot.targets.paddle.frames import FallbackRule
from sot.targets.paddle.values import NUMBERS, first_is, kinds
from sot.targets.rule import Rule, under, words

_on_ndarray = first_is("ndarray")
_OF_TWO_ARRAYS = frozenset(words("add subtract multiply divide equal"))
_FINE = frozenset(words("dtype finfo isscalar item"))
_TABLE = "TABLE = np.arange(1.0, 5.0, dtype='float32')\n\ndef f(x):\n    "
_CONVERT_FIRST = "make a tensor of the array first, and use Paddle's ops"


def _is_ufunc(call: Call) -> bool:
    return is_instance(call.function, "numpy", "ufunc")


def _is_unsupported_ufunc(call: Call) -> bool:
    if not _is_ufunc(call) or NUMBERS.issuperset(kinds(call)):
        return False
    return call.name not in _OF_TWO_ARRAYS or kinds(call) != ["ndarray", "ndarray"]


def _mixes_array_and_number(call: Call) -> bool:
    takes_two = call.callee.module == "operator" or call.name in _OF_TWO_ARRAYS
    return takes_two and sorted(kinds(call)) == ["constant", "ndarray"]


def _is_unsupported_function(call: Call) -> bool:
    is_scalar_type = is_class(call.function) and call.name not in ("ndarray", "iinfo")
    is_method = call.callee.name.startswith("numpy.ndarray.")  # its lookup has broken already
    return not (_is_ufunc(call) or call.name in _FINE or is_scalar_type or is_method)


RULES = (
    Rule(
        name="numpy-array-and-number",
        reason=reasons.InferMetaBreak,
        on="call.operator.eq call.operator.ne call.numpy.*",
        when=_mixes_array_and_number,
        message="Paddle cannot infer the result of `{source}`, of a NumPy array and a number",
        help=_CONVERT_FIRST,
        before=_TABLE + "return x * paddle.to_tensor(np.multiply(TABLE, 2))",
        after=_TABLE + "return x * (paddle.to_tensor(TABLE) * 2)",
    ),
    Rule(
        name="numpy-ufunc",
        reason=reasons.UnsupportedNumPyAPIBreak,
        on="call.numpy.*",
        when=_is_unsupported_ufunc,
        message="Paddle SOT cannot trace `{callee}` on an array",
        help=_CONVERT_FIRST,
        before=_TABLE + "return x * paddle.to_tensor(np.sqrt(TABLE))",
        after=_TABLE + "return x * paddle.to_tensor(TABLE).sqrt()",
    ),
    Rule(
        name="numpy-function",
        reason=reasons.BuiltinFunctionBreak,
        on="call.numpy.*",
        when=_is_unsupported_function,
        message="Paddle SOT cannot trace `{callee}`",
        help="use Paddle's function of the same name, or compute it once outside",
        changes="Paddle's random functions draw other numbers",
        before="return x + paddle.to_tensor(np.arange(4, dtype='float32'))",
        after="return x + paddle.arange(4, dtype='float32')",
    ),
    Rule(
        name="numpy-array-access",
        reason=reasons.UnsupportedOperationBreak,
        on="attribute.* call.operator.getitem call.isinstance call.paddle.Tensor "
        + under("statement", "iterate unpack"),
        when=_on_ndarray,
        message="Paddle SOT cannot look into the NumPy array in `{source}`",
        help=_CONVERT_FIRST,
        before=_TABLE + "return x[:, :2] * paddle.to_tensor(TABLE[:2])",
        after=_TABLE + "return x[:, :2] * paddle.to_tensor(TABLE)[:2]",
    ),
    FallbackRule(
        name="numpy-array-operator",
        reason=reasons.UnsupportedOperationBreak,
        on="call.operator.* call.len",
        when=lambda call: (
            _on_ndarray(call) and (call.name == "setitem" or set(kinds(call)) == {"ndarray"})
        ),
        message="Paddle SOT gives up at `{source}`, an operation on NumPy arrays",
        help=_CONVERT_FIRST,
        before=_TABLE + "return x * paddle.to_tensor(-TABLE)",
        after=_TABLE + "return x * -paddle.to_tensor(TABLE)",
    ),
    Rule(
        name="numpy-arithmetic",
        reason=reasons.BuiltinFunctionBreak,
        on="call.operator.*",
        when=lambda call: "ndarray" in kinds(call) and not call.name.endswith("item"),
        message="Paddle SOT cannot trace `{source}`, which mixes a NumPy array with other values",
        help=_CONVERT_FIRST,
        before=_TABLE + "return x - paddle.to_tensor(TABLE * 2)",
        after=_TABLE + "return x - paddle.to_tensor(TABLE) * 2",
    ),
)
