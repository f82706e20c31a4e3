"""The parts of PyTorch that are imitated: its global state, and transforms that call user code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from sot.libraries.callees import Callee
from sot.libraries.standins import Host, HostRoute, leaves_of, map_leaves, standins_for
from sot.simulator import Frame, Keywords
from sot.simulator.native import run_plain

_READS = ("is_", "get_", "has_", "are_", "len_", "current_", "can_use_", "group_tensors_")
_GRAD = ("grad_enabled",)
_ROUTES: dict[str, HostRoute] = {}


class _Autocast(frozenset[tuple[str, Any]]):
    def get(self, device: str) -> Any:
        return dict(self).get(device)


class Modes(NamedTuple):
    grad: bool
    autocast: _Autocast
    device: Any


def modes(host: Host) -> Modes:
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
    found = Modes(settings.get(_GRAD, torch.is_grad_enabled()), _Autocast(autocast), device)
    settings[Modes] = found
    return found


def _change(host: Host, key: tuple[str, ...], value: object) -> None:
    host.settings[key] = value
    host.settings.pop(Modes, None)


def is_query(name: str) -> bool:
    name = name.lstrip("_").removeprefix("jit_").removeprefix("is_torch_")
    return name.startswith(_READS) or name.endswith(("_is_available", "_enabled"))


def route_for(callee: Callee) -> HostRoute | None:
    route = _ROUTES.get(callee.name)
    name = callee.name.rpartition(".")[2].lstrip("_")
    if route is None and callee.name.startswith(("torch.cuda.", "torch.accelerator.")):
        return None if ".amp." in callee.name and "available" not in name else _device_call
    if route is None and not callee.is_python and not callee.name.startswith("torch.Tensor."):
        if name.startswith("set_"):
            return functools.partial(_set, name[4:])
        if name.startswith(("is_", "get_")):
            return functools.partial(_get, name.partition("_")[2])
    return route


def _imitates(*names: str) -> Callable[[HostRoute], HostRoute]:
    def register(route: HostRoute) -> HostRoute:
        _ROUTES.update({f"torch.{name}": route for name in names})
        return route

    return register


def _set(name: str, host: Host, frame: Frame, setter: object, args: Any, kwargs: Keywords) -> None:
    if args and all(type(key) is str for key in args[:-1]):
        _change(host, (name, *args[:-1]), args[-1])


def _get(name: str, host: Host, frame: Frame, getter: Any, args: Any, kwargs: Keywords) -> object:
    if getter.__name__ == "__get__":  # a flag of an object, like `dtype.is_floating_point`
        return run_plain(frame, getter, args)
    if any(type(value) is not str for value in args):
        return NotImplemented
    keys = args or (["cuda"] if name == "autocast_enabled" else [])
    if (name, *keys) in host.settings:
        return host.settings[name, *keys]
    return run_plain(frame, getter, args, kwargs)


def _device_call(host: Host, frame: Frame, function: Any, args: Any, kwargs: Keywords) -> object:
    """Answers for the device that the arguments are on, which this machine may not have."""
    name = function.__name__
    pretends = getattr(host.home, "type", None) == "cuda"
    if name in ("is_available", "is_initialized", "is_bf16_supported"):
        return pretends or (name != "is_bf16_supported" and function())
    if name == "amp_definitely_not_available":
        return not pretends and function()
    if name == "current_accelerator":
        return torch.device("cuda") if pretends else run_plain(frame, function, args, kwargs)
    if name == "is_current_stream_capturing":
        return False
    if name in ("__init__", "__exit__", "synchronize", "empty_cache"):
        return None
    return host.unknown(frame, *((0, 1) if name.endswith(("count", "_device", "ed")) else ()))


@_imitates(
    *("Tensor.retain_grad", "Tensor.record_stream", "testing._comparison.assert_close"),
    *("random.manual_seed", "random.set_rng_state", "_dynamo.decorators.graph_break"),
    *("_dynamo.decorators.mark_dynamic", "_dynamo.decorators.mark_static", "_assert_async"),
    *("autograd.profiler.record_function.__enter__", "autograd.profiler.record_function.__exit__"),
)
def _nothing(host: Host, frame: Frame, function: object, args: object, kwargs: Keywords) -> None:
    return None


@_imitates("autocast_increment_nesting", "autocast_decrement_nesting")
def _nesting(host: Host, frame: Frame, function: object, args: object, kwargs: Keywords) -> int:
    return 1  # an unknown would leave it open whether `__exit__` swallows an exception


@_imitates("Tensor.register_hook", "Tensor.register_post_accumulate_grad_hook", "random.seed")
def _handle(host: Host, frame: Frame, function: object, args: object, kwargs: Keywords) -> object:
    return host.unknown(frame)


@_imitates("Tensor.apply_", "Tensor.map_", "Tensor.map2_", "Tensor.share_memory_", "compile")
@_imitates("Generator.manual_seed", "Generator.set_state")
def _first(host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords) -> object:
    return args[0] if args else NotImplemented


def _like(host: Host, tree: object, change: Callable[[Any], Any] = lambda sketch: sketch) -> Any:
    """New stand-ins for the tensors in `tree`."""

    def copy(leaf: object) -> object:
        sketch = host.sketch_of(leaf)
        if sketch is None:
            return leaf
        return host.stand_in(change(standins_for(sketch.library).without_values(sketch)))

    return map_leaves(copy, host.contents(tree))


def _with_grad(requires_grad: bool) -> Callable[[Any], Any]:
    def change(sketch: Any) -> object:
        tracks = requires_grad and sketch.dtype.is_floating_point
        flags = {"requires_grad": tracks, "is_leaf": not tracks, "is_parameter": False}
        return sketch._replace(extra=sketch.extra._replace(**flags))

    return change


@_imitates("Generator")
def _generator(
    host: Host, frame: Frame, function: object, args: object, kwargs: Keywords
) -> object:
    return host.adopt(torch.Generator())  # on any device: no op is given it


@_imitates(
    "utils.hooks.BackwardHook.setup_input_hook", "utils.hooks.BackwardHook.setup_output_hook"
)
def _second(host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords) -> object:
    return args[1]


@_imitates("Tensor.__deepcopy__", "autograd.variable.Variable")
def _deep_copy(host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords) -> object:
    return _like(host, args[0])


@_imitates("Tensor.backward", "autograd.backward")
def _backward(host: Host, frame: Frame, function: object, args: object, kwargs: Keywords) -> None:
    """Every leaf that the call has used so far gets a gradient, whether or not it led here."""
    for array in host.arrays_met():
        sketch = host.sketch_of(array)
        details = sketch.extra if sketch and sketch.library == "torch" else None
        if details and details.requires_grad and details.is_leaf:
            host.store(frame, array, "grad", _like(host, array, _with_grad(False)))


@_imitates("autograd.grad")
def _gradients(host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords) -> object:
    named = kwargs or {}
    inputs = args[1] if len(args) > 1 else named.get("inputs")
    inputs = (inputs,) if host.sketch_of(inputs) else frame.machine.invoke(frame, tuple, [inputs])
    return _like(host, inputs, _with_grad(named.get("create_graph") is True))


def _under(host: Host, grad: bool, frame: Frame, *call: Any) -> object:
    before = modes(host).grad
    _change(host, _GRAD, grad)
    try:
        return frame.machine.invoke(frame, *call)
    finally:
        _change(host, _GRAD, before)


@_imitates("autograd.grad_mode.inference_mode.__enter__", "device.__enter__")
def _enter_mode(host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords) -> object:
    host.settings["before", id(args[0])] = modes(host)
    if type(args[0]) is torch.device:
        _change(host, ("default_device",), args[0])
        return args[0]
    _change(host, _GRAD, not args[0].mode)
    host.settings["inference_mode_enabled",] = args[0].mode
    return None


@_imitates("autograd.grad_mode.inference_mode.__exit__", "device.__exit__")
def _exit_mode(host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords) -> None:
    before = host.settings.pop(("before", id(args[0])), None) or modes(host)
    if type(args[0]) is torch.device:
        _change(host, ("default_device",), before.device)
    else:
        _change(host, _GRAD, before.grad)
        host.settings.pop(("inference_mode_enabled",), None)


class _Context:
    """The `ctx` of an `autograd.Function`."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[object, ...] = ()

    def save_for_backward(self, *tensors: object) -> None:
        self.saved_tensors = tensors

    def _ignore(self, *args: object) -> None:
        return None

    save_for_forward = mark_dirty = mark_non_differentiable = set_materialize_grads = _ignore


