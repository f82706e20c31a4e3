"""Idioms of third-party libraries, each cut down from a call on which the rules were wrong."""

import enum
import re
import threading
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Mode(str, enum.Enum):
    MEAN = "mean"


class Level(enum.IntEnum):
    HIGH = 3


class Name(str):
    pass


def case_pop_from_split_text():
    def fn(x, path):
        parts = path.split(".")
        last = parts.pop()  # break: BuiltinFunctionBreak
        return x * len(last)

    return fn, (torch.ones(4), "a.bc")


def case_append_to_split_lines():
    def fn(x, text):
        lines = text.splitlines()
        lines.append("end")  # break: BuiltinFunctionBreak
        return x * len(lines)

    return fn, (torch.ones(4), "a\nb")


def case_store_in_split_text():
    def fn(x, path):
        parts = path.rsplit(".", 1)
        parts[0] = "b"  # break: UnsupportedOperationBreak
        return x * len(parts)

    return fn, (torch.ones(4), "a.bc")


def case_delete_from_split_text():
    def fn(x, path):
        parts = path.split(".")
        del parts[0]  # break: UnsupportedOperationBreak
        return x * len(parts)

    return fn, (torch.ones(4), "a.bc")


def case_add_to_split_text():
    def fn(x, path):
        parts = path.split(".")
        parts += ["d"]
        return x * len(parts)

    return fn, (torch.ones(4), "a.bc")


def case_sort_split_text():
    def fn(x, path):
        parts = path.split(".")
        parts.sort()  # break: BuiltinFunctionBreak
        return x * len(parts)

    return fn, (torch.ones(4), "a.bc")


def case_pop_from_copy_of_split_text():
    def fn(x, path):
        parts = list(path.split("."))
        return x * len(parts.pop())

    return fn, (torch.ones(4), "a.bc")


def case_pop_from_split_text_after_a_break():
    def fn(x, path):
        parts = path.split(".")
        scale = x.max().item()  # break: DataDependencyOperationBreak
        return x * scale * len(parts.pop())

    return fn, (torch.ones(4), "a.bc")


def case_text_method_of_enum():
    def fn(x, mode):
        name = mode.strip()  # break: BuiltinFunctionBreak
        return x * len(name)

    return fn, (torch.ones(4), Mode.MEAN)


def case_text_test_of_enum_member():
    def fn(x):
        return x * 2 if Mode.MEAN.startswith("m") else x  # break: BuiltinFunctionBreak

    return fn, (torch.ones(4),)


def case_number_method_of_enum():
    def fn(x, level):
        return x * level.bit_length()  # break: BuiltinFunctionBreak

    return fn, (torch.ones(4), Level.HIGH)


def case_text_method_of_enum_value():
    def fn(x, mode):
        return x * len(mode.value.upper()) * (mode == "mean")

    return fn, (torch.ones(4), Mode.MEAN)


def case_enum_in_text():
    def fn(x, mode):
        return x * ("m" in mode)  # break: UnsupportedOperationBreak

    return fn, (torch.ones(4), Mode.MEAN)


def case_length_of_enum():
    def fn(x, mode):
        return x * len(mode)

    return fn, (torch.ones(4), Mode.MEAN)


def case_text_method_of_subclass():
    def fn(x, name):
        return x * len(name.lower())

    return fn, (torch.ones(4), Name("Mean"))


def case_module_of_parameter_class():
    def fn(x, weight):
        if type(weight).__module__.startswith("quantized."):  # break: BuiltinFunctionBreak
            return x
        return x * weight

    return fn, (torch.ones(4), nn.Parameter(torch.ones(4)))


def case_module_of_tensor_class():
    def fn(x):
        return x * len(type(x).__module__.split("."))

    return fn, (torch.ones(4),)


def case_module_of_parameter_class_compared():
    def fn(x, weight):
        return x if type(weight).__module__ == "quantized" else x * weight

    return fn, (torch.ones(4), nn.Parameter(torch.ones(4)))


def case_name_of_parameter_class():
    def fn(x, weight):
        return x if type(weight).__name__.startswith("Q") else x * weight  # break: BuiltinFunctionBreak

    return fn, (torch.ones(4), nn.Parameter(torch.ones(4)))


def case_name_in_parameter_class():
    def fn(x, weight):
        return x if "Q" in weight.__class__.__name__ else x * weight

    return fn, (torch.ones(4), nn.Parameter(torch.ones(4)))


