import ctypes
import json
import random
import sys
from pathlib import Path

import pytest

from sot.gpu import gpu_status, installed, paddle_export
from sot.gpu.advice import written_advice
from sot.gpu.catalogue import as_table, shipped_entries, status_of_code, status_of_name
from sot.gpu.headers import HeaderError, read_header
from sot.gpu.libraries import LIBRARIES

SAMPLES = Path(__file__).parent / "samples"
# Taken before the `toolkit` fixture hides them.
REAL_ROOTS = installed.default_roots()
wheel_roots = installed.wheel_roots

DRIVER_TYPES = r"""
/* enum cudaError { cudaSuccess = 9 }; */
enum cudaOther { cudaOtherOne = 1 << 0 /**< Unlike ::cudaSuccess. */ };
enum __device_builtin__ cudaError
{
    /** All is well, {really}. */
    cudaSuccess = 0,
    /**
     * Raised by ::cudaMalloc() when
     * \p size is too much.
     */
    cudaErrorMemoryAllocation = 2,
#if NEW
    cudaErrorBrandNew = 4242
#endif
    /**
     * \deprecated
     * Long gone.
     */
    , cudaErrorApiFailureBase = 10000
};
"""
CUDNN_GRAPH = """
typedef enum {
    CUDNN_STATUS_SUCCESS = 0, /**< Fine. @since cuDNN 9.0.0 */
    /* A heading, which describes no entry */
    CUDNN_STATUS_BAD_PARAM = 2000, ///< Wrong, somehow.
    CUDNN_STATUS_INVALID_VALUE CUDNN_DEPRECATED_ENUM = 2001 /* a, b */, /**< Old. */
    CUDNN_STATUS_OLD_NAME CUDNN_DEPRECATED_ENUM =
        CUDNN_STATUS_BAD_PARAM,
} cudnnStatus_t;
"""


def read(library, folder, text):
    path = folder / LIBRARIES[library].headers[0]
    path.write_bytes(text.encode())
    return [(e.name, e.code, e.description) for e in read_header(library, path)]


def test_every_status_has_advice_and_all_advice_has_a_status():
    for entry in shipped_entries():
        status = status_of_name(entry.library, entry.name)
        assert status.known and status.cause and status.next_step
        assert status.description is None
    assert set(written_advice()) <= {entry.name for entry in shipped_entries()} | set(LIBRARIES)


def test_a_status_borrows_the_advice_of_its_relative():
    assert status_of_code("cuda_driver", 700).advice == status_of_code("cuda_runtime", 700).advice
    assert status_of_code("cudnn", 3002).advice == status_of_code("cudnn", 3000).advice
    assert status_of_code("cudnn", 3000).advice != status_of_code("cudnn", 2000).advice


def test_only_errors_that_can_be_late_say_so():
    late, prompt = status_of_code("cuda_runtime", 710), status_of_code("cuda_runtime", 101)
    assert "surface late" in str(late) and "CUDA_LAUNCH_BLOCKING=1" in late.advice
    assert "surface late" not in str(prompt) and "CUDA_LAUNCH_BLOCKING" not in prompt.advice


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_comments_before_entries(tmp_path, newline):
    assert read("cuda_runtime", tmp_path, "\ufeff" + DRIVER_TYPES.replace("\n", newline)) == [
        ("cudaSuccess", 0, "All is well, {really}."),
        ("cudaErrorMemoryAllocation", 2, "Raised by cudaMalloc() when size is too much."),
        ("cudaErrorBrandNew", 4242, ""),
        ("cudaErrorApiFailureBase", 10000, "Deprecated: Long gone."),
    ]


def test_comments_after_entries_macros_and_aliases(tmp_path):
    assert read("cudnn", tmp_path, CUDNN_GRAPH) == [
        ("CUDNN_STATUS_SUCCESS", 0, "Fine."),
        ("CUDNN_STATUS_BAD_PARAM", 2000, "Wrong, somehow."),
        ("CUDNN_STATUS_INVALID_VALUE", 2001, "Old."),
        ("CUDNN_STATUS_OLD_NAME", 2000, ""),
    ]


