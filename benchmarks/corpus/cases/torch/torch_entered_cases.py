"""Graph-break cases for what Dynamo enters: subclasses, optimizers, PyTorch's own Python.

The format is that of torch_cases.py, and the markers come from oracle_torch.py on torch 2.13.
"""

import numpy as np
import torch
from torch import distributions, nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode


class Plain(torch.Tensor):
    pass


def _with_gradients():
    layer = nn.Linear(3, 1)
    layer(torch.ones(3)).sum().backward()
    return layer


# --- Tensor subclasses ---


def case_subclass_of_one_tensor():
    def fn(x):
        return Plain(x * 2) + 1

    return fn, (torch.ones(3),)


def case_subclass_of_a_list():
    def fn(x):
        return Plain([1.0, 2.0, 3.0]) + x  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3),)


def case_subclass_by_as_subclass():
    def fn(x):
        return x.as_subclass(Plain).sin()

    return fn, (torch.ones(3),)


def case_subclass_to_parameter_class():
    def fn(x):
        return x.as_subclass(nn.Parameter).sin()  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3),)


def case_plain_as_plain():
    def fn(x):
        return x.as_subclass(torch.Tensor).sin()  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3),)


def case_subclass_by_make_subclass():
    def fn(x):
        return torch.Tensor._make_subclass(Plain, x * 2).sin()

    return fn, (torch.ones(3),)


def case_subclass_with_only_new():
    class Tagged(torch.Tensor):
        def __new__(cls, data, tag):
            made = data.as_subclass(cls)
            made.tag = tag
            return made

    def fn(x):
        return Tagged(x * 2, "scan") + 1

    return fn, (torch.ones(3),)


def case_subclass_new_through_super():
    class Tagged(torch.Tensor):
        def __new__(cls, data):
            return super().__new__(cls, data)

    def fn(x):
        return Tagged(x * 2) + 1

    return fn, (torch.ones(3),)


def case_subclass_init_by_keyword():
    class Tagged(torch.Tensor):
        def __new__(cls, data, tag=None):
            return data.as_subclass(cls)

        def __init__(self, data=None, tag=None):
            self.tag = tag

    def fn(x):
        return Tagged(x * 2, tag="scan") + 1

    return fn, (torch.ones(3),)


def case_subclass_init_with_star_args():
    class Tagged(torch.Tensor):
        def __new__(cls, data):
            return torch.as_tensor(data).as_subclass(cls)

        def __init__(self, *args, **kwargs):
            super().__init__()

    def fn(x):
        return Tagged(x * 2) + 1

    return fn, (torch.ones(3),)


def case_subclass_item():
    def fn(x):
        return x * x.sum().item()  # break: DataDependencyOperationBreak

    return fn, (torch.ones(3).as_subclass(Plain),)


def case_subclass_branch():
    def fn(x):
        if x.sum() > 0:  # break: DataDependencyControlFlowBreak
            return x
        return -x

    return fn, (torch.ones(3).as_subclass(Plain),)


def case_subclass_grad():
    def fn(x):
        return x * (x.grad is None)  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3).as_subclass(Plain),)


def case_subclass_base():
    def fn(x):
        return x * (x._base is None)  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3).as_subclass(Plain),)


def case_subclass_metadata():
    def fn(x):
        return x.to(x.dtype).reshape(x.shape[0], x.ndim).detach().clone()

    return fn, (torch.ones(3).as_subclass(Plain),)


def case_subclass_attribute():
    def fn(x):
        y = x + 1
        y.scale = 2
        return y * y.scale

    return fn, (torch.ones(3).as_subclass(Plain),)


def case_subclass_dict_of_input():
    def fn(x):
        return x * len(x.__dict__)  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3).as_subclass(Plain),)


def case_subclass_dict_read():
    def fn(x):
        return x * x.__dict__.get("scale", 2)  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3).as_subclass(Plain),)


def case_subclass_dict_copied():
    def fn(x):
        y = x + 1
        y.__dict__ = x.__dict__.copy()  # break: UnsupportedOperationBreak
        return y

    return fn, (torch.ones(3).as_subclass(Plain),)


def case_subclass_to_numpy():
    def fn(x):
        return x.numpy() * 2

    return fn, (torch.ones(3).as_subclass(Plain),)


def case_subclass_to_list():
    def fn(x):
        return x.tolist()  # break: DataDependencyOperationBreak

    return fn, (torch.ones(3, dtype=torch.int64).as_subclass(Plain),)


