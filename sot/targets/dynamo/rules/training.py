"""Autograd, hooks and optimizers."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from sot.errors.reasons import InlineCallBreak, UnsupportedOperationBreak, UnsupportedTorchAPIBreak
from sot.libraries.adapter import library_of
from sot.libraries.callees import Callee
from sot.simulator.kinds import is_class, mro_of, namespace_of
from sot.targets import patterns
from sot.targets.dynamo import frames, values
from sot.targets.dynamo.rules import models
from sot.targets.dynamo.settings import AUTOGRAD
from sot.targets.events import Call
from sot.targets.identities import is_instance
from sot.targets.rule import Rule, under

if TYPE_CHECKING:
    from sot.targets.dynamo.model import Dynamo

_OPTIMIZER = "torch.optim.optimizer.Optimizer"
_LAYER = "layer = nn.Linear(4, 1)\noptimizer = torch.optim.SGD(layer.parameters(), 0.1)\n\n"
_STEP_OUTSIDE = (
    _LAYER + "def f(x):\n    return layer(x).sum()\n\n"
    "def main(x):\n    f(x).backward()\n    optimizer.step()\n    return layer(x)"
)
_COMPILE_FORWARD = "compile the forward pass and the loss, and call this on the result"
_MARK_OUTSIDE = "def f(x):\n    return x.sin()\n\ndef main(x):\n    return f({}.requires_grad_())"


def requires_grad(call: Call, tensor: object) -> bool:
    adapter = call.arrays.adapter_of(tensor)
    return adapter is not None and adapter.name == "torch" and adapter.signature(tensor)[3]


def _changes_an_input(call: Call[Dynamo]) -> bool:
    owner, wanted = call.args[0], call.argument(1, "requires_grad", True)
    if call.is_array(owner):
        return _on_input(call) and requires_grad(call, owner) is not wanted
    return any(requires_grad(call, weight) is not wanted for weight in models.weights(owner))


def _on_input(call: Call[Dynamo]) -> bool:
    return values.is_input(call, call.value(call.args[0]))


def becomes_leaf(call: Call[Dynamo]) -> bool:
    if not call.args or library_of(call.frame.code.co_filename) is not None:
        return False
    return call.argument(1, "requires_grad", True) is True and not (
        requires_grad(call, call.args[0]) or _on_input(call)
    )


def _needs_gradient(call: Call) -> bool:
    """For a function's result."""
    result = call.args[0]
    parts = list(dict.values(result)) if issubclass(type(result), dict) else [result]
    return any(requires_grad(call, array) for array in call.arrays_in(parts, 3))


def _defines(cls: type, name: str) -> bool:
    owner = next((base for base in mro_of(cls) if name in namespace_of(base)), None)
    return owner is not None and not owner.__module__.startswith("torch.autograd")


def _function_is_unsupported(call: Call) -> bool:
    cls, *given = call.args
    tensors = [id(value) for value in given if call.is_array(value)]
    if not is_class(cls) or not sys.modules["torch"].is_grad_enabled():
        return False
    return any(requires_grad(call, value) for value in given) and (
        len(set(tensors)) < len(tensors) or _defines(cls, "jvp") or _defines(cls, "vjp")
    )


def _escapes_checkpoint(call: Call[Dynamo]) -> bool:
    """Whether what is changed was made outside the checkpoint or hook that is running."""
    for frame in call.frame.callers():
        is_aside = call.model.in_backward and library_of(frame.code.co_filename) == "sot"
        if frames.seals(frame) or is_aside:
            return library_of(call.frame.code.co_filename) is None
        code = frame.code
        own = set(code.co_varnames[frame.program.named :] + code.co_cellvars)
        if any(v is call.args[0] and name in own for name, v in frame.variables().items()):
            break
    return False


def _steers_training(callee: Callee) -> bool:
    homes = ("torch.optim.lr_scheduler", "torch.amp.grad_scaler", "torch.optim.swa_utils")
    return callee.module in homes and "<" not in callee.name


