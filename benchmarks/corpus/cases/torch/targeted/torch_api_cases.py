"""One call each into the corners of PyTorch, the builtins and the standard library.

The rules were written with these in view, so their score is not blind.
"""

import abc
import collections
import dataclasses
import functools
import importlib
import itertools
import math
import operator
import re
import struct
import sys
import types
import typing
import importlib.metadata

import torch
from torch import nn


def case_untyped_storage_nbytes():

    def fn(x):
        y = x + 1
        return (y * 2, y.untyped_storage().nbytes())  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_is_view():

    def fn(x):
        y = x + 1
        return (y * 2, y._is_view())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_is_zerotensor():

    def fn(x):
        y = x + 1
        return (y * 2, y._is_zerotensor())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_set():

    def fn(x):
        y = x + 1
        return (y * 2, y.set_(x, 0, (2,), (1,)))  # break: UnsupportedTorchAPIBreak

    return fn, (torch.randn(4, 4),)


def case_map():

    def fn(x):
        y = x + 1
        return (y * 2, y.map2_(x, x, lambda a, b, c: a))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_retain_grad():

    def fn(x):
        y = x + 1
        return (y * 2, y.retain_grad)  # break: UnsupportedTorchAPIBreak

    return fn, (torch.randn(4, 4),)


def case_get_autocast_cpu_dtype():

    def fn(x):
        y = x + 1
        return (y * 2, torch.get_autocast_cpu_dtype())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_get_deterministic_debug_mode():

    def fn(x):
        y = x + 1
        return (y * 2, torch.get_deterministic_debug_mode())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_is_deterministic_algorithms_warn_only_enabled():

    def fn(x):
        y = x + 1
        return (y * 2, torch.is_deterministic_algorithms_warn_only_enabled())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_get_num_interop_threads():

    def fn(x):
        y = x + 1
        return (y * 2, torch.get_num_interop_threads())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_is_warn_always_enabled():

    def fn(x):
        y = x + 1
        return (y * 2, torch.is_warn_always_enabled())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_is_vulkan_available():

    def fn(x):
        y = x + 1
        return (y * 2, torch.is_vulkan_available())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_compiled_with_cxx_abi():

    def fn(x):
        y = x + 1
        return (y * 2, torch.compiled_with_cxx11_abi())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_sym_ite():

    def fn(x):
        y = x + 1
        return (y * 2, torch.sym_ite(True, 1, 2))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_sym_sum():

    def fn(x):
        y = x + 1
        return (y * 2, torch.sym_sum([1, 2]))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_is_anomaly_check_nan_enabled():

    def fn(x):
        y = x + 1
        return (y * 2, torch.is_anomaly_check_nan_enabled())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_cpu_is_available():

    def fn(x):
        y = x + 1
        return (y * 2, torch.cpu.is_available())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_cpu_device_count():

    def fn(x):
        y = x + 1
        return (y * 2, torch.cpu.device_count())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_cpu_current_device():

    def fn(x):
        y = x + 1
        return (y * 2, torch.cpu.current_device())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_backends_mkl_is_available():

    def fn(x):
        y = x + 1
        return (y * 2, torch.backends.mkl.is_available())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_backends_cpu_get_cpu_capability():

    def fn(x):
        y = x + 1
        return (y * 2, torch.backends.cpu.get_cpu_capability())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_backends_openmp_is_available():

    def fn(x):
        y = x + 1
        return (y * 2, torch.backends.openmp.is_available())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_backends_opt_einsum_is_available():

    def fn(x):
        y = x + 1
        return (y * 2, torch.backends.opt_einsum.is_available())  # break: UnsupportedTorchAPIBreak

    return fn, (torch.randn(4, 4),)


def case_testing_make_tensor_dtype():

    def fn(x):
        y = x + 1
        return (y * 2, torch.testing.make_tensor(2, dtype=torch.float32, device="cpu"))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_utils_checkpoint_detach_variable():

    def fn(x):
        y = x + 1
        return (y * 2, torch.utils.checkpoint.detach_variable((y,)))  # break: UnsupportedTorchAPIBreak

    return fn, (torch.randn(4, 4),)


def case_futures_future():

    def fn(x):
        y = x + 1
        return (y * 2, torch.futures.Future())  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_autograd_graph_increment_version():

    def fn(x):
        y = x + 1
        return (y * 2, torch.autograd.graph.increment_version(y))

    return fn, (torch.randn(4, 4),)


