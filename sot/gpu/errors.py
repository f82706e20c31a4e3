"""`gpu_status`. The tracer calls it on every exception, so most calls must end here, cheaply."""

from sot.gpu.status import GpuStatus

# In lower case. Every shape in `messages.py` holds one of these.
_CLUES = (
    "cuda",
    "cudnn",
    "cublas",
    "cusolver",
    "cusparse",
    "curand",
    "cufft",
    "nccl",
    "cu error",
    "operation gpu",
    ": operation ",
)

# CuPy's exception classes: their library, and the attribute that has the number.
_CUPY_ERRORS = {
    "CUDARuntimeError": ("cuda_runtime", "status"),
    "CUDADriverError": ("cuda_driver", "status"),
    "CUBLASError": ("cublas", "status"),
    "CURANDError": ("curand", "status"),
    "CUSOLVERError": ("cusolver", "status"),
    "CuSparseError": ("cusparse", "status"),
    "CuDNNError": ("cudnn", "status"),
    "NcclError": ("nccl", "status"),
    "CuFFTError": ("cufft", "result"),
}


def gpu_status(error_or_text: BaseException | str) -> GpuStatus | None:
    """The CUDA, cuDNN, cuBLAS, NCCL or other such status in an exception or a message, if any.

    Of several, a number wins over a name and a name over a description; then the first wins.
    An exception without one is searched through its `__cause__` and, for a group, its members.
    """
    if not isinstance(error_or_text, BaseException):
        if isinstance(error_or_text, str):
            return _in_text(error_or_text)
        raise TypeError(
            f"gpu_status takes an exception or a str, not {type(error_or_text).__name__}"
        )
    errors, seen = [error_or_text], {id(error_or_text)}
    for error in errors:
        if status := _in_exception(error):
            return status
        for inner in _wrapped_by(error):
            if id(inner) not in seen:
                seen.add(id(inner))
                errors.append(inner)
    return None


def may_hold_status(text: str) -> bool:
    """False for nearly all text without a status, and never for text with one."""
    return any(map(text.lower().__contains__, _CLUES))


def _in_text(text: str) -> GpuStatus | None:
    if not may_hold_status(text):
        return None
    from sot.gpu.messages import statuses_in

    return next(statuses_in(text), None)


# Exceptions are read through the base classes' own slots. A `__str__` or a property is the
# user's code, which may raise, have effects, or wait for the GPU in order to print a tensor.
_args = vars(BaseException)["args"].__get__
_cause = vars(BaseException)["__cause__"].__get__
_attributes = vars(BaseException)["__dict__"].__get__
_members = vars(BaseExceptionGroup)["exceptions"].__get__


def _wrapped_by(error: BaseException) -> list[BaseException]:
    members = _members(error) if issubclass(type(error), BaseExceptionGroup) else ()
    return [inner for inner in (_cause(error), *members) if inner is not None]


def _in_exception(error: BaseException) -> GpuStatus | None:
    text = "\n".join([arg for arg in _args(error) if issubclass(type(arg), str)])
    kind = type(error).__name__
    carrier = _CUPY_ERRORS.get(kind)
    # PyTorch raises the same class for ROCm and XPU, whose numbers differ.
    if kind == "AcceleratorError" and text.startswith("CUDA error"):
        carrier = ("cuda_runtime", "error_code")
    if carrier is not None:
        library, attribute = carrier
        code = _attributes(error).get(attribute)
        if issubclass(type(code), int):
            from sot.gpu.catalogue import status_of_code

            return status_of_code(library, int(code))
    return _in_text(text)