def _compiles_its_closure(args: list[object]) -> bool:
    """Dynamo is disabled for the whole step of these optimizers."""
    return bool(args) and not is_instance(args[0], "torch.optim", "LBFGS", "SparseAdam")


OPTIMIZER_STEP = Rule(
    name="optimizer-step",
    reason=UnsupportedTorchAPIBreak,
    on=f"{_OPTIMIZER}.profile_hook_step.<locals>.wrapper "
    "torch.optim.lr_scheduler.LRScheduler.__init__.<locals>.patch_track_step_called."
    "<locals>.wrap_step.<locals>.wrapper",
    # Compiled by itself, it has only the breaks that PyTorch puts around it.
    when=lambda call: call.frame.parent is not None or call.model.fullgraph,
    calls_back=_compiles_its_closure,
    message="an optimizer's step is never part of the caller's graph",
    help="call it outside the compiled function; it can be compiled by itself",
    before=_LAYER + "def f(x):\n    layer(x).sum().backward()\n    optimizer.step()\n"
    "    return layer(x)",
    after=_STEP_OUTSIDE,
)

LEAKED_LEAF = Rule(
    name="requires-grad-on-intermediate",
    reason=UnsupportedOperationBreak,
    on="",
    when=_needs_gradient,
    message="`{source}` makes a tensor that needs a gradient, which a graph cannot return",
    help="make it in the caller and pass it in, or detach what is computed from it",
    before="return torch.zeros_like(x).requires_grad_().sin()",
    after=_MARK_OUTSIDE.format("torch.zeros_like(x)"),
)