def case_autograd_is_multithreading_enabled():

    def fn(x):
        y = x + 1
        return (y * 2, torch.autograd.is_multithreading_enabled())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_ops_aten_equal():

    def fn(x):
        y = x + 1
        return (y * 2, torch.ops.aten.equal(y, y))  # break: DataDependencyOperationBreak

    return fn, (torch.randn(4, 4),)


def case_ops_aten_local_scalar_dense():

    def fn(x):
        y = x + 1
        return (y * 2, torch.ops.aten._local_scalar_dense(y.sum()))  # break: DataDependencyOperationBreak

    return fn, (torch.randn(4, 4),)


def case_ops_aten_item():

    def fn(x):
        y = x + 1
        return (y * 2, torch.ops.aten.item.default(y.sum()))  # break: DataDependencyOperationBreak

    return fn, (torch.randn(4, 4),)


def case_ops_aten_unique_dim():

    def fn(x):
        y = x + 1
        return (y * 2, torch.ops.aten.unique_dim.default(y, 0))  # break: DataDependencyDynamicShapeBreak

    return fn, (torch.randn(4, 4),)


def case_ops_aten_index():

    def fn(x):
        y = x + 1
        return (y * 2, torch.ops.aten.index(y, [x > 0]))  # break: DataDependencyDynamicShapeBreak

    return fn, (torch.randn(4, 4),)


def case_ops_aten_is_contiguous():

    def fn(x):
        y = x + 1
        return (y * 2, torch.ops.aten.is_contiguous(y))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_ops_aten_repeat_interleave():

    def fn(x):
        y = x + 1
        return (y * 2, torch.ops.aten.repeat_interleave.Tensor(torch.tensor([1, 2])))  # break: DataDependencyDynamicShapeBreak

    return fn, (torch.randn(4, 4),)


def case_ops_aten_where():

    def fn(x):
        y = x + 1
        return (y * 2, torch.ops.aten.where(y > 0))  # break: DataDependencyDynamicShapeBreak

    return fn, (torch.randn(4, 4),)


def case_ops_aten_masked_select():

    def fn(x):
        y = x + 1
        return (y * 2, torch.ops.aten.masked_select.default(y, y > 0))  # break: DataDependencyDynamicShapeBreak

    return fn, (torch.randn(4, 4),)


def case_floatstorage():

    def fn(x):
        y = x + 1
        return (y * 2, torch.FloatStorage(2))  # break: UnsupportedTorchAPIBreak

    return fn, (torch.randn(4, 4),)


def case_untypedstorage():

    def fn(x):
        y = x + 1
        return (y * 2, torch.UntypedStorage(2))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_profiler_itt_is_available():

    def fn(x):
        y = x + 1
        return (y * 2, torch.profiler.itt.is_available())  # break: UnsupportedTorchAPIBreak

    return fn, (torch.randn(4, 4),)


def case_max_out_empty():

    def fn(x):
        y = x + 1
        return (y * 2, torch.max(y, 0, out=(torch.empty(0), torch.empty(0, dtype=torch.long))))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_autograd_set_multithreading_enabled():

    def fn(x):
        y = x + 1
        with torch.autograd.set_multithreading_enabled(False):  # break: InlineCallBreak
            y = y * 2
        return y * 2

    return fn, (torch.randn(4, 4),)


def case_autograd_graph_disable_saved_tensors_hooks():

    def fn(x):
        y = x + 1
        with torch.autograd.graph.disable_saved_tensors_hooks("a"):
            y = y * 2
        return y * 2

    return fn, (torch.randn(4, 4),)


def case_utils_python_dispatch_disable_current_modes():

    def fn(x):
        y = x + 1
        with torch.utils._python_dispatch._disable_current_modes():  # break: UnsupportedOperationBreak
            y = y * 2
        return y * 2

    return fn, (torch.randn(4, 4),)


def case_traceback_preserve_node_meta():

    def fn(x):
        y = x + 1
        with torch.fx.traceback.preserve_node_meta():
            y = y * 2
        return y * 2

    return fn, (torch.randn(4, 4),)


def case_sparse_check_sparse_tensor_invariants():

    def fn(x):
        y = x + 1
        with torch.sparse.check_sparse_tensor_invariants(False):  # break: UnsupportedOperationBreak
            y = y * 2
        return y * 2

    return fn, (torch.randn(4, 4),)