def test_a_count_is_no_status(tmp_path):
    text = "typedef enum { ncclSuccess = 0,\n ncclOops, ncclNumResults = 2 } ncclResult_t;"
    assert read("nccl", tmp_path, text) == [("ncclSuccess", 0, ""), ("ncclOops", 1, "")]


@pytest.mark.parametrize("library", LIBRARIES)
def test_any_layout_of_an_enum_reads_the_same(tmp_path, library):
    rng = random.Random(library)
    codes = {entry.name: entry.code for entry in shipped_entries() if entry.library == library}
    gaps = [" ", "\n", "\t", " /* a, } b = 3 */ ", " // x, y = {\n"]
    tokens = ["typedef enum {"]
    for name, code in codes.items():
        tokens += [name, "=", rng.choice(["{}", "{:#x}", "({})", "0x{:X}u"]).format(code), ","]
    text = "".join(token + rng.choice(gaps) for token in tokens) + "} status_t;"
    assert [(name, code) for name, code, _ in read(library, tmp_path, text)] == [*codes.items()]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no enum declares CUFFT_SUCCESS"),
        ("enum { CUFFT_SUCCESS = 0, CUFFT_A = 1", "cut short"),
        ("enum { CUFFT_SUCCESS = 0, CUFFT_A = BASE + 1 };", "CUFFT_A is 'BASE\\+1'"),
        ("enum { CUFFT_SUCCESS = 0, CUFFT_A = 0xFFFFFFFF };", "does not fit"),
        ("enum { CUFFT_SUCCESS = 0, 7 };", "found '7'"),
    ],
)
def test_a_bad_header_is_named_with_its_fault(tmp_path, text, complaint):
    with pytest.raises(HeaderError, match=f"cufft.h: .*{complaint}"):
        read("cufft", tmp_path, text)


def test_installed_headers_add_descriptions_and_newer_statuses(toolkit):
    (toolkit / "driver_types.h").write_text(DRIVER_TYPES)
    assert gpu_status("CUDA error: out of memory").description.startswith("Raised by cudaMalloc")
    assert gpu_status("CUDA error(4242)").name == "cudaErrorBrandNew"
    assert gpu_status("CUDA error: new words\nSearch for `cudaErrorBrandNew' in").code == 4242


@pytest.mark.parametrize("wheel", ["cu13", "cuda_runtime"])
def test_headers_are_found_in_wheels(tmp_path, monkeypatch, wheel):
    include = tmp_path / "site" / "nvidia" / wheel / "include"
    include.mkdir(parents=True)
    (include / "driver_types.h").write_text(DRIVER_TYPES)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site"), *sys.path])
    monkeypatch.setattr(installed, "wheel_roots", wheel_roots)
    assert status_of_code("cuda_runtime", 0).description == "All is well, {really}."


def test_a_broken_installed_header_costs_only_the_description(toolkit):
    (toolkit / "driver_types.h").write_text(DRIVER_TYPES[:300])
    status = gpu_status("CUDA error: out of memory")
    assert (status.code, status.description) == (2, None)


def test_rebuilding_with_no_headers_gives_the_shipped_table(sot_command):
    result = sot_command("gpu-catalogue")
    assert result.stdout == (Path(installed.__file__).parent / "data" / "codes.tsv").read_text()
    assert "no NVIDIA headers" in result.stderr


def test_rebuilding_adds_new_names_keeps_old_ones_and_copies_no_prose(sot_command, tmp_path):
    (tmp_path / "cudnn_graph_v9.h").write_text(CUDNN_GRAPH)
    (tmp_path / "cudnn_version_v9.h").write_text("#define CUDNN_MAJOR 9\n#define CUDNN_MINOR 100")
    (tmp_path / "driver_types.h").write_text(DRIVER_TYPES)
    (tmp_path / "cuda_runtime_api.h").write_text("#define CUDART_VERSION  14020")
    assert sot_command("gpu-catalogue", tmp_path, "-o", tmp_path / "out.tsv").exit_code == 0
    table = (tmp_path / "out.tsv").read_text()
    assert "cuda_runtime\t14.2\tcudaErrorBrandNew\t4242\n" in table
    assert "cudnn\t9.100\tCUDNN_STATUS_OLD_NAME\t2000\n" in table
    assert table.count("\tCUDNN_STATUS_BAD_PARAM\t") == 2
    assert all(f"\t{entry.name}\t{entry.code}\n" in table for entry in shipped_entries())
    assert "somehow" not in table


