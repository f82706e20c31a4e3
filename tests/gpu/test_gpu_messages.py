import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from sot.gpu import GpuStatus, gpu_status
from sot.gpu.catalogue import read_table, shipped_entries

ROWS = [
    json.loads(line)
    for name in ("messages.jsonl", "h100-messages.jsonl")
    for line in (Path(__file__).parent / "samples" / name).read_text().splitlines()
]
FAILURES = [entry for entry in shipped_entries() if entry.code]


def summary(status):
    return status and (status.library, status.name, status.code)


@pytest.mark.parametrize("wrap", [str, RuntimeError])
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["message"][:60])
def test_sample_messages(row, wrap):
    status = gpu_status(wrap(row["message"]))
    if row["library"] is None:
        assert status is None
        return
    assert isinstance(status, GpuStatus)
    assert (status.library, status.name) == (row["library"], row["name"])
    if isinstance(row["code"], list):
        assert [code for _, code in status.codes] == row["code"]
        assert status.code in row["code"]
    else:
        assert status.code == row["code"]


@pytest.mark.parametrize(
    ("message", "library", "code"),
    [
        ("CUDA driver error: out of memory", "cuda_driver", 2),
        ("CUDA driver error: 719", "cuda_driver", 719),
        ("Triton Error [CUDA]: device kernel image is invalid", "cuda_driver", 200),
        ("CUDA error: device kernel image is invalid\nSearch for `cudaErrorInvalidSource' in",
         "cuda_runtime", 300),
        ("CUDA error: operation not permitted", "cuda_runtime", 800),
        ("CUDA error: operation not permitted on an event last recorded", "cuda_runtime", 907),
        ("CUDA error: operation not supported on global/shared address space", "cuda_runtime", 717),
        ("CUDA error: unspecified launch failure in prior launch", "cuda_runtime", 53),
        ("CUDA error: resource not mapped as array", "cuda_runtime", 212),
        ("CUDA error: an illegal\n    memory access was encountered", "cuda_runtime", 700),
        ("cuda runtime error (59) : device-side assert triggered at a.cu:1", "cuda_runtime", 710),
        ("Unexpected error from cudaGetDeviceCount(). Did you? Error 804: x", "cuda_runtime", 804),
        ("NCCL WARN Cuda failure 2 'out of memory'", "cuda_runtime", 2),
        ("NCCL error: remote process exited or there was a network error, NCCL", "nccl", 6),
        ("NCCL Error 3: internal error", "nccl", 3),
        ("cusolver error: 7, when calling `cusolverDnCreate(handle)`", "cusolver", 7),
        ("operation cuInit(0) failed: Unknown CUDA error 303; cuGetErrorName failed.",
         "cuda_driver", 303),
        ("operation cuInit(0) failed: Unknown CUDA error 303", "cuda_driver", 303),
        ("CUDA error: 700", "cuda_runtime", 700),
        ("Cuda error: 700[cudaStreamSynchronize(stream);]", "cuda_runtime", 700),
        ("CUDA error: 2 (out of memory)", "cuda_runtime", 2),
        ("Warp CUDA error 700: an illegal memory access was encountered", "cuda_runtime", 700),
        ("CUDA error 77: an illegal memory access was encountered", "cuda_runtime", 700),
        ("CUDA error: 700 (CUDA_ERROR_ILLEGAL_ADDRESS)", "cuda_driver", 700),
        ("NcclError: NCCL_ERROR_UNHANDLED_CUDA_ERROR: unhandled cuda error", "nccl", 1),
        ("a.cc:9: NCCL operation ncclSend(a, b) failed: invalid argument", "nccl", 4),
        ("a.cc:9: operation gpuMemcpyAsync(a, b) failed: invalid argument", "cuda_runtime", 1),
        ("a.cc:9: operation gpublasCreate(&h) failed: cuBlas allocation failure", "cublas", 3),
        ("a.cc:9: operation f(x) failed: cuSolver matrix type not supported error", "cusolver", 8),
        ("(External) CU error(201). ", "cuda_driver", 201),
        ("(External) CUSparse error(3). ", "cusparse", 3),
        ("(External) NCCL error(2), unhandled system error. ", "nccl", 2),
        ("CUSOLVER error(14). \n  [Hint: 'CUSOLVER_STATUS_IRS_INTERNAL_ERROR'.]", "cusolver", 14),
        ("CUDA error: CUSPARSE_STATUS_ALLOC_FAILED when calling `f()`", "cusparse", 2),
        ("status == CUDNN_STATUS_SUCCESS failed: CUDNN_STATUS_BAD_PARAM", "cudnn", 2000),
        ("\x1b[1;31mCUDA error: \x1b[0mout of memory", "cuda_runtime", 2),
        ('{"error": "failed\\nncclSystemError: a call failed"}', "nccl", 2),
    ],
)  # fmt: skip
def test_other_shapes(message, library, code):
    status = gpu_status(message)
    assert (status.library, status.code, status.known) == (library, code, True)


@pytest.mark.parametrize(
    "message",
    [
        "",
        "an illegal memory access was encountered",
        "moving to cuda: invalid argument",
        "the operation resize() failed: out of memory",
        "cuBLAS not supported on this platform",
        "CUDA error: out of memoryless states",
        "CUDA error: out of memory when calling `cusparseSpMM(handle)`",
        "HIP error: invalid device function",
        "MCU error(3)",
        "CUDA error: 2 devices were asked for",
        "CUDA error: 1.5 GiB short",
        "last CUDA error: 0",
        "cudaError_t result = cudaSuccess;",
        "cudaErrorAssertion my_cudaErrorAssert CUBLAS_STATUS_ALLOC_FAILED_TWICE",
        "RuntimeError: ncclCommInitRank took long; plan uses CUFFT_FORWARD",
        "CUDA error(" + "9" * 5000 + ")",
    ],
    ids=lambda message: message[:60],
)
def test_text_with_no_status(message):
    assert gpu_status(message) is None


