"""The parts of PyTorch that are imitated: its global state, and transforms that call user code."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from sot.libraries.callees import Callee
from sot.libraries.custom_ops import AutogradContext
from sot.libraries.standins import (
    ImitatedCall,
    Imitation,
    Sketch,
    StandInHost,
    leaves_of,
    map_leaves,
    standins_for,
)
from sot.libraries.torch import overrides
from sot.simulator.native import run_plain

_READS = ("is_", "get_", "has_", "are_", "len_", "current_", "can_use_", "group_tensors_")
_Change = Callable[[Sketch], Sketch]
_GRAD = ("grad_enabled",)
_SIMPLE: dict[str, Imitation] = {
    """Tensor.retain_grad Tensor.record_stream testing._comparison.assert_close _assert_async
    random.manual_seed random.set_rng_state _dynamo.decorators.graph_break
    _dynamo.decorators.mark_dynamic _dynamo.decorators.mark_static
    autograd.profiler.record_function.__enter__ autograd.profiler.record_function.__exit__
    distributed.fsdp._fully_shard._fsdp_common._dynamo_disable.<locals>.wrapper
    distributed._composable.replicate._ReplicateState.forward_pre_hook
    distributed._composable.replicate._ReplicateState.forward_post_hook
    distributed.nn.functional._not_supported_under_compile
    _dynamo.decorators.DynamoConfigPatchProxy.__enter__
    _dynamo.decorators.DynamoConfigPatchProxy.__exit__""":
        lambda call: None,
    # An unknown would leave it open whether `__exit__` swallows an exception.
    "autocast_increment_nesting autocast_decrement_nesting": lambda call: 1,
    "Tensor.register_hook Tensor.register_post_accumulate_grad_hook random.seed":
        ImitatedCall.unknown,
    "distributed.distributed_c10d.new_group":
        ImitatedCall.unknown,
    """Tensor.apply_ Tensor.map_ Tensor.map2_ Tensor.share_memory_ compile Generator.manual_seed
    Generator.set_state""": lambda call: call.args[0] if call.args else NotImplemented,
    # They load all of Dynamo's lists, and then change them.
    "compiler.allow_in_graph _dynamo.decorators.allow_in_graph":
        lambda call: call.named("fn")["fn"],
    "_dynamo.decorators.patch_dynamo_config": lambda call: call.host.adopt(call.run()),
    "Generator": lambda call: call.host.adopt(torch.Generator()),  # on any device: no op gets it
    "utils.hooks.BackwardHook.setup_input_hook utils.hooks.BackwardHook.setup_output_hook":
        lambda call: call.args[1],
    "Tensor.__deepcopy__ autograd.variable.Variable": lambda call: _like(call, call.args[0]),
    "utils.checkpoint._checkpoint_without_reentrant_generator":
        lambda call: call.host.adopt(iter([None])),
}  # fmt: skip
_ROUTES = {f"torch.{name}": route for names, route in _SIMPLE.items() for name in names.split()}
_ROUTES |= overrides.IMITATIONS


class Modes(NamedTuple):
    grad: bool
    autocast: tuple[tuple[str, torch.dtype], ...]
    device: torch.device


def modes(host: StandInHost) -> Modes:
    settings = host.settings
    if Modes in settings:
        known: Modes = settings[Modes]
        return known
    autocast = [
        (kind, settings.get(("autocast_dtype", kind)) or torch.get_autocast_dtype(kind))
        for kind in ("cpu", "cuda")
        if settings.get(("autocast_enabled", kind), torch.is_autocast_enabled(kind))
    ]
    device = settings.get(("default_device",)) or torch.get_default_device()
    if device.type == "meta":
        device = torch.device(host.home or "cpu")
    found = Modes(settings.get(_GRAD, torch.is_grad_enabled()), tuple(autocast), device)
    settings[Modes] = found
    return found


def _change(host: StandInHost, key: tuple[str, ...], value: object) -> None:
    host.settings[key] = value
    host.settings.pop(Modes, None)


def is_query(name: str) -> bool:
    name = name.lstrip("_").removeprefix("jit_").removeprefix("is_torch_")
    return name.startswith(_READS) or name.endswith(("_is_available", "_enabled"))


def route_for(callee: Callee) -> Imitation | None:
    route = _ROUTES.get(callee.name)
    name = callee.short_name.lstrip("_")
    if route is None and callee.is_python and callee.module.endswith(".distributed_c10d"):
        return functools.partial(_collective, callee.short_name)
    if route is None and callee.name.startswith(("torch.cuda.", "torch.accelerator.")):
        return None if ".amp." in callee.name and "available" not in name else _device_call
    if route is None and not callee.is_python and not callee.name.startswith("torch.Tensor."):
        if name.startswith("set_"):
            return functools.partial(_set, name[4:])
        if name.startswith(("is_", "get_")):
            return functools.partial(_get, name.partition("_")[2])
    return route


def _imitates(*names: str) -> Callable[[Imitation], Imitation]:
    def register(route: Imitation) -> Imitation:
        _ROUTES.update({f"torch.{name}": route for name in names})
        return route

    return register


def _set(name: str, call: ImitatedCall) -> None:
    if call.args and all(type(key) is str for key in call.args[:-1]):
        _change(call.host, (name, *call.args[:-1]), call.args[-1])


def _get(name: str, call: ImitatedCall) -> object:
    if call.function.__name__ == "__get__":  # a flag of an object, like `dtype.is_floating_point`
        return call.run()
    if any(type(value) is not str for value in call.args):
        return NotImplemented
    keys = call.args or (["cuda"] if name == "autocast_enabled" else [])
    if (name, *keys) in call.host.settings:
        return call.host.settings[name, *keys]
    return call.run()


def _collective(name: str, call: ImitatedCall) -> object:
    """One that is not waited for gives a handle, so that rules see the wait."""
    parameters = inspect.unwrap(call.function).__code__.co_varnames
    is_pending = call.named(" ".join(parameters)).get("async_op") is True
    if name in ("isend", "irecv") or (is_pending and not name.startswith("_")):
        return call.host.adopt(torch.distributed.Work())
    return NotImplemented


def _device_call(call: ImitatedCall) -> object:
    """Answers for the device that the arguments are on, which this machine may not have."""
    name = call.function.__name__
    pretends = getattr(call.host.home, "type", None) == "cuda"
    if name in ("is_available", "is_initialized", "is_bf16_supported"):
        return pretends or (name != "is_bf16_supported" and call.function())
    if name == "amp_definitely_not_available":
        return not pretends and call.function()
    if name == "current_accelerator":
        return torch.device("cuda") if pretends else call.run()
    if name == "is_current_stream_capturing":
        return False
    if name in ("__init__", "__exit__", "synchronize", "empty_cache"):
        return None
    return call.unknown(*((0, 1) if name.endswith(("count", "_device", "ed")) else ()))


def _like(call: ImitatedCall, tree: object, change: _Change = lambda same: same) -> object:
    return call.like(tree, lambda s: change(standins_for(s.library).without_values(s)))


def _with_grad(requires_grad: bool) -> _Change:
    def change(sketch: Sketch) -> Sketch:
        tracks = requires_grad and sketch.dtype.is_floating_point
        flags = {"requires_grad": tracks, "is_leaf": not tracks, "is_parameter": False}
        return sketch._replace(extra=sketch.extra._replace(**flags))

    return change


@_imitates("Tensor.backward", "autograd.backward")
def _backward(call: ImitatedCall) -> None:
    """Every leaf that the call has used so far gets a gradient, whether or not it led here."""
    for array in call.host.arrays_met():
        sketch = call.host.sketch_of(array)
        details = sketch.extra if sketch and sketch.library == "torch" else None
        if details and details.requires_grad and details.is_leaf:
            call.host.store(call.frame, array, "grad", _like(call, array, _with_grad(False)))


@_imitates("autograd.grad")
def _gradients(call: ImitatedCall) -> object:
    named = call.named("outputs inputs")
    inputs = named.get("inputs")
    inputs = (inputs,) if call.host.sketch_of(inputs) else call.invoke(tuple, [inputs])
    return _like(call, inputs, _with_grad(named.get("create_graph") is True))


@contextlib.contextmanager
def _grad_mode(host: StandInHost, grad: bool) -> Iterator[None]:
    before = modes(host).grad
    _change(host, _GRAD, grad)
    try:
        yield
    finally:
        _change(host, _GRAD, before)


@_imitates("autograd.grad_mode.inference_mode.__enter__", "device.__enter__")
def _enter_mode(call: ImitatedCall) -> object:
    call.host.settings["before", id(call.args[0])] = modes(call.host)
    if type(call.args[0]) is torch.device:
        _change(call.host, ("default_device",), call.args[0])
        return call.args[0]
    _change(call.host, _GRAD, not call.args[0].mode)
    call.host.settings["inference_mode_enabled",] = call.args[0].mode
    return None


@_imitates("autograd.grad_mode.inference_mode.__exit__", "device.__exit__")
def _exit_mode(call: ImitatedCall) -> None:
    before = call.host.settings.pop(("before", id(call.args[0])), None) or modes(call.host)
    if type(call.args[0]) is torch.device:
        _change(call.host, ("default_device",), before.device)
    else:
        _change(call.host, _GRAD, before.grad)
        call.host.settings.pop(("inference_mode_enabled",), None)


class _Context(AutogradContext):
    mark_dirty = vars(torch.autograd.function.FunctionCtx)["mark_dirty"]  # a rule is on it


@_imitates("autograd.function.Function.apply")
def _apply(call: ImitatedCall) -> object:
    cls, *inputs = call.args
    sketches = map(call.host.sketch_of, inputs)
    needs = tuple(
        s is not None and s.library == "torch" and s.extra.requires_grad for s in sketches
    )
    tracks = any(needs) and modes(call.host).grad
    context = call.host.adopt(_Context(needs))
    with _grad_mode(call.host, False):
        if cls.setup_context is torch.autograd.Function.setup_context:
            output = call.invoke(cls.forward, [context, *inputs], call.kwargs)
        else:
            output = call.invoke(cls.forward, inputs, call.kwargs)
            call.invoke(cls.setup_context, [context, tuple(inputs), output])
    if not tracks:
        return output
    output = _like(call, output, _with_grad(True))
    for leaf in filter(call.host.sketch_of, leaves_of(output)):
        if (node := getattr(leaf, "grad_fn", None)) is not None:
            call.host.substitutes[id(node)] = node, context
    return output


@_imitates("_C._FunctionBase.saved_tensors")
def _saved(call: ImitatedCall) -> object:
    """Reading them calls the unpack hook, if there is one, and a checkpoint's recomputes."""
    top_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)  # since 2.8
    if top_hooks is None or top_hooks(False) is not None:
        return call.unknown()
    return call.run()