def case_autograd_profiler_emit_itt():

    def fn(x):
        y = x + 1
        with torch.autograd.profiler.emit_itt(False):  # break: InlineCallBreak
            y = y * 2
        return y * 2

    return fn, (torch.randn(4, 4),)


def case_cpu_stream_none():

    def fn(x):
        y = x + 1
        with torch.cpu.stream(None):  # break: UnsupportedOperationBreak
            y = y * 2
        return y * 2

    return fn, (torch.randn(4, 4),)


def case_fromkeys():

    def fn(x):
        y = x + 1
        o = {"a": 1}
        return (y * 2, o.fromkeys("ab"))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_keys_isdisjoint():

    def fn(x):
        y = x + 1
        o = {"a": 1}
        return (y * 2, o.keys().isdisjoint("a"))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_maketrans():

    def fn(x):
        y = x + 1
        o = "a b"
        return (y * 2, o.maketrans("a", "b"))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_hex():

    def fn(x):
        y = x + 1
        o = b"ab"
        return (y * 2, o.hex())  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_split():

    def fn(x):
        y = x + 1
        o = b"ab"
        return (y * 2, o.split(b"a"))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_to_bytes_big():

    def fn(x):
        y = x + 1
        o = 3
        return (y * 2, o.to_bytes(2, "big"))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_from_bytes_big():

    def fn(x):
        y = x + 1
        o = 3
        return (y * 2, o.from_bytes(b"a", "big"))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_fromhex():

    def fn(x):
        y = x + 1
        o = 2.5
        return (y * 2, o.fromhex("0x1"))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_collections_defaultdict_list():

    def fn(x):
        y = x + 1
        o = collections.defaultdict(list)
        return (y * 2, o.copy())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_copy_collections_defaultdict():
    o = collections.defaultdict(list)

    def fn(x):
        y = x + 1
        return (y * 2, o.copy())  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_append_bytearray():
    o = bytearray(2)

    def fn(x):
        y = x + 1
        return (y * 2, o.append(1))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_hex_bytearray():
    o = bytearray(2)

    def fn(x):
        y = x + 1
        return (y * 2, o.hex())  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_compile_match():

    def fn(x):
        y = x + 1
        o = re.compile("(a)")
        return (y * 2, o.match("a"))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_match_compile():
    o = re.compile("(a)")

    def fn(x):
        y = x + 1
        return (y * 2, o.match("a"))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_compile_finditer():

    def fn(x):
        y = x + 1
        o = re.compile("(a)")
        return (y * 2, o.finditer("a"))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_finditer_compile():
    o = re.compile("(a)")

    def fn(x):
        y = x + 1
        return (y * 2, o.finditer("a"))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_hash():

    def fn(x):
        y = x + 1
        return (y * 2, hash(y))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_read():

    def fn(x):
        y = x + 1
        return (y * 2, id(y))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_property_len():

    def fn(x):
        y = x + 1
        return (y * 2, property(len))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_staticmethod_len():

    def fn(x):
        y = x + 1
        return (y * 2, staticmethod(len))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_classmethod_len():

    def fn(x):
        y = x + 1
        return (y * 2, classmethod(len))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_type_mro():

    def fn(x):
        y = x + 1
        return (y * 2, type(y).mro())  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_int_none():

    def fn(x):
        y = x + 1
        return (y * 2, int | None)  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_exception_add_note():

    def fn(x):
        y = x + 1
        return (y * 2, Exception("a").add_note("b"))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_importerror_name():

    def fn(x):
        y = x + 1
        return (y * 2, ImportError("a", name="b"))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_math_prod():

    def fn(x):
        y = x + 1
        return (y * 2, math.prod((i for i in [1])))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_math_fsum():

    def fn(x):
        y = x + 1
        return (y * 2, math.fsum((i for i in [1.0])))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_itertools_groupby_key():

    def fn(x):
        y = x + 1
        return (y * 2, [k for k, _ in itertools.groupby([y], key=lambda t: t)])  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_functools_singledispatch():

    def fn(x):
        y = x + 1
        return (y * 2, functools.singledispatch(lambda a: 1)(1))  # break: UnsupportedIteratorBreak

    return fn, (torch.randn(4, 4),)