def case_module_of_layer_class():
    def fn(x, layer):
        return layer(x) if type(layer).__module__.startswith("torch.") else x

    return fn, (torch.ones(4), nn.Linear(4, 4))


def case_defaults_of_torch_function():
    def fn(x):
        if "indexing" in torch.meshgrid.__kwdefaults__:  # break: UnsupportedOperationBreak
            return x * 2
        return x

    return fn, (torch.ones(4),)


def case_name_of_torch_function():
    def fn(x, act):
        return act(x) if act.__name__.startswith("re") else x  # break: BuiltinFunctionBreak

    return fn, (torch.ones(4), F.relu)


def case_defaults_of_own_function():
    def scale(x, *, by=2):
        return x * by

    def fn(x):
        return scale(x) if "by" in scale.__kwdefaults__ else x

    return fn, (torch.ones(4),)


def case_import_by_name():
    def fn(x):
        module = __import__("math")  # break: BuiltinFunctionBreak
        return x * module.pi

    return fn, (torch.ones(4),)


def case_slice_object_of_numpy_numbers():
    def fn(x):
        starts = np.arange(2) * 2
        windows = [slice(start, start + 2) for start in starts]  # break: DataDependencyOperationBreak
        return x * len(windows)

    return fn, (torch.ones(4),)


def case_sparse_argument_unused():
    def fn(x, matrix):
        return x * 2

    return fn, (torch.ones(4, 4), torch.eye(4).to_sparse())


def case_sparse_argument_passed_on():
    def product(matrix, y):
        z = y + 1
        return matrix @ z  # break: UnsupportedTorchAPIBreak

    def fn(x, matrix):
        y = x * 2
        return product(matrix, y)

    return fn, (torch.ones(4, 4), torch.eye(4).to_sparse())


def case_sparse_argument_measured():
    def fn(x, matrix):
        rows = matrix.shape[0]  # break: UnsupportedTorchAPIBreak
        return matrix @ x / rows

    return fn, (torch.ones(4, 4), torch.eye(4).to_sparse())


def case_break_in_generator_given_to_helper():
    def first(items):
        for item in items:
            return item

    def fn(x):
        return x * first(row.item() for row in x)  # break: DataDependencyOperationBreak

    return fn, (torch.ones(4),)


def case_module_with_base_built_in_graph():
    class Base(nn.Module):
        def __init__(self):
            super().__init__()  # break: UnsupportedOperationBreak
            self.scale = nn.Parameter(torch.ones(4))  # break: UnsupportedTorchAPIBreak

    class Block(Base):
        def __init__(self):
            super().__init__()  # break: UnsupportedOperationBreak

    def fn(x):
        return x * Block().scale

    return fn, (torch.ones(4),)


def case_thread_local_made_in_graph():
    def fn(x):
        state = threading.local()  # break: UnsupportedOperationBreak
        state.scale = 2
        return x * state.scale

    return fn, (torch.ones(4),)


def case_schedule_read_after_its_step():
    optimizer = torch.optim.SGD(nn.Linear(4, 4).parameters(), lr=0.1)
    optimizer.step()

    def fn(scheduler):
        scheduler.step()  # break: InlineCallBreak
        return scheduler.get_last_lr()

    return fn, (torch.optim.lr_scheduler.StepLR(optimizer, 2),)


def case_skipped_class_with_own_new():
    def fn(x):
        spy = mock.NonCallableMock()  # break: BuiltinFunctionBreak
        return x * (spy is not None)

    return fn, (torch.ones(4),)


def case_generator_given_to_function_that_breaks():
    def first(rows):
        for row in rows:  # break: UnsupportedIteratorBreak
            return row

    def scale(x, rows):
        row = first(rows)
        return x * row.max().item()  # break: DataDependencyOperationBreak

    def fn(x):
        return scale(x, (row for row in x))

    return fn, (torch.ones(4, 4),)


def case_generator_given_to_function_that_does_not_break():
    def scale(x, rows):
        return x * sum(rows)

    def fn(x):
        y = scale(x, (row for row in x))
        return y * y.max().item()  # break: DataDependencyOperationBreak

    return fn, (torch.ones(4, 4),)


def case_inherited_property_of_module():
    class Base(nn.Module):
        @property
        def width(self):
            return 4

    class Block(Base):
        @property
        def width(self):
            return super().width

    def fn(x, block):
        return x + x.new_zeros((block.width,))  # break: UnsupportedOperationBreak

    return fn, (torch.ones(4), Block())