@_imitates("autograd.function.Function.apply")
def _apply(host: Host, frame: Frame, apply: object, args: Any, kwargs: Keywords) -> Any:
    cls, *inputs = args
    sketches = map(host.sketch_of, inputs)
    needs = tuple(
        s is not None and s.library == "torch" and s.extra.requires_grad for s in sketches
    )
    tracks = any(needs) and modes(host).grad
    context = host.adopt(_Context(needs))
    if cls.setup_context is torch.autograd.Function.setup_context:
        output = _under(host, False, frame, cls.forward, [context, *inputs], kwargs)
    else:
        output = _under(host, False, frame, cls.forward, list(inputs), kwargs)
        _under(host, False, frame, cls.setup_context, [context, tuple(inputs), output])
    if not tracks:
        return output
    output = _like(host, output, _with_grad(True))
    for node in (
        getattr(leaf, "grad_fn", None) for leaf in leaves_of(output) if host.sketch_of(leaf)
    ):
        if node is not None:
            host.substitutes[id(node)] = node, context
    return output


@_imitates("_C._FunctionBase.saved_tensors")
def _saved(host: Host, frame: Frame, getter: object, args: Any, kwargs: Keywords) -> object:
    """Reading them calls the unpack hook, if there is one, and a checkpoint's recomputes."""
    if torch._C._autograd._top_saved_tensors_default_hooks(False) is not None:
        return host.unknown(frame)
    return run_plain(frame, getter, args)