def case_operator_indexof():

    def fn(x):
        y = x + 1
        return (y * 2, operator.indexOf([1], 1))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_operator_call_len():

    def fn(x):
        y = x + 1
        return (y * 2, operator.call(len, [1]))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_operator_inv():

    def fn(x):
        y = x + 1
        return (y * 2, operator.inv(1))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_operator_delitem():

    def fn(x):
        y = x + 1
        return (y * 2, operator.delitem([1], 0))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_typing_namedtuple_int():

    def fn(x):
        y = x + 1
        return (y * 2, typing.NamedTuple("A", [("a", int)]))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_typing_typevar():

    def fn(x):
        y = x + 1
        return (y * 2, typing.TypeVar("T"))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_sys_getdefaultencoding():

    def fn(x):
        y = x + 1
        return (y * 2, sys.getdefaultencoding())  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_sys_is_finalizing():

    def fn(x):
        y = x + 1
        return (y * 2, sys.is_finalizing())  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_sys_gettrace():

    def fn(x):
        y = x + 1
        return (y * 2, sys.gettrace())  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_sys_getswitchinterval():

    def fn(x):
        y = x + 1
        return (y * 2, sys.getswitchinterval())  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_match():

    def fn(x):
        y = x + 1
        return (y * 2, re.match("a", "a"))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_struct_calcsize():

    def fn(x):
        y = x + 1
        return (y * 2, struct.calcsize("i"))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_struct_unpack_from():

    def fn(x):
        y = x + 1
        return (y * 2, struct.unpack_from("b", b"a"))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_struct_size():

    def fn(x):
        y = x + 1
        return (y * 2, struct.Struct("i").size)  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_importlib_metadata_version():

    def fn(x):
        y = x + 1
        return (y * 2, importlib.metadata.version("torch"))

    return fn, (torch.randn(4, 4),)


def case_types_moduletype():

    def fn(x):
        y = x + 1
        return (y * 2, types.ModuleType("a"))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_abc_get_cache_token():

    def fn(x):
        y = x + 1
        return (y * 2, abc.get_cache_token())  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_dataclasses_make_dataclass():

    def fn(x):
        y = x + 1
        return (y * 2, dataclasses.make_dataclass("A", ["a"]))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_repr_dataclasses_dataclass():
    @dataclasses.dataclass(frozen=True)
    class D:
        a: int

    d = D(1)

    def fn(x):
        y = x + 1
        return (y * 2, repr(d))  # break: BuiltinFunctionBreak

    return fn, (torch.randn(4, 4),)


def case_class():
    class C:
        q = 1

    class B:
        pass

    c = C()
    c.a = 1

    def fn(x):
        y = x + 1
        c.__class__ = B  # break: UnsupportedOperationBreak
        return y * 2

    return fn, (torch.randn(4, 4),)


def case_del():
    class C:
        q = 1

    def fn(x):
        y = x + 1
        del C.q  # break: BuiltinFunctionBreak
        return y * 2

    return fn, (torch.randn(4, 4),)


def case_typing_typeddict_int():
    class T(typing.TypedDict):
        a: int

    class O(typing.TypedDict, total=False):
        a: int

    class N(typing.TypedDict):
        a: typing.NotRequired[int]

    def fn(x):
        y = x + 1
        return (y * 2, O(a=1))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_types_mappingproxytype():
    t = {"a": 1}
    v = types.MappingProxyType(t)

    def fn(x):
        y = x + 1
        t["a"] = 2
        return (y * 2, v["a"])  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_get_types_mappingproxytype():
    t = {"a": 1}
    v = types.MappingProxyType(t)

    def fn(x):
        y = x + 1
        t["a"] = 2
        return (y * 2, v.get("a"))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_len_ones():
    w = torch.ones(1)
    s = {w}

    def fn(x):
        y = x + 1
        return (y * 2, len(s))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_add_ones():
    w = torch.ones(1)
    s = {w}

    def fn(x):
        y = x + 1
        return (y * 2, s.add(1))  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_ones():
    w = torch.ones(1)
    s = {w}

    def fn(x):
        y = x + 1
        return (y * 2, w in s)  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_float():
    class Fl(float):
        pass

    def fn(x):
        y = x + 1
        return (y * 2, Fl(1.0) * y)  # break: UnsupportedOperationBreak

    return fn, (torch.randn(4, 4),)