@_imitates("_higher_order_ops.cond.cond")
def _cond(call: ImitatedCall) -> object:
    given = call.named("pred true_fn false_fn operands")
    call.invoke(given.get("false_fn"), call.host.contents(given.get("operands")) or ())
    return call.invoke(given.get("true_fn"), call.host.contents(given.get("operands")) or ())


@_imitates("_higher_order_ops.while_loop.while_loop")
def _while(call: ImitatedCall) -> object:
    given = call.named("cond_fn body_fn carried_inputs")
    call.invoke(given.get("cond_fn"), call.host.contents(given.get("carried_inputs")))
    return call.invoke(given.get("body_fn"), call.host.contents(given.get("carried_inputs")))


def _along(axes: Any, tree: Any, change: Callable[[object, int], object]) -> Any:
    """Apply `change` to each leaf of `tree` with its axis from `axes`, a prefix of the tree."""
    if isinstance(axes, dict):
        return {key: _along(axes[key], item, change) for key, item in tree.items()}
    if isinstance(axes, tuple | list):
        if not isinstance(tree, tuple | list):
            return _along(axes[0], tree, change)
        return type(tree)(_along(*pair, change) for pair in zip(axes, tree, strict=False))
    return tree if axes is None else map_leaves(lambda leaf: change(leaf, axes), tree)