def case_namespace_of_tensor_subclass_tested():
    class Tagged(torch.Tensor):
        pass

    def fn(x):
        return x * hasattr(x, "__dict__")

    return fn, (torch.ones(4).as_subclass(Tagged),)


def case_as_subclass_goes_to_handler():
    class Tagged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))  # break: UnsupportedOperationBreak

    def fn(x):
        return x.as_subclass(torch.Tensor) * 2

    return fn, (torch.ones(4).as_subclass(Tagged),)


def case_python_op_on_subclass_with_handler():
    class Tagged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(func, types, args, kwargs)

    def fn(x):
        return F.relu(x) * len(x)

    return fn, (torch.ones(4).as_subclass(Tagged),)


def case_muon_step():
    layer = nn.Linear(4, 4, bias=False)
    layer.weight.grad = torch.ones(4, 4)
    optimizer = torch.optim.Muon(layer.parameters())

    def fn(x):
        optimizer.step()
        return layer(x)

    return fn, (torch.ones(4),)


def case_sample_of_von_mises():
    def fn(x):
        angles = torch.distributions.VonMises(x, x)
        return angles.sample()  # break: UnsupportedOperationBreak

    return fn, (torch.ones(4),)


def case_sample_of_given_von_mises():
    def fn(angles):
        return angles.sample()  # break: DataDependencyControlFlowBreak

    return fn, (torch.distributions.VonMises(torch.ones(4), torch.ones(4)),)


def case_no_grad_method_of_own_distribution():
    class Spike(torch.distributions.Normal):
        @torch.no_grad()
        def sample(self):
            return self.loc * 2

    def fn(x):
        spike = Spike(x, x)
        return spike.sample()  # break: UnsupportedOperationBreak

    return fn, (torch.ones(4),)


def case_no_grad_method_of_object_made_in_graph():
    class Spike:
        @torch.no_grad()
        def sample(self, x):
            return x * 2

    def fn(x):
        spike = Spike()
        return spike.sample(x)  # break: UnsupportedOperationBreak

    return fn, (torch.ones(4),)


def case_no_grad_method_of_given_object():
    class Spike:
        @torch.no_grad()
        def sample(self, x):
            return x * 2

    def fn(x, spike):
        return spike.sample(x)

    return fn, (torch.ones(4), Spike())


def case_inference_method_of_object_made_in_graph():
    class Spike:
        @torch.inference_mode()
        def sample(self, x):
            return x * 2

    def fn(x):
        spike = Spike()
        return spike.sample(x)  # break: UnsupportedOperationBreak

    return fn, (torch.ones(4),)


def case_assert_on_tuple_of_objects():
    class Step:
        scale = 2

    def fn(x, *steps):
        assert steps, "no steps"  # break: UnsupportedOperationBreak
        return x * steps[0].scale

    return fn, (torch.ones(4), Step())


def case_assert_on_object():
    class Step:
        scale = 2

    def fn(x, step):
        assert step  # break: UnsupportedOperationBreak
        return x * step.scale

    return fn, (torch.ones(4), Step())


def case_assert_on_object_with_computed_message():
    class Step:
        scale = 2

    def fn(x, step):
        assert step, f"no step for {x.shape}"
        return x * step.scale

    return fn, (torch.ones(4), Step())


def case_assert_on_layer():
    def fn(x, layer):
        assert layer, "no layer"  # break: UnsupportedOperationBreak
        return layer(x)

    return fn, (torch.ones(4), nn.Linear(4, 4))


def case_assert_on_list_of_tensors():
    def fn(parts):
        assert parts, "no parts"  # break: UnsupportedOperationBreak
        return torch.cat(parts)

    return fn, ([torch.ones(4), torch.ones(4)],)


def case_assert_on_dict_of_tensors():
    def fn(parts):
        assert parts, "no parts"  # break: UnsupportedOperationBreak
        return parts["a"] * 2

    return fn, ({"a": torch.ones(4)},)


def case_assert_on_list_of_numbers():
    def fn(x, scales):
        assert scales, "no scales"
        return x * scales[0]

    return fn, (torch.ones(4), [2, 3])


def case_transpose_gradient_in_place():
    def fn(weight):
        gradient = weight.grad.data
        return gradient.transpose_(0, 1) * 2  # break: UnsupportedOperationBreak

    weight = nn.Parameter(torch.ones(4, 4))
    weight.grad = torch.ones(4, 4)
    return fn, (weight,)


