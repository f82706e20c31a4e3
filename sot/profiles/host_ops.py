"""The times of the operators that MindSpore ran on the host's processors."""

import os
from pathlib import Path
from typing import Any

from attrs import frozen

from sot.profiles.errors import MalformedFileError
from sot.profiles.scan import Scan, reader
from sot.profiles.sources import csv_cells, excerpt, number, parse_lines
from sot.reporting.tables import Row, Table, time_table

_SHARE = "total_time_proportion"
_SHARE_TOLERANCE = 0.001


@frozen
class _Layout:
    columns: dict[str, type]
    """As MindInsight names them. The file is read by position."""
    header: str
    """As MindSpore writes it."""
    by: str
    key: str
    count: str
    total: str


_LAYOUTS = {
    "type": _Layout(
        {
            "op_type": str,
            "type_occurrences": int,
            "execution_frequency": int,
            "total_compute_time": float,
            "avg_time": float,
            _SHARE: float,
        },
        "op_type,type_occurrences,execution_frequency(per-step),total_compute_time,"
        "avg_time(ms),percent",
        by="op_type",
        key="op_type",
        count="type_occurrences",
        total="total_compute_time",
    ),
    "detail": _Layout(
        {
            **dict.fromkeys(("op_side", "op_type", "op_name", "full_op_name"), str),
            "op_occurrences": int,
            **dict.fromkeys(("op_total_time", "op_avg_time", _SHARE), float),
            "subgraph": str,
        },
        "op_side,op_type,op_name,full_op_name,op_occurrences,op_total_time(ms),op_avg_time(ms),"
        "total_proportion,subgraph,pid",
        by="op",
        key="full_op_name",
        count="op_occurrences",
        total="op_total_time",
    ),
}


@reader
def read_host_ops(scan: Scan) -> None:
    """Read MindSpore's host operator tables. Times are milliseconds, and shares fractions."""
    for kind, layout in _LAYOUTS.items():
        for file, name in scan.find(rf"cpu_op_{kind}_info_(?P<device>\d+)\.csv"):
            with scan.skipping_errors():
                _add_tables(scan, file, name["device"], layout)
            for twin in (f"cpu_op_{other}_info_{name['device']}.csv" for other in _LAYOUTS):
                if scan.path.is_dir() and not os.path.exists(file.with_name(twin)):
                    scan.warn(file.with_name(twin), "is missing, so its table is too")


def _add_tables(scan: Scan, file: Path, device: str, layout: _Layout) -> None:
    header: list[str] = []

    def parse(line: str) -> Row | None:
        cells = csv_cells(line)
        if header:
            return _row(cells, layout, len(header))
        header.extend(cells)
        _check_header(file, header, layout)
        return None

    errors_before = len(scan.errors)
    rows = [row for row in parse_lines(scan, [file], parse) if row]
    if not header:
        if len(scan.errors) == errors_before:
            raise MalformedFileError(file, "", "is empty")
        return
    title = f"Host time of device {device}, by {layout.by.replace('_', ' ')}"
    raw = Table(file.stem, title, list(layout.columns), rows, brief=False)
    records: list[dict[str, Any]] = list(raw.dicts())
    shares = sum(record[_SHARE] for record in records)
    if abs(shares - 1) > _SHARE_TOLERANCE:
        scan.warn(file, f"the shares add up to {shares:.1%}, so rows may be missing or extra")
    timings = [([each[layout.key]], each[layout.count], each[layout.total]) for each in records]
    name = f"host_time_by_{layout.by}_{device}"
    scan.add(file.parent, time_table(name, title, [layout.by], timings))
    scan.add(file.parent, raw)


def _check_header(file: Path, header: list[str], layout: _Layout) -> None:
    """Headings change between releases, but a known one in another position means a misread."""
    known = layout.header.split(",")
    names = [name.lower() for name in header]
    moved = any(name in known and known.index(name) != index for index, name in enumerate(names))
    is_data = any(name.isdecimal() for name in names)
    if moved or is_data or len(names) < len(layout.columns):
        cause = f"found {excerpt(','.join(header))}, expected with commas: {layout.header}"
        raise MalformedFileError(file, "header", cause)


def _row(cells: list[str], layout: _Layout, width: int) -> Row:
    if not len(layout.columns) <= len(cells) <= width:
        raise ValueError(f"has {len(cells)} cells, expected {width}")
    if not cells[list(layout.columns).index(layout.key)]:
        raise ValueError(f"{layout.key} is empty")
    return [
        cell if kind is str else number(kind, cell, name)
        for (name, kind), cell in zip(layout.columns.items(), cells, strict=False)
    ]
