"""The values of PyTorch's tensors, on any device."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from sot.libraries.values import Access, UnreadableError, ValueReader

_T = TypeVar("_T")
_COMPARED = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
_IN_NUMPY = (torch.float16, torch.float32, torch.float64, torch.complex64, torch.complex128)
_OPERATORS = (
    "torch._ops.OpOverload.__call__",
    "torch._ops.OpOverloadPacket.__call__",
    "torch._library.custom_ops.CustomOpDef.__call__",
)
_functorch = torch._C._functorch
_NO_DISPATCH = torch.Tensor.__torch_dispatch__


def _unseen(method: Callable[..., _T]) -> Callable[..., _T]:
    """Gives `method` a plain dense tensor, where no mode, subclass or transform sees its ops."""

    def read(self: object, tensor: torch.Tensor, *args: object) -> _T:
        with (
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._DisableFuncTorch(),
        ):
            return method(self, _dense(tensor), *args)

    return read


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    if type(tensor).__torch_dispatch__ is not _NO_DISPATCH:
        local = vars(tensor).get("_local_tensor")  # a DTensor's shard
        if local is None:
            raise UnreadableError(f"a {type(tensor).__name__} keeps its values to itself")
        return _dense(local)
    if tensor.is_meta:
        raise UnreadableError("a meta tensor has no values")
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        raise UnreadableError("a CUDA graph is being captured")
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.layout is torch.strided and not tensor.is_nested:
        return tensor.dequantize() if tensor.is_quantized else tensor
    if tensor.is_mkldnn:
        return tensor.to_dense()
    return tensor._values() if tensor.is_sparse else tensor.values()


class TorchValues(ValueReader):
    @_unseen
    def to_numpy(self, array: torch.Tensor) -> np.ndarray:
        if array.dtype not in _IN_NUMPY and (array.is_floating_point() or array.is_complex()):
            array = array.to(torch.complex64 if array.is_complex() else torch.float32)
        # Always a copy: a tensor whose memory NumPy has seen can never be resized again.
        values: np.ndarray = array.to("cpu", copy=True).resolve_conj().resolve_neg().numpy()
        return values

    @_unseen
    def is_below(self, array: torch.Tensor, bound: float) -> bool:
        if not array.numel():
            return True
        if array.dtype not in _COMPARED:
            array = (
                torch.view_as_real(array.resolve_conj()) if array.is_complex() else array.float()
            )
        if bound == math.inf and math.isfinite(array.sum().item()):
            return True
        # `aminmax` is ten times slower on a transposed tensor.
        return bool(-bound < array.amin().item() and array.amax().item() < bound)

    @_unseen
    def copy(self, array: torch.Tensor) -> torch.Tensor:
        return array.clone()

    def part(self, array: torch.Tensor, index: object) -> torch.Tensor:
        if type(array) is not torch.Tensor or _functorch.is_functorch_wrapped_tensor(array):
            return array
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return array.detach()[index]

    @_unseen
    def memory(self, array: torch.Tensor) -> Hashable | None:
        start: int = array.data_ptr() - array.storage_offset() * array.element_size()
        return start

    def behind(self, op: str, args: Sequence[Any], kwargs: dict[str, object]) -> Access:
        if op not in _OPERATORS:
            return op, args, ()
        operator = args[0]._opoverload if "Custom" in op else args[0]
        schemas = [*operator._schemas.values()] if "Packet" in op else [operator._schema]
        given = dict(zip((a.name for a in schemas[0].arguments), args[1:], strict=False)) | kwargs
        written = [given.get(a.name) for a in schemas[0].arguments if a.is_write]
        return f"torch.ops.{schemas[0].name.replace('::', '.')}", args[1:], written

    def gradients(self, roots: Sequence[object], leaves: Sequence[object]) -> list[object]:
        with torch._C.DisableTorchFunction():
            nodes = [root.grad_fn for root in roots if isinstance(root, torch.Tensor)]
            seen, gradients = set(nodes), []
            for node in filter(None, nodes):
                if node.name() == "torch::autograd::AccumulateGrad":
                    gradients.append(node.variable.grad)
                earlier = dict.fromkeys(n for n, _ in node.next_functions if n not in seen)
                seen.update(earlier)
                nodes += earlier
        return [gradient for gradient in gradients if gradient is not None]

    def queued_on(self, array: torch.Tensor) -> str:
        with torch._C.DisableTorchFunction():
            return "" if array.is_cpu or array.is_meta else str(array.device)


READER = TorchValues()