def case_subclass_as_parameter():
    def fn(x):
        return nn.Parameter(x) * 2

    return fn, (torch.ones(3).as_subclass(Plain),)


def case_subclass_property_and_method():
    class Boxes(torch.Tensor):
        @property
        def width(self):
            return self[2] - self[0]

        def area(self):
            return self.width.item()  # break: DataDependencyOperationBreak

    def fn(x):
        return x * x.area()

    return fn, (Boxes(torch.ones(3)),)


def case_subclass_overrides_an_operator():
    class Boxes(torch.Tensor):
        def __getitem__(self, index):
            return super().__getitem__(index) * 2

        def __add__(self, other):
            return torch.add(self, other)

    def fn(x):
        return x[0] + 1

    return fn, (Boxes(torch.ones(3)),)


def case_subclass_method_calls_super():
    class Boxes(torch.Tensor):
        def clone(self):
            return super().clone()

        def to(self, *args):
            return super().to(*args)

    def fn(x):
        return x.clone().to(torch.float64)

    return fn, (Boxes(torch.ones(3)),)


def case_handler_prints():
    class Loud(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func is torch.sin:
                print("sin")  # break: SideEffectBreak
            return super().__torch_function__(func, types, args, kwargs)

    def fn(x):
        return torch.sin(x.cos())

    return fn, (Loud(torch.ones(3)),)


def case_handler_is_clean():
    class Quiet(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(func, types, args, kwargs or {})

    def fn(x):
        return torch.cat([x, x]).relu() * x.shape[0]

    return fn, (Quiet(torch.ones(3)),)


def case_handler_through_super_gets_item():
    class Quiet(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(func, types, args, kwargs or {})  # break: DataDependencyOperationBreak

    def fn(x):
        return x * x.sum().item()

    return fn, (Quiet(torch.ones(3)),)


def case_handler_through_super_gets_nonzero():
    class Quiet(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(func, types, args, kwargs or {})  # break: DataDependencyDynamicShapeBreak

    def fn(x):
        return torch.nonzero(x)

    return fn, (Quiet(torch.ones(3)),)


def case_handler_and_a_branch():
    class Quiet(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(func, types, args, kwargs or {})  # break: DataDependencyOperationBreak

    def fn(x):
        return x if x.sum() > 0 else -x  # break: DataDependencyControlFlowBreak

    return fn, (Quiet(torch.ones(3)),)


def case_handler_and_a_float():
    class Quiet(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(func, types, args, kwargs or {})  # break: DataDependencyOperationBreak

    def fn(x):
        return x * float(x.sum())

    return fn, (Quiet(torch.ones(3)),)


def case_handler_replaces_the_op():
    class Dense(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func is torch.nonzero:
                return torch.arange(3)
            return super().__torch_function__(func, types, args, kwargs or {})

    def fn(x):
        return torch.nonzero(x)

    return fn, (Dense(torch.ones(3)),)


def case_handler_checks_the_result():
    class Finite(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                result = func(*args, **(kwargs or {}))
                if isinstance(result, torch.Tensor) and result.isnan().any():  # break: DataDependencyControlFlowBreak
                    raise ValueError("NaN")
            return result

    def fn(x):
        return x.sin()

    return fn, (Finite(torch.ones(3)),)


def case_handler_keeps_an_attribute():
    class Tagged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            result = super().__torch_function__(func, types, args, kwargs)
            if isinstance(result, Tagged):
                result.tag = getattr(args[0], "tag", None)
            return result

    def fn(x):
        return x.sin()

    return fn, (Tagged(torch.ones(3)),)


def case_handler_unwraps():
    class Tagged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            result = super().__torch_function__(func, types, args, kwargs)  # break: UnsupportedOperationBreak
            if func is torch.sin:
                return result.as_subclass(torch.Tensor)  # break: UnsupportedOperationBreak
            return result

    def fn(x):
        return torch.sin(x.cos())

    return fn, (Tagged(torch.ones(3)),)


def case_handler_of_a_wrapper_object():
    class Scaled:
        def __init__(self, data):
            self.data = data

        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return func(*[a.data if isinstance(a, Scaled) else a for a in args])  # break: DataDependencyDynamicShapeBreak

    def fn(x):
        return torch.nonzero(torch.add(Scaled(x), 1)), torch.unique(Scaled(x))  # break: DataDependencyDynamicShapeBreak

    return fn, (torch.ones(3),)


def case_dispatch_subclass_made():
    class Wrapper(torch.Tensor):
        def __new__(cls, inner):
            return torch.Tensor._make_wrapper_subclass(cls, inner.shape)  # break: BuiltinFunctionBreak

        def __init__(self, inner):
            self.inner = inner

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return func(*[a.inner if isinstance(a, cls) else a for a in args], **(kwargs or {}))

    def fn(x):
        return Wrapper(x * 2)

    return fn, (torch.ones(3),)


def case_dispatch_subclass_given():
    class Wrapper(torch.Tensor):
        def __new__(cls, inner):
            return torch.Tensor._make_wrapper_subclass(cls, inner.shape)

        def __init__(self, inner):
            self.inner = inner

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return func(*[a.inner if isinstance(a, cls) else a for a in args], **(kwargs or {}))

    def fn(x):
        return x.sin()  # break: BuiltinFunctionBreak

    return fn, (Wrapper(torch.ones(3)),)


def case_parameter_subclass():
    class Weight(nn.Parameter):
        pass

    weight = Weight(torch.ones(3))

    def fn(x):
        return x * weight * (weight.grad is None)  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3),)


# --- Modes ---


def case_mode_is_clean():
    class Passing(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    def fn(x):
        with Passing():
            return x.sin() + 1

    return fn, (torch.ones(3),)


def case_mode_prints():
    class Loud(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            print("op")  # break: SideEffectBreak
            return func(*args, **(kwargs or {}))

    def fn(x):
        with Loud():
            return x.sin()

    return fn, (torch.ones(3),)


def case_mode_is_where_the_op_breaks():
    class Passing(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))  # break: DataDependencyDynamicShapeBreak

    def fn(x):
        with Passing():
            return torch.nonzero(x)

    return fn, (torch.ones(3),)


def case_mode_made_outside():
    class Passing(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    mode = Passing()

    def fn(x):
        with mode:
            return x.sin()

    return fn, (torch.ones(3),)


def case_mode_resumes_after_breaks():
    class Passing(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    def fn(x):
        with Passing():
            print("one")  # break: SideEffectBreak
            y = x.sin()
            print("two")  # break: SideEffectBreak
            return y.cos()

    return fn, (torch.ones(3),)


def case_dispatch_mode():
    class Passing(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    def fn(x):
        with Passing():  # break: UnsupportedTorchAPIBreak
            return x.sin()

    return fn, (torch.ones(3),)


# --- Optimizers from outside PyTorch ---


def case_own_optimizer_is_clean():
    class Descent(torch.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.1})

        @torch.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    state = self.state[p]
                    if len(state) == 0:
                        state["velocity"] = torch.zeros_like(p)
                    p.add_(state["velocity"].add_(p.grad), alpha=-group["lr"])

    optimizer = Descent(_with_gradients().parameters())

    def fn(x):
        optimizer.step()
        return x * 2

    return fn, (torch.ones(3),)


def case_own_optimizer_reads_a_norm():
    class Clipped(torch.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.1})

        @torch.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    if p.grad.norm() > 1:  # break: DataDependencyControlFlowBreak
                        p.grad.div_(2)
                    p.add_(p.grad, alpha=-group["lr"])

    optimizer = Clipped(_with_gradients().parameters())

    def fn(x):
        optimizer.step()
        return x * 2

    return fn, (torch.ones(3),)


def case_own_optimizer_with_a_scheduler():
    class Descent(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for p in self.param_groups[0]["params"]:
                p.sub_(p.grad)

    optimizer = Descent(_with_gradients().parameters(), {"lr": 0.1})
    torch.optim.lr_scheduler.StepLR(optimizer, 2)

    def fn(x):
        optimizer.step()  # break: BuiltinFunctionBreak
        return x * 2

    return fn, (torch.ones(3),)


def case_own_optimizer_writes_data():
    class Descent(torch.optim.Optimizer):
        def step(self):
            for p in self.param_groups[0]["params"]:
                p.data.add_(p.grad.data, alpha=-0.1)

    optimizer = Descent(_with_gradients().parameters(), {"lr": 0.1})

    def fn(x):
        optimizer.step()
        optimizer.zero_grad()  # break: UnsupportedTorchAPIBreak
        return x * 2

    return fn, (torch.ones(3),)


def case_optimizer_extends_sgd():
    class Noisy(torch.optim.SGD):
        def step(self):
            return super().step()  # break: UnsupportedTorchAPIBreak

    optimizer = Noisy(_with_gradients().parameters(), 0.1)

    def fn(x):
        optimizer.step()
        return x * 2

    return fn, (torch.ones(3),)


def case_optimizer_inherits_its_step():
    class Named(torch.optim.Adam):
        pass

    optimizer = Named(_with_gradients().parameters(), 0.1)

    def fn(x):
        optimizer.step()  # break: UnsupportedTorchAPIBreak
        return x * 2

    return fn, (torch.ones(3),)


def case_optimizer_wraps_another():
    class Lookahead(torch.optim.Optimizer):
        def __init__(self, inner):
            super().__init__(inner.param_groups, {})
            self.inner = inner

        def step(self):
            return self.inner.step()  # break: UnsupportedTorchAPIBreak

    optimizer = Lookahead(torch.optim.SGD(_with_gradients().parameters(), 0.1))

    def fn(x):
        optimizer.step()
        return x * 2

    return fn, (torch.ones(3),)


def case_own_optimizer_built_inside():
    class Descent(torch.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.1})  # break: UnsupportedTorchAPIBreak

        def step(self):
            pass

    layer = _with_gradients()

    def fn(x):
        return x * 2, Descent(layer.parameters())

    return fn, (torch.ones(3),)


def case_optimizer_hook_prints():
    class Descent(torch.optim.Optimizer):
        def step(self):
            pass

    def announce(optimizer, args, kwargs):
        print("step")  # break: SideEffectBreak

    optimizer = Descent(_with_gradients().parameters(), {"lr": 0.1})
    optimizer.register_step_post_hook(announce)

    def fn(x):
        optimizer.step()
        return x * 2

    return fn, (torch.ones(3),)


# --- super() ---


def case_super_property_returned():
    class Base:
        @property
        def size(self):
            return 3

    class Child(Base):
        @property
        def size(self):
            return super().size

    child = Child()

    def fn(x):
        return x * 2, child.size

    return fn, (torch.ones(3),)


def case_super_property_in_arithmetic():
    class Base:
        @property
        def size(self):
            return 3

    class Child(Base):
        @property
        def size(self):
            return super().size + 1  # break: UnsupportedOperationBreak

    child = Child()

    def fn(x):
        return x * child.size

    return fn, (torch.ones(3),)


def case_super_property_as_operand():
    class Base:
        @property
        def size(self):
            return 3

    class Child(Base):
        def scale(self, x):
            return x * super().size  # break: UnsupportedOperationBreak

    child = Child()

    def fn(x):
        return child.scale(x)

    return fn, (torch.ones(3),)


def case_super_property_is_a_tensor():
    class Base(nn.Module):
        @property
        def weight(self):
            return torch.ones(3)

    class Child(Base):
        def forward(self, x):
            weight = super().weight
            return torch.add(x, weight)  # break: UnsupportedOperationBreak

    child = Child()

    def fn(x):
        return child(x)

    return fn, (torch.ones(3),)


def case_super_property_method():
    class Base:
        @property
        def options(self):
            return {"scale": 2}

    class Child(Base):
        def scale(self, x):
            options = super().options
            return x * options.get("scale")  # break: BuiltinFunctionBreak

    child = Child()

    def fn(x):
        return child.scale(x)

    return fn, (torch.ones(3),)


def case_super_property_subscript():
    class Base:
        @property
        def options(self):
            return {"scale": 2}

    class Child(Base):
        def scale(self, x):
            options = super().options
            return x * options["scale"]  # break: UnsupportedOperationBreak

    child = Child()

    def fn(x):
        return child.scale(x)

    return fn, (torch.ones(3),)


def case_super_property_branch():
    class Base:
        @property
        def ready(self):
            return True

    class Child(Base):
        def scale(self, x):
            if super().ready:
                return x * 2
            return x

    child = Child()

    def fn(x):
        return child.scale(x)

    return fn, (torch.ones(3),)


def case_super_property_is_none():
    class Base:
        @property
        def size(self):
            return 3

    class Child(Base):
        def scale(self, x):
            size = super().size
            return x if size is None else x * 2

    child = Child()

    def fn(x):
        return child.scale(x)

    return fn, (torch.ones(3),)


def case_super_property_iterated():
    class Base:
        @property
        def sizes(self):
            return [1, 2]

    class Child(Base):
        def scale(self, x):
            for size in super().sizes:  # break: UnsupportedOperationBreak
                x = x * size
            return x

    child = Child()

    def fn(x):
        return child.scale(x)

    return fn, (torch.ones(3),)


def case_super_property_attribute():
    class Base:
        @property
        def weight(self):
            return torch.ones(3)

    class Child(Base):
        def scale(self, x):
            shape = super().weight.shape
            return x.reshape(shape)  # break: UnsupportedOperationBreak

    child = Child()

    def fn(x):
        return child.scale(x)

    return fn, (torch.ones(3),)


def case_super_constant():
    class Base:
        size = 3

    class Child(Base):
        def scale(self, x):
            return x * super().size

    child = Child()

    def fn(x):
        return child.scale(x)

    return fn, (torch.ones(3),)


# --- autograd.Function ---


def case_forward_breaks_and_saves():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            peak = x.max().item()  # break: DataDependencyOperationBreak
            ctx.save_for_backward(x)
            ctx.peak = peak
            return x / peak

        @staticmethod
        def backward(ctx, grad):
            print("backward")
            return grad / ctx.peak

    def fn(x):
        return Scale.apply(x)

    return fn, (torch.ones(3),)


def case_forward_breaks_twice():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            peak = x.max().item()  # break: DataDependencyOperationBreak
            ctx.mark_non_differentiable()
            low = x.min().item()  # break: DataDependencyOperationBreak
            return x * low / peak

        @staticmethod
        def backward(ctx, grad):
            print("backward")
            return grad

    def fn(x):
        y = Scale.apply(x)
        return y.nonzero()  # break: DataDependencyDynamicShapeBreak

    return fn, (torch.ones(3, requires_grad=True),)


def case_forward_breaks_with_own_jvp():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x / x.max().item()  # break: DataDependencyOperationBreak

        @staticmethod
        def backward(ctx, grad):
            return grad

        @staticmethod
        def jvp(ctx, tangent):
            return tangent

    def fn(x):
        return Scale.apply(x)  # break: UnsupportedTorchAPIBreak

    return fn, (torch.ones(3, requires_grad=True),)


def case_forward_sets_materialize():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    def fn(x):
        return Double.apply(x)

    return fn, (torch.ones(3, requires_grad=True),)


def case_forward_saves_for_forward():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_forward(x)
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    def fn(x):
        return Double.apply(x)

    return fn, (torch.ones(3, requires_grad=True),)


def case_forward_marks_dirty_without_gradients():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)  # break: UnsupportedTorchAPIBreak
            return x.mul_(2)

    def fn(x):
        return Double.apply(x + 1)

    return fn, (torch.ones(3),)


def case_forward_marks_dirty():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            x.mul_(2)
            return x

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    def fn(x):
        return Double.apply(x + 1)

    return fn, (torch.ones(3, requires_grad=True),)


def case_setup_context_breaks():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return x * 2

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.peak = output.max().item()  # break: DataDependencyOperationBreak

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    def fn(x):
        return Double.apply(x)

    return fn, (torch.ones(3, requires_grad=True),)


# --- PyTorch's own Python ---


def case_forward_hook_reads_data():
    def check(module, args, output):
        return output / output.abs().max().item()  # break: DataDependencyOperationBreak

    layer = nn.Linear(3, 3)
    layer.register_forward_hook(check)

    def fn(x):
        return layer(x)

    return fn, (torch.ones(3),)


def case_pruned_before():
    layer = prune.l1_unstructured(nn.Linear(3, 3), "weight", 0.5)

    def fn(x):
        return layer(x)

    return fn, (torch.ones(3),)


def case_pruning_removed():
    layer = prune.l1_unstructured(nn.Linear(3, 3), "weight", 0.5)

    def fn(x):
        prune.remove(layer, "weight")  # break: UnsupportedOperationBreak
        return layer(x)

    return fn, (torch.ones(3),)


def case_weight_norm_before():
    layer = nn.utils.weight_norm(nn.Linear(3, 3))

    def fn(x):
        return layer(x)

    return fn, (torch.ones(3),)


def case_spectral_norm_before():
    layer = nn.utils.spectral_norm(nn.Linear(3, 3))

    def fn(x):
        return layer(x)

    return fn, (torch.ones(3),)


def case_spectral_norm_inside():
    layer = nn.Linear(3, 3)

    def fn(x):
        return nn.utils.spectral_norm(layer)(x)  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3),)


def case_parametrized_before():
    layer = parametrizations.orthogonal(nn.Linear(3, 3))

    def fn(x):
        return layer(x)

    return fn, (torch.ones(3),)


def case_parametrized_inside():
    layer = nn.Linear(3, 3)

    def fn(x):
        parametrize.register_parametrization(layer, "weight", nn.Tanh())  # break: UnsupportedOperationBreak
        return layer(x)

    return fn, (torch.ones(3),)


def case_state_dict_hook_added():
    layer = nn.Linear(3, 3)

    def fn(x):
        layer.register_state_dict_pre_hook(print)  # break: UnsupportedOperationBreak
        return layer(x)

    return fn, (torch.ones(3),)


def case_global_hook_added():
    def fn(x):
        handle = nn.modules.module.register_module_forward_hook(lambda *args: None)  # break: UnsupportedOperationBreak
        handle.remove()  # break: UnsupportedOperationBreak
        return x * 2

    return fn, (torch.ones(3),)


def case_module_zero_grad():
    layer = _with_gradients()

    def fn(x):
        layer.zero_grad()
        return layer(x)

    return fn, (torch.ones(3),)


def case_module_state_dict():
    layer = nn.Linear(3, 3)

    def fn(x):
        return x * layer.state_dict()["bias"]

    return fn, (torch.ones(3),)


def case_lazy_linear():
    layer = nn.LazyLinear(2)

    def fn(x):
        return layer(x)

    return fn, (torch.ones(3),)


def case_lazy_batch_norm():
    layer = nn.Sequential(nn.LazyBatchNorm1d(), nn.LazyLinear(2))

    def fn(x):
        return layer(x)

    return fn, (torch.ones(2, 3),)


def case_lazy_module_of_our_own():
    class Shift(nn.modules.lazy.LazyModuleMixin, nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = nn.UninitializedParameter()

        def initialize_parameters(self, x):
            print("sized")
            self.bias.materialize(x.shape)
            nn.init.zeros_(self.bias)

        def forward(self, x):
            return x + self.bias

    layer = Shift()

    def fn(x):
        return layer(x)

    return fn, (torch.ones(3),)


def case_lazy_buffer_by_hand():
    holder = nn.Module()
    holder.register_buffer("mean", nn.UninitializedBuffer())

    def fn(x):
        holder.mean.materialize(x.shape)  # break: UnsupportedOperationBreak
        return x + holder.mean.zero_()

    return fn, (torch.ones(3),)


def case_lazy_parameter_is_asked_about():
    holder = nn.LazyLinear(2)

    def fn(x):
        return x * isinstance(holder.weight, nn.UninitializedParameter)

    return fn, (torch.ones(3),)


def case_truncated_normal():
    def fn(x):
        return nn.init.trunc_normal_(x.clone())  # break: DataDependencyOperationBreak

    return fn, (torch.ones(3),)


def case_orthogonal_init():
    def fn(x):
        return nn.init.orthogonal_(x.clone())

    return fn, (torch.ones(3, 3),)


def case_clip_with_error_on_nonfinite():
    layer = _with_gradients()

    def fn(x):
        return nn.utils.clip_grad_norm_(layer.parameters(), 1.0, error_if_nonfinite=True)  # break: DataDependencyControlFlowBreak

    return fn, (torch.ones(3),)


def case_vector_to_parameters():
    layer = nn.Linear(3, 1)

    def fn(x):
        nn.utils.vector_to_parameters(x, layer.parameters())
        return x * 2

    return fn, (torch.ones(4),)


def case_gaussian_loss():
    def fn(x):
        return nn.GaussianNLLLoss()(x, x, x)  # break: DataDependencyOperationBreak

    return fn, (torch.ones(3),)


def case_von_mises_sample():
    def fn(x):
        return distributions.VonMises(x, x).sample()  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3),)


def case_wishart_sample():
    prior = distributions.Wishart(torch.tensor(5.0), torch.eye(3))

    def fn(x):
        return prior.rsample() + x  # break: DataDependencyControlFlowBreak

    return fn, (torch.eye(3),)


def case_binomial_support():
    def fn(x):
        return distributions.Binomial(3, x / 2).enumerate_support()  # break: DataDependencyOperationBreak

    return fn, (torch.ones(3),)


def case_binomial_entropy():
    def fn(x):
        return distributions.Binomial(3, x / 2).entropy()  # break: DataDependencyOperationBreak

    return fn, (torch.ones(3),)


def case_geometric_log_prob():
    def fn(x):
        return distributions.Geometric(x / 2).log_prob(x)

    return fn, (torch.ones(3),)


def case_multinomial_sample():
    def fn(x):
        return distributions.Multinomial(4, x).sample()

    return fn, (torch.ones(3),)


def case_categorical_log_prob():
    def fn(x):
        prior = distributions.Categorical(logits=x)
        return prior.log_prob(prior.sample()) + prior.entropy()

    return fn, (torch.ones(3),)


def case_transformed_normal():
    def fn(x):
        prior = distributions.TransformedDistribution(
            distributions.Normal(x, 1), [distributions.TanhTransform()]
        )
        return prior.log_prob(prior.rsample())

    return fn, (torch.ones(3),)


def case_log_normal():
    def fn(x):
        return distributions.LogNormal(x, x).log_prob(x)

    return fn, (torch.ones(3),)


def case_multivariate_normal():
    def fn(x):
        return distributions.MultivariateNormal(x, torch.eye(3)).log_prob(x)

    return fn, (torch.ones(3),)


def case_beta_and_dirichlet():
    def fn(x):
        return distributions.Beta(x, x).rsample() + distributions.Dirichlet(x).rsample()

    return fn, (torch.ones(3),)


def case_kl_of_bernoullis():
    def fn(x):
        return distributions.kl_divergence(distributions.Bernoulli(x / 2), distributions.Bernoulli(x / 3))  # break: BuiltinFunctionBreak

    return fn, (torch.ones(3),)


def case_kl_of_uniforms():
    def fn(x):
        return distributions.kl_divergence(distributions.Uniform(-x, x), distributions.Uniform(-x, x))

    return fn, (torch.ones(3),)


def case_mixture():
    def fn(x):
        weights = distributions.Categorical(x)
        return distributions.MixtureSameFamily(weights, distributions.Normal(x, x)).log_prob(x)

    return fn, (torch.ones(3),)


def case_lkj_sample():
    def fn(x):
        return distributions.LKJCholesky(3, x).sample()

    return fn, (torch.ones(3),)


def case_continuous_bernoulli():
    def fn(x):
        return distributions.ContinuousBernoulli(x / 3).mean

    return fn, (torch.ones(3),)


def case_gamma_mode():
    def fn(x):
        return distributions.Gamma(x, x).mode + distributions.StudentT(x * 3).variance  # break: DataDependencyDynamicShapeBreak

    return fn, (torch.ones(3),)


def case_validated_before():
    prior = distributions.Normal(torch.zeros(3), 1, validate_args=True)

    def fn(x):
        return prior.log_prob(x)  # break: DataDependencyControlFlowBreak

    return fn, (torch.ones(3),)


def case_constraint_to_transform():
    def fn(x):
        return distributions.biject_to(distributions.constraints.positive)(x)

    return fn, (torch.ones(3),)


# --- Dynamo's decorators ---


def case_allowed_function_prints():
    @torch.compiler.allow_in_graph
    def loud(x):
        print("here")
        return x * int(np.prod(np.array(x.shape)))

    def fn(x):
        return loud(x) + 1

    return fn, (torch.ones(3),)


def case_allowed_function_branches():
    @torch.compiler.allow_in_graph
    def settle(x):
        return x / 2 if x.max() > 1 else x  # break: DataDependencyControlFlowBreak

    def fn(x):
        return settle(x) + 1  # break: DataDependencyOperationBreak

    return fn, (torch.ones(3),)


def case_allowed_function_reads_an_item():
    @torch.compiler.allow_in_graph
    def settle(x):
        return x / x.max().item()  # break: DataDependencyOperationBreak

    def fn(x):
        return settle(x) + 1  # break: DataDependencyOperationBreak

    return fn, (torch.ones(3),)


def case_allowed_function_selects():
    @torch.compiler.allow_in_graph
    def positive(x):
        return x[x > 0]  # break: DataDependencyDynamicShapeBreak

    def fn(x):
        return positive(x) + 1  # break: DataDependencyDynamicShapeBreak

    return fn, (torch.ones(3),)


def case_allowed_function_given_an_object():
    class Config:
        scale = 2

    config = Config()

    @torch.compiler.allow_in_graph
    def scale(x, config):
        return x * config.scale

    def fn(x):
        return scale(x, config)  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3),)


def case_allowed_function_returns_a_text():
    @torch.compiler.allow_in_graph
    def describe(x):
        return str(x.dtype)

    def fn(x):
        return x * len(describe(x))  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3),)


