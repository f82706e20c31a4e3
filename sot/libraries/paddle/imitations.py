"""The parts of Paddle that are imitated: what has effects, and what calls the user's code."""

from __future__ import annotations

import contextlib
from types import MethodType
from typing import Any

import paddle

from sot.libraries.callees import Callee
from sot.libraries.paddle.adapter import ADAPTER, PY_LAYER_APPLY, STATIC_FUNCTION
from sot.libraries.standins import Host, HostRoute, Sketch, leaves_of
from sot.simulator import Frame, Keywords

_METHODS_WITH_EFFECTS = ("backward", "clear_grad", "clear_gradient", "retain_grads", "set_value")
_PACKAGES_WITH_EFFECTS = ("paddle.distributed.communication.", "paddle.jit.sot.psdb.")


def _nothing(host: Host, frame: Frame, function: object, args: object, kwargs: Keywords) -> None:
    return None


def _handle(host: Host, frame: Frame, function: object, args: object, kwargs: Keywords) -> object:
    return host.unknown(frame)


def _around_nothing(
    host: Host, frame: Frame, function: object, args: object, kwargs: Keywords
) -> object:
    """A context manager that sets what no shape depends on."""
    return frame.machine.invoke(frame, contextlib.nullcontext, [])


def _parameter(host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords) -> Any:
    given = dict(zip(("shape", "dtype"), args, strict=False)) | (kwargs or {})
    dtype = given.get("dtype") or paddle.get_default_dtype()
    dtype = getattr(paddle, dtype) if type(dtype) is str else dtype
    shape = tuple(host.contents(given["shape"]))
    return host.stand_in(Sketch("paddle", shape, dtype, host.home or "cpu", (False, False)))


def _parameter_of_layer(
    host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords
) -> object:
    given = dict(zip(("shape", "attr", "dtype"), args[1:], strict=False)) | (kwargs or {})
    return None if given.get("attr") is False else _parameter(host, frame, function, [], given)


def _bind(host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords) -> Any:
    """A converted method, as the plain one."""
    plain = ADAPTER.original(args[0])
    return plain if args[1] is None else MethodType(plain, args[1])


def _like(host: Host, tensor: object) -> object:
    sketch = host.sketch_of(tensor)
    return sketch and host.stand_in(sketch)


def _new(host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords) -> object:
    """`paddle.Tensor(data)` and `paddle.Tensor(*sizes)`."""
    if all(type(size) is int for size in args[1:]):
        return frame.machine.invoke(frame, paddle.empty, [args[1:] or [0]])
    return frame.machine.invoke(frame, paddle.to_tensor, args[1:2])


def _from_numpy(host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords) -> object:
    return frame.machine.invoke(frame, paddle.to_tensor, args)


def _gradients(host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords) -> object:
    inputs = host.contents(args[1] if len(args) > 1 else (kwargs or {})["inputs"])
    return [_like(host, one) for one in (inputs if isinstance(inputs, list | tuple) else [inputs])]


class _Context:
    """What the `forward` of a `PyLayer` gets as `ctx`."""

    def _ignore(self, *args: object) -> None:
        pass

    save_for_backward = mark_not_inplace = mark_non_differentiable = set_materialize_grads = _ignore


def _apply(host: Host, frame: Frame, apply: object, args: Any, kwargs: Keywords) -> object:
    return frame.machine.invoke(frame, args[0].forward, [host.adopt(_Context()), *args[1:]], kwargs)


def _initial_states(
    host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords
) -> object:
    """Of a recurrent cell. The real one patches a module of Paddle's while it runs."""
    names = "cell", "batch_ref", "shape", "dtype", "init_value", "batch_dim_idx"
    given = dict(zip(names, args, strict=False)) | (kwargs or {})
    like = host.sketch_of(next(leaves_of(host.contents(given["batch_ref"]))))
    assert like is not None
    batch = like.shape[given.get("batch_dim_idx", 0)]

    def state(shape: Any) -> object:
        if type(shape[0]) is not int:
            return type(shape)(map(state, shape))
        return host.stand_in(like._replace(shape=(batch, *shape[shape[0] == -1 :])))

    own = frame.machine.invoke(frame, getattr, [given["cell"], "state_shape"])
    return state(given.get("shape") or own)


def _recompute(host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords) -> object:
    options = ("use_reentrant", "preserve_rng_state", "offload_indices")
    kwargs = {name: value for name, value in (kwargs or {}).items() if name not in options}
    return frame.machine.invoke(frame, args[0], list(args[1:]), kwargs)


def _grad_mode(host: Host, frame: Frame, function: object, args: Any, kwargs: Keywords) -> object:
    """Both the getter and the setter."""
    if args:
        host.settings[_grad_mode] = args[0]
    return host.settings.get(_grad_mode, paddle.is_grad_enabled())


_ROUTES: dict[str, HostRoute] = {
    **{f"paddle.Tensor.{name}": _nothing for name in _METHODS_WITH_EFFECTS},
    "paddle.autograd.backward_mode.backward": _nothing,
    "paddle.Tensor.apply": lambda host, frame, _, args, __: frame.machine.call(
        frame, args[1], args[:1]
    ),
    "paddle.Tensor.__deepcopy__": lambda host, frame, _, args, __: _like(host, args[0]),
    "paddle.Tensor.__new__": _new,
    "paddle.Tensor._is_initialized": lambda *call: True,
    "paddle.from_numpy": _from_numpy,
    "paddle.Tensor.__init__": _nothing,
    "paddle.Tensor.register_hook": _handle,
    "paddle.framework.random.seed": _handle,
    "paddle.amp.auto_cast.amp_guard": _around_nothing,
    "paddle.base.framework.name_struct": _around_nothing,
    "paddle.create_parameter": _parameter,
    "paddle.nn.layer.layers.Layer.create_parameter": _parameter_of_layer,
    "paddle.base.dygraph.base.grad": _gradients,
    "paddle.base.dygraph.base.is_grad_enabled": _grad_mode,
    "paddle.base.dygraph.base._set_grad_enabled": _grad_mode,
    PY_LAYER_APPLY: _apply,
    "paddle.nn.layer.rnn.RNNCellBase.get_initial_states": _initial_states,
    "paddle.distributed.fleet.recompute.recompute.recompute": _recompute,
    f"{STATIC_FUNCTION}.__get__": _bind,
}


def route_for(callee: Callee) -> HostRoute | None:
    if callee.name.startswith(_PACKAGES_WITH_EFFECTS) and "get_" not in callee.name:
        return _nothing
    return _ROUTES.get(callee.name)
