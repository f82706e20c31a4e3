import json

import pytest

LOG = """\
epoch 1, café
 10%|#   |\r 20%|##  |\r[rank0]: torch.AcceleratorError: CUDA error: device-side assert triggered
[rank0]: Search for `cudaErrorAssert' in the manual.
[rank1]: RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(h)`
OSError: (External) CUSOLVER error(14).
  [Hint: 'CUSOLVER_STATUS_IRS_INTERNAL_ERROR'. Not the name of 14.]
NCCL INFO ncclCommInitRank cudaDev 0
ncclSystemError: a call failed
[rank2]: RuntimeError: CUDA error: device-side assert triggered
(External) CUDA error(4242), unrecognized error code."""
IN_LOG = [
    ("cudaErrorAssert", 710, 2, 2),
    ("CUBLAS_STATUS_NOT_INITIALIZED", 1, 4, 1),
    ("CUSOLVER_STATUS_IRS_PARAMS_INVALID_PREC", 14, 5, 1),
    ("ncclSystemError", 2, 8, 1),
    (None, 4242, 10, 1),
]


def sightings(result):
    return [(s["name"], s["code"], s["line"], s["count"]) for s in json.loads(result.stdout)]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_log_lists_each_status_once_in_order(sot_command, encoding, newline):
    log = LOG.replace("\n", newline).encode(encoding)
    assert sightings(sot_command("gpu-error", "--json", stdin=log)) == IN_LOG


def test_a_log_can_be_a_file(sot_command, tmp_path):
    (tmp_path / "train.log").write_bytes(LOG.encode())
    assert sightings(sot_command("gpu-error", "--json", tmp_path / "train.log")) == IN_LOG
    shown = sot_command("gpu-error", tmp_path / "train.log").stdout
    assert shown.startswith("CUDA runtime status 710: cudaErrorAssert\n  --> line 2 (2 times)\n")
    assert "CUDA runtime status 4242: unknown" in shown


def test_an_error_is_not_lost_before_the_next_ones_sequel(sot_command):
    log = "CUDA error: out of memory\nncclUnhandledCudaError: a call failed"
    assert [s[1] for s in sightings(sot_command("gpu-error", "--json", stdin=log))] == [2, 1]


@pytest.mark.parametrize(
    ("words", "titles"),
    [
        (["cuBLAS", "13"], ["cuBLAS status 13: CUBLAS_STATUS_EXECUTION_FAILED"]),
        (["cufft", "0xB"], ["cuFFT status 11: CUFFT_INVALID_DEVICE"]),
        (["cufft", "12"], ["cuFFT status 12: CUFFT_PARSE_ERROR"]),
        (["cuda-driver", "2"], ["CUDA driver status 2: CUDA_ERROR_OUT_OF_MEMORY"]),
        (["nccl", "9"], ["NCCL status 9: unknown"]),
        (["--", "cuda", "-1"], ["CUDA runtime status -1: unknown"]),
        (["cudasuccess"], ["CUDA runtime status 0: cudaSuccess"]),
        (["nccl", "nccltimeout"], ["NCCL status 8: ncclTimeout"]),
        (["CUDNN_STATUS_BAD_PARAM"],
         ["cuDNN status CUDNN_STATUS_BAD_PARAM (3 in version 8, 2000 in version 9)"]),
        (["CUDA error: invalid device ordinal"],
         ["CUDA runtime status 101: cudaErrorInvalidDevice"]),
        (["710"], ["CUDA runtime status 710: cudaErrorAssert",
                   "CUDA driver status 710: CUDA_ERROR_ASSERT"]),
    ],
)  # fmt: skip
def test_queries(sot_command, words, titles):
    result = sot_command("gpu-error", *words)
    assert result.exit_code == 0
    assert [block.splitlines()[0] for block in result.stdout.split("\n\n")] == titles


def test_a_library_alone_lists_its_statuses(sot_command):
    listed = json.loads(sot_command("gpu-error", "--json", "nccl").stdout)
    assert [status["code"] for status in listed] == list(range(9))


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "the log has no GPU status"),
        (["cublast", "13"], "'cublast' is not a library: choose from cuda_runtime,"),
        (["cudaErrorAsert"], "the nearest are cudaErrorAssert"),
        (["missing.log"], "'missing.log' is not a file"),
        (["4242"], "4242 is unknown in every library"),
        (["CUDA out of memory. Tried to allocate 2 GiB"], "no GPU status"),
    ],
)
def test_no_answer_is_an_error_that_says_why(sot_command, words, complaint):
    result = sot_command("gpu-error", *words, stdin="all is well\n")
    assert (result.exit_code, result.stdout) == (1, "")
    assert complaint in result.stderr


def test_a_header_cannot_send_controls_to_the_terminal(sot_command, toolkit):
    (toolkit / "curand.h").write_text("enum { CURAND_STATUS_SUCCESS ///< a\x1b]0;b\x07\n};")
    assert "header: a]0;b\n" in sot_command("gpu-error", "curand", "0").stdout