def case_allowed_function_returns_a_number():
    @torch.compiler.allow_in_graph
    def rank(x):
        return x.ndim

    def fn(x):
        return x * rank(x)  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3),)


def case_allowed_function_returns_a_dict():
    @torch.compiler.allow_in_graph
    def both(x):
        return {"sin": x.sin(), "cos": x.cos()}

    def fn(x):
        return both(x)["sin"]  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3),)


def case_nonstrict_function_prints():
    @torch._dynamo.nonstrict_trace
    def loud(x, sizes):
        print("here")
        torch._dynamo.graph_break()
        return {"y": x * sizes["scale"]}

    def fn(x):
        return loud(x, {"scale": 2})["y"] + 1

    return fn, (torch.ones(3),)


def case_nonstrict_inside():
    def loud(x):
        print("here")
        return x * 2

    def fn(x):
        return torch._dynamo.nonstrict_trace(loud)(x) + 1

    return fn, (torch.ones(3),)


def case_nonstrict_given_a_module():
    layer = nn.Linear(3, 3)

    @torch._dynamo.nonstrict_trace
    def apply(x, layer):
        return layer(x)

    def fn(x):
        return apply(x, layer)

    return fn, (torch.ones(3),)


def case_nonstrict_given_a_function():
    @torch._dynamo.nonstrict_trace
    def apply(x, function):
        return function(x)

    def fn(x):
        return apply(x, lambda x: x * 2)  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3),)