RULES = (
    Rule(
        name="backward",
        reason=UnsupportedTorchAPIBreak,
        on="torch.Tensor.backward torch.autograd.backward",
        lifted_by=AUTOGRAD,
        message="torch.compile cannot trace the backward pass that `{source}` starts",
        help=_COMPILE_FORWARD + "; the backward pass is then compiled too",
        before="layer = nn.Linear(4, 1)\n\n"
        "def f(x):\n    layer(x).sum().backward()\n    return layer.weight.grad",
        after="layer = nn.Linear(4, 1)\n\ndef f(x):\n    return layer(x).sum()\n\n"
        "def main(x):\n    f(x).backward()\n    return layer.weight.grad",
    ),
    Rule(
        name="autograd-grad",
        reason=UnsupportedTorchAPIBreak,
        on="torch.autograd.grad torch.Tensor.retain_grad",
        lifted_by=AUTOGRAD,
        message="torch.compile cannot trace `{callee}`",
        help="take the gradient with `torch.func.grad`",
        before="def f(x):\n    return torch.autograd.grad(x.sin().sum(), x)[0]\n\n"
        "def main(x):\n    return f(x.requires_grad_())",
        after="return torch.func.grad(lambda x: x.sin().sum())(x)",
    ),
    OPTIMIZER_STEP,
    Rule(
        name="optimizer-state",
        reason=UnsupportedTorchAPIBreak,
        on=under(_OPTIMIZER, "zero_grad __init__ state_dict load_state_dict add_param_group")
        + " "
        + " ".join(
            f"torch.optim.{name.lower()}.{name}.__init__"
            for name in ("SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "LBFGS")
        ),
        message="torch.compile does not trace `{source}`",
        help="manage the optimizer outside the compiled function",
        before=_LAYER + "def f(x):\n    optimizer.zero_grad()\n    return layer(x)",
        after=_LAYER + "def f(x):\n    return layer(x)\n\n"
        "def main(x):\n    optimizer.zero_grad()\n    return f(x)",
    ),
    Rule(
        name="scheduler-or-scaler",
        reason=InlineCallBreak,
        on=_steers_training,
        message="torch.compile does not enter `{source}`",
        help="call schedulers and gradient scalers outside the compiled function",
        before='scaler = torch.amp.GradScaler("cpu")\n\n'
        "def f(x):\n    return scaler.scale(x.sum())",
        after='scaler = torch.amp.GradScaler("cpu")\n\ndef f(x):\n    return x.sum()\n\n'
        "def main(x):\n    return scaler.scale(f(x))",
    ),
    Rule(
        name="requires-grad-on-input",
        reason=UnsupportedTorchAPIBreak,
        on="torch.Tensor.requires_grad_ torch.nn.modules.module.Module.requires_grad_",
        when=_changes_an_input,
        message="`{source}` changes whether an input of the graph needs a gradient",
        help="do that in the caller",
        before="return x.requires_grad_().sin()",
        after=_MARK_OUTSIDE.format("x"),
    ),
    Rule(
        name="set-requires-grad",
        reason=UnsupportedOperationBreak,
        on="setattr",
        screen=patterns.on_array,
        when=lambda call: call.args[1] == "requires_grad",
        message="torch.compile cannot trace an assignment to `requires_grad`",
        help="do that in the caller",
        before="x.requires_grad = True\nreturn x.sin()",
        after=_MARK_OUTSIDE.format("x"),
    ),
    Rule(
        name="new-leaf-tensor",
        reason=UnsupportedOperationBreak,
        on=values.is_op,
        screen=values.unusual,
        when=lambda call: call.keyword("requires_grad") is True and not call.callee.is_python,
        message="`{source}` makes a tensor that needs a gradient, which a graph cannot return",
        help="make it in the caller and pass it in",
        before="return torch.zeros_like(x, requires_grad=True).sin()",
        after=_MARK_OUTSIDE.format("torch.zeros_like(x)"),
    ),
    LEAKED_LEAF,
    Rule(
        name="autograd-function",
        reason=UnsupportedTorchAPIBreak,
        on="torch.autograd.function.Function.apply",
        when=_function_is_unsupported,
        message="torch.compile cannot trace an `autograd.Function` that has its own `jvp` or "
        "`vjp`, or that gets one tensor twice",
        help="pass a `clone()` the second time; define only `forward` and `backward`",
        before="class Add(torch.autograd.Function):\n"
        "    @staticmethod\n    def forward(ctx, a, b):\n        return a + b\n\n"
        "    @staticmethod\n    def backward(ctx, grad):\n        return grad, grad\n\n"
        "def f(x):\n    return Add.apply(x, x)\n\ndef main(x):\n    return f(x.requires_grad_())",
        after="class Add(torch.autograd.Function):\n"
        "    @staticmethod\n    def forward(ctx, a, b):\n        return a + b\n\n"
        "    @staticmethod\n    def backward(ctx, grad):\n        return grad, grad\n\n"
        "def f(x):\n    return Add.apply(x, x.clone())\n\n"
        "def main(x):\n    return f(x.requires_grad_())",
    ),
    Rule(
        name="effect-in-checkpoint",
        reason=UnsupportedOperationBreak,
        on="list.append list.extend operator.setitem dict.__setitem__ dict.update setattr "
        "torch.nn.modules.module.Module.__setattr__",
        screen=lambda model, args, kwargs: model.has_checkpointed or model.in_backward,
        when=lambda call: not call.is_array(call.args[0]) and _escapes_checkpoint(call),
        message="`{source}` changes an outside object from within a checkpoint, a gradient hook or "
        "`backward`",
        help="return the value from a checkpointed function, and store it afterwards; add hooks "
        "outside the compiled function",
        changes="it is no longer stored again when the function is recomputed",
        before="seen = []\n\ndef block(x):\n    seen.append(x.sum())\n    return x.sin()\n\n"
        "def f(x):\n    return checkpoint(block, x, use_reentrant=False)",
        after="seen = []\n\ndef block(x):\n    return x.sin(), x.sum()\n\ndef f(x):\n"
        "    y, total = checkpoint(block, x, use_reentrant=False)\n"
        "    seen.append(total)\n    return y",
    ),
)
