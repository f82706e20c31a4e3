"""What the status codes of CUDA and its libraries mean. The catalogue loads on first use."""

from sot.gpu.errors import gpu_status
from sot.gpu.status import GpuStatus

__all__ = ["GpuStatus", "gpu_status"]