def case_nonstrict_returns_an_object():
    class Box:
        def __init__(self, y):
            self.y = y

    @torch._dynamo.nonstrict_trace
    def boxed(x):
        return Box(x * 2)

    def fn(x):
        return boxed(x).y  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3),)


def case_nonstrict_branches():
    @torch._dynamo.nonstrict_trace
    def settle(x):
        return x / 2 if x.max() > 1 else x  # break: DataDependencyControlFlowBreak

    def fn(x):
        return settle(x) + 1  # break: UnsupportedOperationBreak

    return fn, (torch.ones(3),)


def case_substitute_is_traced():
    def scale(x):
        print("native")
        return x * 2

    @torch.compiler.substitute_in_graph(scale)
    def traceable(x):
        return x * 2

    def fn(x):
        return scale(x) + traceable(x)

    return fn, (torch.ones(3),)


def case_substitute_breaks():
    def scale(x):
        return x * 2

    @torch.compiler.substitute_in_graph(scale)
    def traceable(x):
        return x * (x.max().item() + 1)  # break: DataDependencyOperationBreak

    def fn(x):
        return scale(x)

    return fn, (torch.ones(3),)


def case_dont_skip_tracing():
    @torch._dynamo.dont_skip_tracing
    def collate(x):
        return torch.utils.data.default_convert(x)

    def fn(x):
        return collate(x) + 1

    return fn, (torch.ones(3),)


