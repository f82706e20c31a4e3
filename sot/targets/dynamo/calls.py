"""Rules about functions that Dynamo cannot trace, whatever their arguments."""

from sot.arrays.adapter import library_of
from sot.arrays.callees import Callee
from sot.errors import reasons
from sot.targets.rules import Rule

_MODELLED_MODULES = frozenset(
    "builtins operator math itertools functools collections sys types typing _abc _weakref "  # noqa: SIM905
    "weakref re".split()
)


def _is_unknown_c_function(callee: Callee) -> bool:
    return not (callee.is_python or callee.adapter or callee.module in _MODELLED_MODULES)


RULES = (
    Rule(
        name="print",
        reason=reasons.SideEffectBreak,
        on="print open warnings.warn io.* torch.serialization.*",
        message="`{callee}` has an effect that a graph cannot hold",
        help="skip it under `if not torch.compiler.is_compiling():`, or move it to the caller",
        before='print("step")\nreturn x * 2',
        after='if not torch.compiler.is_compiling():\n    print("step")\nreturn x * 2',
    ),
    Rule(
        name="logging",
        reason=reasons.SideEffectBreak,
        on=lambda callee: callee.module == "logging" and callee.name != "logging.getLogger",
        message="a logging call breaks the graph, even below the log level",
        help="skip it under `if not torch.compiler.is_compiling():`, or move it to the caller",
        before='logging.debug("step")\nreturn x * 2',
        after='if not torch.compiler.is_compiling():\n    logging.debug("step")\nreturn x * 2',
    ),
    Rule(
        name="explicit-break",
        reason=reasons.ForceBreak,
        on="""
            torch._dynamo.decorators.graph_break
            torch._dynamo.eval_frame.DisableContext.__call__.<locals>._fn
        """,
        message="`{source}` asks for a break",
        help="remove the request if it is no longer needed",
        before="torch._dynamo.graph_break()\nreturn x * 2",
        after="return x * 2",
    ),
    Rule(
        name="python-random",
        reason=reasons.UnsupportedRandomAPIBreak,
        on="_random.Random.random torch.random.manual_seed torch.Tensor.random_",
        message="`{source}` uses random state outside the graph",
        help="draw from `torch.rand` (the numbers then differ)",
    ),
    Rule(
        name="training-step",
        reason=reasons.UnsupportedTorchAPIBreak,
        on="""
            torch.Tensor.backward torch.autograd.backward torch.autograd.grad
            torch.Tensor.retain_grad torch.optim.optimizer.Optimizer.zero_grad
            torch.optim.optimizer.Optimizer.profile_hook_step.<locals>.wrapper
            torch.nn.modules.rnn.LSTM.forward torch.nn.modules.rnn.GRU.forward
        """,
        message="`{source}` cannot be traced",
        help="compile the forward pass alone, and call this outside it",
    ),
    Rule(
        name="c-function",
        reason=reasons.BuiltinFunctionBreak,
        on=_is_unknown_c_function,
        when=lambda call: not library_of(call.frame.code.co_filename),
        message="`{callee}` is written in C, and cannot be traced",
        help="call it outside the compiled function, and pass the result in",
    ),
)