@_imitates("utils.checkpoint._checkpoint_without_reentrant_generator")
def _no_saving(
    host: Host, frame: Frame, function: object, args: object, kwargs: Keywords
) -> object:
    return host.adopt(iter([None]))


def _bound(names: str, args: Any, kwargs: Keywords) -> Iterator[object]:
    given: Mapping[str, object] = dict(zip(names.split(), args, strict=False)) | (kwargs or {})
    return map(given.get, names.split())


@_imitates("_higher_order_ops.cond.cond")
def _cond(host: Host, frame: Frame, function: object, args: object, kwargs: Keywords) -> Any:
    _, if_true, if_false, operands = _bound("pred true_fn false_fn operands", args, kwargs)
    frame.machine.invoke(frame, if_false, list(host.contents(operands) or ()))
    return frame.machine.invoke(frame, if_true, list(host.contents(operands) or ()))


@_imitates("_higher_order_ops.while_loop.while_loop")
def _while(host: Host, frame: Frame, function: object, args: object, kwargs: Keywords) -> Any:
    test, body, carried = _bound("cond_fn body_fn carried_inputs", args, kwargs)
    frame.machine.invoke(frame, test, list(host.contents(carried)))
    return frame.machine.invoke(frame, body, list(host.contents(carried)))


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
def _vmap(host: Host, frame: Frame, function: object, args: object, kwargs: Keywords) -> Any:
    mapped, in_dims, out_dims, _, _, *inputs = host.contents(args)
    batch = [1]

    def reshaped(tensor: object, axis: int, adds: bool) -> object:
        def change(sketch: Any) -> object:
            shape = list(sketch.shape)
            if adds:
                shape.insert(axis % (len(shape) + 1), batch[0])
            else:
                batch[0] = run_plain(frame, shape.pop, [axis])
            return standins_for("torch").resized(sketch, tuple(shape))

        return _like(host, tensor, change)

    one = _along(in_dims, inputs, functools.partial(reshaped, adds=False))
    output = host.contents(frame.machine.invoke(frame, mapped, one, kwargs))
    return _along(out_dims, output, functools.partial(reshaped, adds=True))


@_imitates("_functorch.eager_transforms.grad_and_value_impl")
def _grad_and_value(
    host: Host, frame: Frame, function: object, args: object, kwargs: Keywords
) -> Any:
    inner, numbers, _, inputs, named = host.contents(args)
    value = _under(host, True, frame, inner, list(inputs), named)
    chosen = inputs[numbers] if type(numbers) is int else tuple(inputs[n] for n in numbers)
    return _like(host, chosen, _with_grad(False)), value


@_imitates("_functorch.eager_transforms._jvp_with_argnums")
def _jvp(host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords) -> Any:
    output = frame.machine.invoke(frame, args[0], list(args[1]))
    if (kwargs or {}).get("has_aux"):
        return output[0], _like(host, output[0]), output[1]
    return output, _like(host, output)


@_imitates(
    *("_functorch.eager_transforms.jacrev.<locals>.wrapper_fn",),
    *("_functorch.eager_transforms.jacfwd.<locals>.wrapper_fn",),
)
def _jacobian(host: Host, frame: Frame, function: Any, args: Any, kwargs: Keywords) -> Any:
    cells = zip(function.__code__.co_freevars, function.__closure__, strict=True)
    closed = {name: frame.machine.invoke(frame, getattr, [c, "cell_contents"]) for name, c in cells}
    output = frame.machine.invoke(frame, closed["func"], list(args))
    output, *aux = output if closed["has_aux"] else (output,)
    numbers = closed["argnums"]
    chosen = args[numbers] if type(numbers) is int else tuple(args[n] for n in numbers)

    def by_inputs(leaf: object) -> object:
        front = host.sketch_of(leaf).shape  # type: ignore[union-attr]
        return _like(host, chosen, lambda s: standins_for("torch").resized(s, front + s.shape))

    jacobian = map_leaves(by_inputs, host.contents(output))
    return (jacobian, *aux) if aux else jacobian