def case_dont_skip_tracing_as_a_block():
    def fn(x):
        with torch._dynamo.dont_skip_tracing():
            print("one")  # break: SideEffectBreak
            y = x.sin()
            print("two")  # break: SideEffectBreak
            return y

    return fn, (torch.ones(3),)


def case_errors_off_as_a_block():
    def fn(x):
        with torch._dynamo.error_on_graph_break(False):
            print("one")  # break: SideEffectBreak
            y = x.sin()
            print("two")  # break: SideEffectBreak
            return y

    return fn, (torch.ones(3),)


def case_errors_off_as_a_decorator():
    @torch._dynamo.error_on_graph_break(False)
    def loud(x):
        print("one")  # break: SideEffectBreak
        y = x.sin()
        print("two")  # break: SideEffectBreak
        return y

    def fn(x):
        return loud(x).nonzero()  # break: DataDependencyDynamicShapeBreak

    return fn, (torch.ones(3),)


def case_errors_on_and_no_break():
    @torch._dynamo.error_on_graph_break(True)
    def strict(x):
        return x.sin()

    def fn(x):
        return strict(x).nonzero()  # break: DataDependencyDynamicShapeBreak

    return fn, (torch.ones(3),)


def case_config_patched_by_a_decorator():
    @torch._dynamo.patch_dynamo_config(capture_scalar_outputs=True)
    def scale(x):
        return x * x.max().item()  # break: DataDependencyOperationBreak

    def fn(x):
        return scale(x) + 1

    return fn, (torch.ones(3),)


def case_config_patch_as_a_block():
    def fn(x):
        with torch._dynamo.config.patch(verbose=False):  # break: UnsupportedTorchAPIBreak
            return x * 2

    return fn, (torch.ones(3),)


def case_run_only():
    double = torch._dynamo.run(lambda x: x * x.max().item())  # break: DataDependencyOperationBreak

    def fn(x):
        return double(x) + 1

    return fn, (torch.ones(3),)


def case_marked_static():
    def fn(x):
        torch._dynamo.mark_static(x, 0)
        return x * 2

    return fn, (torch.ones(3),)


def case_allowed_inside():
    def double(x):
        return x * 2

    def fn(x):
        return torch.compiler.allow_in_graph(double)(x)  # break: UnsupportedTorchAPIBreak

    return fn, (torch.ones(3),)
