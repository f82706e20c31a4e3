"""Idioms of third-party libraries, each cut down from a call on which the rules were wrong."""

import enum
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
