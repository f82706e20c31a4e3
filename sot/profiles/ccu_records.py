"""The 256-byte records of Ascend's collective communication unit, as NumPy arrays."""

from __future__ import annotations

import re
import struct
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import frozen

from sot.profiles.errors import CutFileError, MalformedFileError
from sot.profiles.scan import Scan, slice_number
from sot.profiles.sources import opened
from sot.reporting.text import counted

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

RECORD_BYTES = 256
_SIGNATURE = struct.pack("<HH", 0x5A5A, 5500)  # the magic number and the HCCL level
_READ_BYTES = 16 << 20


@frozen
class RecordLayout:
    """One type of CCU record: where its fields lie, and the table that shows them."""

    table: str
    title: str
    payload_bytes: int
    fields: dict[str, tuple[int, str]]
    """Offset and NumPy type, in the order of the table's columns."""


_NAMES = {
    "item_id": (32, "<u8"),
    "group_name": (40, "<u8"),
    "rank_id": (48, "<u4"),
    "rank_size": (52, "<u4"),
}
_SHARED_START = {
    "version": (24, "u1"),
    **_NAMES,
    "work_flow_mode": (56, "u1"),
    "stream_id": (58, "<u2"),
    "task_id": (60, "<u4"),
    "die_id": (64, "u1"),
    "instr_id": (66, "<u2"),
    "mission_id": (68, "u1"),
}
_SLOTS = {"channel_id": (80, "(16,)<u2"), "remote_rank_id": (112, "(16,)<u4")}
KINDS = {
    "task": RecordLayout(
        "CCUTaskInfo",
        "CCU tasks",
        48,
        {
            "version": (24, "u1"),
            "work_flow_mode": (25, "u1"),
            **_NAMES,
            "stream_id": (56, "<u2"),
            "task_id": (60, "<u4"),
            "die_id": (64, "u1"),
            "mission_id": (65, "u1"),
            "instr_id": (66, "<u2"),
        },
    ),
    "wait_signal": RecordLayout(
        "CCUWaitSignalInfo",
        "CCU wait signals",
        152,
        {**_SHARED_START, "cke_id": (72, "<u4"), "mask": (76, "<u4"), **_SLOTS},
    ),
    "group": RecordLayout(
        "CCUGroupInfo",
        "CCU groups",
        152,
        {
            **_SHARED_START,
            "reduce_op_type": (69, "u1"),
            "input_data_type": (70, "u1"),
            "output_data_type": (71, "u1"),
            "data_size": (72, "<u8"),
            **_SLOTS,
        },
    ),
}


def read_records(scan: Scan, slices: Sequence[Path], kind: RecordLayout) -> NDArray[np.void]:
    """The whole records in one stream of slices. Each stretch of other bytes is reported."""
    import numpy as np

    stream = _JoinedSlices(scan, slices)
    data = stream.data
    whole = len(data) - len(data) % RECORD_BYTES
    head = 0 if data[:4].tobytes() == _SIGNATURE else len(data) - whole
    words = data[head : head + whole].view("<u4").reshape(-1, RECORD_BYTES // 4)
    signature = int.from_bytes(_SIGNATURE, "little")
    if (words[:, 0] == signature).all() and (words[:, 3] == kind.payload_bytes).all():
        runs = [(head, head + whole)] if whole else []
    else:
        runs = _sound_runs(stream, kind)
    stream.report_gaps(runs)

    if len(runs) != 1:
        data = np.concatenate([data[:0], *(data[start:end] for start, end in runs)])
    else:
        data = data[slice(*runs[0])]
    offsets, formats = zip(*kind.fields.values(), strict=True)
    layout: Any = {"names": list(kind.fields), "offsets": offsets, "formats": formats}
    records: NDArray[np.void] = data.view(np.dtype(layout | {"itemsize": RECORD_BYTES}))
    return records


def _sound_runs(stream: _JoinedSlices, kind: RecordLayout) -> list[tuple[int, int]]:
    """Find the records of a damaged stream by their headers, as (start, end) of each run."""
    length = struct.pack("<I", kind.payload_bytes)
    header = re.compile(re.escape(_SIGNATURE) + b".{8}" + re.escape(length), re.DOTALL)
    content = stream.data.data
    slice_ends = {*stream.starts, len(content)}
    runs: list[tuple[int, int]] = []
    found = header.search(content)
    while found and (end := found.start() + RECORD_BYTES) <= len(content):
        start = found.start()
        found = header.match(content, end) or header.search(content, start + 1)
        # If the next header is out of step, bytes were lost or added, perhaps in this record.
        following = found.start() if found else end
        if following < end or ((following - end) % RECORD_BYTES and end not in slice_ends):
            continue
        if runs and runs[-1][1] == start:
            start = runs.pop()[0]
        runs.append((start, end))
    return runs


class _JoinedSlices:
    """The bytes of slices, joined."""

    def __init__(self, scan: Scan, slices: Sequence[Path]) -> None:
        import numpy as np

        self._scan = scan
        sizes = {}
        for file in slices:
            with scan.skipping_errors(), opened(file):
                sizes[file] = file.stat().st_size
        data = np.empty(sum(sizes.values()), np.uint8)
        self._files, self.starts = list(sizes), []
        filled = 0
        for file, size in sizes.items():
            self.starts.append(filled)
            end = filled + size
            with scan.skipping_errors(), opened(file) as source:
                while count := source.readinto(data[filled:end][:_READ_BYTES].data):
                    filled += count
                    scan.options.progress(file.name, filled, len(data))
        self.data = data[:filled]
        scan.warn_of_missing(slices)

    def report_gaps(self, runs: list[tuple[int, int]]) -> None:
        size = len(self.data)
        for (_, start), (end, _) in pairwise([(0, 0), *runs, (size, size)]):
            if start == end:
                continue
            index = bisect_right(self.starts, start) - 1
            file, place = self._files[index], f"byte {start - self.starts[index]}"
            skipped = f"skipped {counted(end - start, 'byte')}"
            if end - start >= RECORD_BYTES or (start > 0 and end < size):
                cause = f"{skipped} in which no whole record has a valid header"
                self._scan.errors.append(MalformedFileError(file, place, cause))
            elif end < size and file.name.startswith("aging") and slice_number(file) > 0:
                self._scan.warn(file, f"{skipped} of a record whose start has aged out")
            else:
                cause = f"{skipped} of a record whose {'start' if end < size else 'end'} is missing"
                self._scan.errors.append(CutFileError(file, place, cause))