def test_a_failed_rebuild_says_why_and_leaves_the_output_alone(sot_command, toolkit, tmp_path):
    output = tmp_path / "out.tsv"
    output.write_text("precious")
    assert "found no status header" in sot_command("gpu-catalogue", toolkit, "-o", output).stderr
    (toolkit / "nccl.h").write_text("int x;")
    result = sot_command("gpu-catalogue", toolkit, "-o", output)
    assert result.exit_code == 1 and "no enum declares ncclSuccess" in result.stderr
    assert output.read_text() == "precious"


def test_paddles_file_is_encoded_as_paddles_schema_encodes_it():
    groups = json.loads((SAMPLES / "externalErrorMsg.expected.json").read_text())
    library = {"CUDA": "cuda_runtime", "CUDNN": "cudnn", "NCCL": "nccl"}
    table = {library[g["type"]]: {m["code"]: m["message"] for m in g["messages"]} for g in groups}
    assert paddle_export.encode(table) == (SAMPLES / "externalErrorMsg.pb").read_bytes()


@pytest.mark.parametrize("flag", ["--descriptions", "--no-descriptions"])
def test_the_export_has_one_hint_for_each_number(sot_command, toolkit, tmp_path, flag):
    (toolkit / "cudnn_graph.h").write_text(CUDNN_GRAPH)
    assert sot_command("gpu-catalogue", "--paddle", tmp_path / "e.pb", flag).exit_code == 0
    decoded = paddle_export._message_class().FromString((tmp_path / "e.pb").read_bytes())
    rows = [((group.type, m.code), m.message) for group in decoded.errors for m in group.messages]
    hints = dict(rows)
    assert len(hints) == len(rows)
    assert set(hints) == {(LIBRARIES[e.library].paddle_type, e.code) for e in shipped_entries()}
    assert hints[4, 20].startswith("'CUSOLVER_STATUS_IRS_INTERNAL_ERROR'. ")
    assert hints[2, 4003].startswith("'CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED'. ")
    assert hints[2, 2000].endswith(status_of_code("cudnn", 2000).advice)
    assert ("Wrong, somehow." in hints[2, 2000]) == (flag == "--descriptions")


def test_the_export_names_the_missing_extra(sot_command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.protobuf", None)
    result = sot_command("gpu-catalogue", "--paddle", tmp_path / "e.pb")
    assert result.exit_code == 1 and "sot-trace[protobuf]" in result.stderr
    assert not (tmp_path / "e.pb").exists()


def test_the_table_agrees_with_real_headers():
    declared = [e for entries in installed.read_headers(REAL_ROOTS).values() for e in entries]
    if not declared:
        pytest.skip("needs NVIDIA's headers: pip install nvidia-cuda-runtime")
    shipped = {(e.library, e.major, e.name): e.code for e in shipped_entries()}
    wrong = [e for e in declared if shipped.get((e.library, e.major, e.name), e.code) != e.code]
    assert not wrong, as_table(wrong)


def test_the_real_runtimes_error_strings_are_recognised():
    paths = [path for root in REAL_ROOTS for path in Path(root).glob("*/lib/libcudart.so.*")]
    if not paths:
        pytest.skip("needs libcudart, but no GPU: pip install nvidia-cuda-runtime")
    error_string = ctypes.CDLL(str(paths[0])).cudaGetErrorString
    error_string.restype = ctypes.c_char_p
    for entry in shipped_entries():
        text = error_string(entry.code)
        if entry.library == "cuda_runtime" and 0 < entry.code < 1000 and text != error_string(-1):
            assert error_string(gpu_status(f"CUDA error: {text.decode()}").code) == text