def case_is_grad_enabled():

    def fn(x):
        y = x + 1
        return (y * 2, torch.is_grad_enabled())

    return fn, (torch.randn(4, 4),)


def case_size_numel():

    def fn(x):
        y = x + 1
        return (y * 2, torch.Size([1]).numel())

    return fn, (torch.randn(4, 4),)


def case_overrides_has_torch_function():

    def fn(x):
        y = x + 1
        return (y * 2, torch.overrides.has_torch_function((y,)))

    return fn, (torch.randn(4, 4),)


def case_overrides_is_tensor_like():

    def fn(x):
        y = x + 1
        return (y * 2, torch.overrides.is_tensor_like(y))

    return fn, (torch.randn(4, 4),)


def case_ops_aten_add():

    def fn(x):
        y = x + 1
        return (y * 2, torch.ops.aten.add.Tensor(y, y))

    return fn, (torch.randn(4, 4),)


def case_ops_aten_sym_size():

    def fn(x):
        y = x + 1
        return (y * 2, torch.ops.aten.sym_size.int(y, 0))

    return fn, (torch.randn(4, 4),)


def case_ops_aten_size():

    def fn(x):
        y = x + 1
        return (y * 2, torch.ops.aten.size(y))

    return fn, (torch.randn(4, 4),)


def case_ops_aten_one_hot():

    def fn(x):
        y = x + 1
        return (y * 2, torch.ops.aten.one_hot(torch.tensor([1, 2]), 3))

    return fn, (torch.randn(4, 4),)


def case_ops_prims_sin():

    def fn(x):
        y = x + 1
        return (y * 2, torch.ops.prims.sin(y))

    return fn, (torch.randn(4, 4),)


def case_no_grad():

    def fn(x):
        y = x + 1
        with torch.no_grad():
            y = y * 2
        return y * 2

    return fn, (torch.randn(4, 4),)


def case_inference_mode():

    def fn(x):
        y = x + 1
        with torch.inference_mode():
            y = y * 2
        return y * 2

    return fn, (torch.randn(4, 4),)


def case_autocast_cpu():

    def fn(x):
        y = x + 1
        with torch.autocast("cpu"):
            y = y * 2
        return y * 2

    return fn, (torch.randn(4, 4),)


def case_profiler_record_function():

    def fn(x):
        y = x + 1
        with torch.profiler.record_function("a"):
            y = y * 2
        return y * 2

    return fn, (torch.randn(4, 4),)


def case_sys_intern():

    def fn(x):
        y = x + 1
        return (y * 2, sys.intern("a"))

    return fn, (torch.randn(4, 4),)


def case_sys_exc_info():

    def fn(x):
        y = x + 1
        return (y * 2, sys.exc_info())

    return fn, (torch.randn(4, 4),)


def case_struct_pack():

    def fn(x):
        y = x + 1
        return (y * 2, struct.pack("i", 1))

    return fn, (torch.randn(4, 4),)


def case_symbolic_trace_linear():
    g = torch.fx.symbolic_trace(nn.Linear(4, 4))

    def fn(x):
        y = x + 1
        return (y * 2, g(y))

    return fn, (torch.randn(4, 4),)


def case_no_grad_return():
    @torch.no_grad()
    def g(x):
        return x * 2

    def fn(x):
        y = x + 1
        return (y * 2, g(y))

    return fn, (torch.randn(4, 4),)


def case_autocast_cpu_return():
    @torch.autocast("cpu")
    def g(x):
        return x * 2

    def fn(x):
        y = x + 1
        return (y * 2, g(y))

    return fn, (torch.randn(4, 4),)


def case_overrides_has_torch_function_unary_has_torch_function_variadic():

    def fn(x):
        y = x + 1
        return (
            y * 2,
            (
                torch.overrides.has_torch_function_unary(y),
                torch.overrides.has_torch_function_variadic(y, x),
            ),
        )

    return fn, (torch.randn(4, 4),)


def case_overrides_get_default_nowrap_functions():

    def fn(x):
        y = x + 1
        return (y * 2, torch.overrides.get_default_nowrap_functions())

    return fn, (torch.randn(4, 4),)


def case_return():

    def fn(x):
        y = x + 1

        def h():
            return 1

        h.k = 2
        return (y * 2, h.k)

    return fn, (torch.randn(4, 4),)