@_imitates("_functorch.vmap.vmap_impl")
def _vmap(call: ImitatedCall) -> object:
    mapped, in_dims, out_dims, _, _, *inputs = call.host.contents(call.args)
    batch = [1]

    def reshaped(tensor: object, axis: int, adds: bool) -> object:
        def change(sketch: Sketch) -> Sketch:
            shape = list(sketch.shape)
            if adds:
                shape.insert(axis % (len(shape) + 1), batch[0])
            else:
                batch[0] = run_plain(call.frame, shape.pop, [axis])
            return standins_for("torch").resized(sketch, tuple(shape))

        return _like(call, tensor, change)

    one = _along(in_dims, inputs, functools.partial(reshaped, adds=False))
    output = call.host.contents(call.invoke(mapped, one, call.kwargs))
    return _along(out_dims, output, functools.partial(reshaped, adds=True))


def _chosen(args: Sequence[object], numbers: int | Sequence[int]) -> object:
    return args[numbers] if isinstance(numbers, int) else tuple(args[n] for n in numbers)


@_imitates("_functorch.eager_transforms.grad_and_value_impl")
def _grad_and_value(call: ImitatedCall) -> object:
    inner, numbers, _, inputs, named = call.host.contents(call.args)
    with _grad_mode(call.host, True):
        value = call.invoke(inner, inputs, named)
    return _like(call, _chosen(inputs, numbers), _with_grad(False)), value


@_imitates("_functorch.eager_transforms._jvp_with_argnums")
def _jvp(call: ImitatedCall) -> object:
    output = call.invoke(call.args[0], call.args[1])
    if (call.kwargs or {}).get("has_aux"):
        return output[0], _like(call, output[0]), output[1]
    return output, _like(call, output)


@_imitates("_functorch.eager_transforms.jacrev.<locals>.wrapper_fn")
@_imitates("_functorch.eager_transforms.jacfwd.<locals>.wrapper_fn")
def _jacobian(call: ImitatedCall) -> object:
    cells = zip(call.function.__code__.co_freevars, call.function.__closure__, strict=True)
    closed = {name: call.invoke(getattr, [c, "cell_contents"]) for name, c in cells}
    output = call.invoke(closed["func"], call.args)
    output, *aux = output if closed["has_aux"] else (output,)
    chosen = _chosen(call.args, closed["argnums"])

    def by_inputs(leaf: object) -> object:
        front = call.host.sketch_of(leaf).shape  # type: ignore[union-attr]
        return _like(call, chosen, lambda s: standins_for("torch").resized(s, front + s.shape))

    jacobian = map_leaves(by_inputs, call.host.contents(output))
    return (jacobian, *aux) if aux else jacobian
