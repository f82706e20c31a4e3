"""The libraries that have status codes, and all that differs between them."""

import attrs


@attrs.frozen(kw_only=True)
class Library:
    """How one library spells its statuses, and where it declares them."""

    title: str
    #: Other spellings in lower case: Paddle's label, and what people type.
    aliases: tuple[str, ...] = ()
    #: What the name of each failure starts with.
    prefix: str
    #: The name of status 0, which tells the status enum from a header's other enums.
    success: str
    headers: tuple[str, ...]
    #: Where the version is, if not in the header that has the enum.
    version_headers: tuple[str, ...] = ()
    #: Its number in Paddle's `externalErrorMsg.pb`.
    paddle_type: int
    #: The pattern of what precedes `_MAJOR` and `_MINOR`, or `_VERSION`, in its macros.
    version_macro: str


LIBRARIES = {
    "cuda_runtime": Library(
        title="CUDA runtime",
        aliases=("cuda", "cudart", "runtime"),
        prefix="cudaError",
        success="cudaSuccess",
        headers=("driver_types.h",),
        version_headers=("cuda_runtime_api.h", "cuda.h"),
        version_macro="CUDA(?:RT)?",
        paddle_type=0,
    ),
    "cuda_driver": Library(
        title="CUDA driver",
        aliases=("cu", "driver"),
        prefix="CUDA_ERROR_",
        success="CUDA_SUCCESS",
        headers=("cuda.h",),
        version_macro="CUDA",
        paddle_type=7,
    ),
    "curand": Library(
        title="cuRAND",
        prefix="CURAND_STATUS_",
        success="CURAND_STATUS_SUCCESS",
        headers=("curand.h",),
        version_macro="CURAND_VER",
        paddle_type=1,
    ),
    "cudnn": Library(
        title="cuDNN",
        prefix="CUDNN_STATUS_",
        success="CUDNN_STATUS_SUCCESS",
        headers=("cudnn_graph.h", "cudnn_graph_v9.h", "cudnn_ops_infer.h", "cudnn_ops_infer_v8.h"),
        version_headers=("cudnn_version.h",),
        version_macro="CUDNN",
        paddle_type=2,
    ),
    "cublas": Library(
        title="cuBLAS",
        prefix="CUBLAS_STATUS_",
        success="CUBLAS_STATUS_SUCCESS",
        headers=("cublas_api.h",),
        version_macro="CUBLAS_VER",
        paddle_type=3,
    ),
    "cusolver": Library(
        title="cuSOLVER",
        prefix="CUSOLVER_STATUS_",
        success="CUSOLVER_STATUS_SUCCESS",
        headers=("cusolver_common.h",),
        version_macro="CUSOLVER_VER",
        paddle_type=4,
    ),
    "nccl": Library(
        title="NCCL",
        prefix="nccl",
        success="ncclSuccess",
        headers=("nccl.h",),
        version_macro="NCCL",
        paddle_type=5,
    ),
    "cufft": Library(
        title="cuFFT",
        prefix="CUFFT_",
        success="CUFFT_SUCCESS",
        headers=("cufft.h",),
        version_macro="CUFFT_VER",
        paddle_type=6,
    ),
    "cusparse": Library(
        title="cuSPARSE",
        prefix="CUSPARSE_STATUS_",
        success="CUSPARSE_STATUS_SUCCESS",
        headers=("cusparse.h",),
        version_macro="CUSPARSE_VER",
        paddle_type=8,
    ),
}

#: Each spelling of a library, in lower case, to its key in `LIBRARIES`.
SPELLINGS = {
    spelling: key for key, library in LIBRARIES.items() for spelling in (key, *library.aliases)
}


@attrs.frozen
class StatusEntry:
    """One status, as one release of a library names and numbers it."""

    library: str
    #: "major.minor", or empty if the headers did not say.
    version: str
    name: str
    code: int
    #: NVIDIA's words, which only an entry read from a header has.
    description: str = ""

    @property
    def major(self) -> str:
        return self.version.partition(".")[0]