def test_every_name_is_found_whole_among_noise():
    rng = random.Random(0)
    noise = ["\n", " ", ": ", "cuda ", "é ", "(", "'", "error ", "700 ", "\0"]
    for entry in FAILURES:
        before, after = ("".join(rng.choices(noise, k=5)) for _ in range(2))
        status = gpu_status(f"{before} {entry.name} {after}")
        assert (status.library, status.name) == (entry.library, entry.name)
        assert entry.code in (status.code, *dict(status.codes).values())


def test_every_error_string_is_told_from_those_that_it_begins():
    marker = {
        "cuda_runtime": "CUDA error:",
        "nccl": "NCCL error:",
        "cublas": "cuBlas",
        "cusolver": "cuSolver",
    }
    for row in read_table("openings.tsv"):
        status = gpu_status(f"{marker[row['library']]} {row['opening']}.")
        assert (status.library, status.code) == (row["library"], int(row["code"]))
        assert status.known


def test_shuffled_pieces_of_messages_never_raise():
    rng = random.Random(1)
    pieces = [word for row in ROWS for word in row["message"].split(" ")]
    pieces += ["CUDA error:", "İ", "\u212a", "\ud800", "٣", "\x1b["] * 10
    found = [gpu_status(" ".join(rng.choices(pieces, k=12))) for _ in range(3000)]
    assert {type(status) for status in found} == {GpuStatus, type(None)}


@pytest.mark.parametrize(
    "opener", ["NCCL operation ", "NCCL error in: ", "a.cc:1: operation f ", "cudaErrorA", "\x1b["]
)
def test_a_status_is_found_after_a_huge_line_of_false_starts(opener):
    assert gpu_status(opener * 50_000 + " CUDA error: misaligned address").code == 716


def test_an_unknown_number_is_kept_and_called_unknown():
    status = gpu_status("CUDNN error(3099), CUDNN_UNKNOWN_STATUS.")
    assert summary(status) == ("cudnn", None, 3099)
    assert not status.known
    assert "3099 is an unknown" in status.advice
    assert "CUDNN_STATUS_NOT_SUPPORTED" in status.advice


def test_an_unknown_name_is_kept_where_it_is_announced_as_an_error():
    status = gpu_status("cuDNN error: CUDNN_STATUS_BAD_PARAM_NEW")
    assert summary(status) == ("cudnn", "CUDNN_STATUS_BAD_PARAM_NEW", None)
    assert "unknown" in status.advice


def test_a_name_that_cudnn_9_never_prints_gets_its_number_in_8():
    status = gpu_status("cuDNN error: CUDNN_STATUS_MAPPING_ERROR")
    assert (status.code, dict(status.codes)) == (7, {"8": 7, "9": 4006})
    assert gpu_status("CUDNN error(4006)").name.endswith("TEXTURE_CREATION_FAILED")


@pytest.mark.parametrize(
    ("kind", "message", "attribute", "expected"),
    [
        ("CuDNNError", "cuDNN Error: CUDNN_STATUS_BAD_PARAM", "status",
         ("cudnn", "CUDNN_STATUS_BAD_PARAM", 3)),
        ("CuFFTError", "", "result", ("cufft", "CUFFT_INVALID_TYPE", 3)),
        ("AcceleratorError", "CUDA error: unrecognized error code", "error_code",
         ("cuda_runtime", "cudaErrorInitializationError", 3)),
        ("AcceleratorError", "HIP error: initialization error", "error_code", None),
        ("HTTPError", "not found", "status", None),
    ],
)  # fmt: skip
def test_the_number_that_an_exception_carries(kind, message, attribute, expected):
    error = type(kind, (RuntimeError,), {})(message)
    setattr(error, attribute, 3)
    assert summary(gpu_status(error)) == expected


def test_causes_and_groups_are_searched_but_not_what_was_merely_being_handled():
    inner, outer = RuntimeError("CUDA error: out of memory"), ValueError("step failed")
    outer.__context__ = inner
    assert gpu_status(outer) is None
    outer.__cause__ = inner
    assert gpu_status(ExceptionGroup("workers", [KeyError(1), outer])).code == 2


def test_a_cycle_of_causes_ends():
    first, second = ValueError(), ValueError()
    first.__cause__, second.__cause__ = second, first
    assert gpu_status(first) is None


def test_no_code_of_the_exception_or_its_arguments_runs():
    def refuse(*_):
        raise SystemExit("user code ran")

    methods = dict.fromkeys(("__str__", "__repr__", "__getattribute__", "__hash__"), refuse)
    argument = type("Argument", (), methods)()
    assert gpu_status(type("Odd", (Exception,), methods)(argument, b"cuda", 7)) is None


def test_anything_else_is_refused_by_type():
    with pytest.raises(TypeError, match="an exception or a str, not int"):
        gpu_status(700)


def test_ordinary_exceptions_load_no_catalogue():
    program = (
        "import sys; from sot.gpu import gpu_status\n"
        "assert gpu_status(TypeError('unsupported operation occurred')) is None\n"
        "print(*sorted(name for name in sys.modules if name.startswith('sot.gpu.')))"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert loaded.stdout.split() == ["sot.gpu.errors", "sot.gpu.status"], loaded.stderr
