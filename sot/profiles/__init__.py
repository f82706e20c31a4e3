"""Readers of Ascend and MindSpore profiles and dumps.

Each `read_*` function takes a folder, searched recursively, or one file, with the fields of
`ScanOptions` as keywords, and returns an `Inspection`. `inspect` runs them all.
"""

from sot.profiles.ccu import read_ccu
from sot.profiles.cpu_utilization import read_cpu_utilization
from sot.profiles.errors import (
    CutFileError,
    DeviceMismatchError,
    MalformedFileError,
    MissingFileError,
    MixedBackendError,
    ProfileError,
    UnreadableFileError,
    UnsupportedFormatError,
)
from sot.profiles.framework import read_framework
from sot.profiles.host_ops import read_host_ops
from sot.profiles.inspection import Inspection
from sot.profiles.overflow import read_overflow
from sot.profiles.pipeline import read_pipeline
from sot.profiles.scan import Scan, ScanOptions, reader
from sot.profiles.step_trace import read_step_trace_points

__all__ = [
    "CutFileError",
    "DeviceMismatchError",
    "Inspection",
    "MalformedFileError",
    "MissingFileError",
    "MixedBackendError",
    "ProfileError",
    "ScanOptions",
    "UnreadableFileError",
    "UnsupportedFormatError",
    "inspect",
    "read_ccu",
    "read_cpu_utilization",
    "read_framework",
    "read_host_ops",
    "read_overflow",
    "read_pipeline",
    "read_step_trace_points",
]


@reader
def inspect(scan: Scan) -> None:
    """Read every profile and dump at a path."""
    for each in (
        read_overflow,
        read_ccu,
        read_framework,
        read_pipeline,
        read_cpu_utilization,
        read_host_ops,
        read_step_trace_points,
    ):
        each.fill(scan)