def case_module_built_by_uncompiled_frame():
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()  # break: UnsupportedOperationBreak
            self.by = 2

    class Block(nn.Module):
        def __init__(self):
            super().__init__()  # break: UnsupportedOperationBreak
            self.scale = Scale()

    def fn(x):
        for row in x:
            peak = row.max().item()  # break: DataDependencyOperationBreak
            x = x * Block().scale.by * peak
        return x

    return fn, (torch.ones(2, 4),)


def case_branch_in_scripted_function():
    @torch.jit.script
    def clip(x):
        if x.max() > 1:  # break: DataDependencyControlFlowBreak
            return x / 2
        return x

    def fn(x):
        return clip(x) + 1

    return fn, (torch.ones(4),)


def case_plain_scripted_function():
    @torch.jit.script
    def swish(x, scale: float = 1.0):
        return x * torch.sigmoid(x * scale)

    def fn(x):
        return swish(x, scale=2.0) + 1

    return fn, (torch.ones(4),)


def case_function_that_gives_up_its_jvp():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

        @staticmethod
        def jvp(ctx, tangent):
            return tangent * 2

    class Plain(Double):
        jvp = torch.autograd.Function.jvp

    def fn(x):
        return Plain.apply(x)

    return fn, (torch.ones(4, requires_grad=True),)


def case_function_with_class_methods():
    class Double(torch.autograd.Function):
        @classmethod
        def forward(cls, ctx, x):
            return x * 2

        @classmethod
        def backward(cls, ctx, grad):
            return grad * 2

    def fn(x):
        return Double.apply(x)  # break: UnsupportedOperationBreak

    return fn, (torch.ones(4, requires_grad=True),)


def case_gradient_of_parameter_subclass():
    class Point(nn.Parameter):
        pass

    def fn(point):
        return point.grad * 2  # break: UnsupportedOperationBreak

    point = Point(torch.ones(4))
    point.grad = torch.ones(4)
    return fn, (point,)


def case_optimizer_reads_gradient_of_parameter_subclass():
    class Point(nn.Parameter):
        pass

    class Descent(torch.optim.Optimizer):
        def step(self):
            with torch.no_grad():
                for group in self.param_groups:
                    for point in group["params"]:
                        point.sub_(point.grad)

    point = Point(torch.ones(4))
    point.grad = torch.ones(4)
    return Descent([point], {}).step, ()


def case_named_groups_of_a_match():
    pattern = re.compile(r"(?P<major>\d+)")

    def fn(x):
        parts = pattern.match("2").groupdict()  # break: UnsupportedOperationBreak
        return x * int(parts["major"])

    return fn, (torch.ones(4),)


def case_manager_whose_making_breaks():
    class Scope:
        def __init__(self, x):
            self.peak = x.max().item()  # break: DataDependencyOperationBreak

        def __enter__(self):
            return self

        def __exit__(self, *error):
            return None

    def fn(x):
        with Scope(x):  # break: UnsupportedOperationBreak
            return x * 2

    return fn, (torch.ones(4),)


def case_break_under_metaclass_call():
    class Checked(type):
        def __call__(cls, y):
            return super().__call__(y)  # break: UnsupportedOperationBreak

    class Scale(metaclass=Checked):
        def __init__(self, y):
            self.by = y.max().item()  # break: DataDependencyOperationBreak

    def fn(x):
        return x * Scale(x).by

    return fn, (torch.ones(4),)


def case_metaclass_called_by_uncompiled_frame():
    class Checked(type):
        def __call__(cls, y):
            return super().__call__(y)  # break: UnsupportedOperationBreak

    class Scale(metaclass=Checked):
        def __init__(self, y):
            self.by = y.max()

    def fn(x):
        for row in x:
            peak = row.max().item()  # break: DataDependencyOperationBreak
            x = x * Scale(x).by * peak
        return x

    return fn, (torch.ones(2, 4),)


def case_class_with_static_method_made_in_graph():
    def fn(x):
        class Double(torch.autograd.Function):  # break: UnsupportedOperationBreak
            @staticmethod
            def forward(ctx, y):
                return y * 2

        return x * 2

    return fn, (torch.ones(4),)


def case_asks_whether_jit_is_tracing():
    def fn(x):
        return x if torch._C._is_tracing() else x * 2  # break: UnsupportedOperationBreak

    return fn, (torch.ones(4),)


def case_own_script_if_tracing_wrapper():
    def double(x):
        return x * 2

    def wrapper(x):
        return x if torch._C._is_tracing() else double(x)

    wrapper.__original_fn = double
    wrapper.__script_if_tracing_wrapper = True

    def fn(x):
        return wrapper(x) + 1

    return fn, (torch.ones(4),)
