"""Ascend CCU records as msprof's three tables, and who sends how much to whom."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import frozen

from sot.profiles.ccu_records import KINDS, RecordLayout, read_records
from sot.profiles.errors import MalformedFileError
from sot.profiles.scan import Scan, in_slice_order, reader
from sot.profiles.sources import parse_lines
from sot.reporting.tables import Cell, Column, Row, Table
from sot.reporting.text import counted

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_NO_CHANNEL, _NO_RANK = 0xFFFF, 0xFFFFFFFF
_LARGEST_SIZE = 2**63 - 1  # that SQLite holds
_BLOCK = 4096  # records handled at once
_NAMED_IN_WARNING = 5
_HASHES = ("item_id", "group_name")
_DATA_TYPES = {
    **dict(enumerate(("INT8", "INT16", "INT32", "FP16", "FP32", "INT64", "UINT64", "UINT8"))),
    **dict(enumerate(("UINT16", "UINT32", "FP64", "BFP16", "INT128"), 8)),
    **dict(enumerate(("HIF8", "FP8E4M3", "FP8E5M2", "FP8E8M0"), 14)),
    255: "RESERVED",
}
_TYPE_NAMES = {
    "reduce_op_type": {0: "SUM", 1: "PROD", 2: "MAX", 3: "MIN", 255: "RESERVED"},
    "input_data_type": _DATA_TYPES,
    "output_data_type": _DATA_TYPES,
}
_ROUTE = struct.Struct("<QQI16I")  # group_name, item_id, rank_id, remote ranks
_TRAFFIC_COLUMNS = ("communicator", "task", "from_rank", "to_ranks")


@frozen
class _Stream:
    first_slice: Path
    records: NDArray[np.void]
    used: NDArray[np.bool_] | None
    """Which of each record's 16 slots give a row. Tasks have no slots."""


@frozen
class _LazyRows:
    """Makes Python objects only for the rows that are looked at."""

    kind: RecordLayout
    streams: list[_Stream]

    def __len__(self) -> int:
        import numpy as np

        return sum(
            len(stream.records) if stream.used is None else int(np.count_nonzero(stream.used))
            for stream in self.streams
        )

    def __iter__(self) -> Iterator[Row]:
        for stream in self.streams:
            for block in _blocks(stream.records):
                columns = [stream.records[name][block] for name in self.kind.fields]
                if stream.used is not None:
                    record, slot = stream.used[block].nonzero()
                    columns = [c[record] if c.ndim == 1 else c[record, slot] for c in columns]
                yield from zip(*map(_cells, self.kind.fields, columns), strict=True)


def _blocks(records: NDArray[np.void]) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, len(records), _BLOCK))


def _cells(name: str, column: NDArray[np.integer]) -> Sequence[Cell]:
    values: list[int] = column.tolist()
    if name in _HASHES:
        return list(map(str, values))
    if name in _TYPE_NAMES:
        return list(map(_TYPE_NAMES[name].get, values, values))
    if name == "data_size":
        return [size if size <= _LARGEST_SIZE else None for size in values]
    return values


@reader
def read_ccu(scan: Scan) -> None:
    """Read Ascend CCU records. Those of all folders go into the same tables, in path order."""
    streams = {name: _read_streams(scan, name) for name in KINDS}
    if any(streams.values()):
        _add_summaries(scan, streams)
    for name, kind in KINDS.items():
        if rows := _LazyRows(kind, streams[name]):
            columns = [
                Column(f, sql_type="TEXT" if f in _HASHES else "NUMERIC") for f in kind.fields
            ]
            scan.add(scan.root, Table(kind.table, kind.title, columns, rows, brief=False))


def _streams_of(scan: Scan, name: str) -> list[list[Path]]:
    slices = defaultdict(list)
    for file, match in scan.find(rf"(aging|unaging)\.additional\.{name}\.slice_\d+"):
        slices[file.parent, match[1]].append(file)
    return [in_slice_order(files) for files in slices.values()]


def _read_streams(scan: Scan, name: str) -> list[_Stream]:
    streams = []
    for slices in _streams_of(scan, f"ccu_{name}_info"):
        records = read_records(scan, slices, KINDS[name])
        used = None if name == "task" else _used_slots(scan, slices[0], records)
        if name == "group":
            _check_groups(scan, slices[0], records)
        streams.append(_Stream(slices[0], records, used))
    return streams


def _used_slots(scan: Scan, file: Path, records: NDArray[np.void]) -> NDArray[np.bool_]:
    import numpy as np

    used = np.empty((len(records), 16), bool)
    for block in _blocks(records):
        channels, ranks = records["channel_id"][block], records["remote_rank_id"][block]
        np.logical_and(channels.copy() != _NO_CHANNEL, ranks.copy() != _NO_RANK, out=used[block])
    halves = used.view(np.uint64)
    idle = np.flatnonzero((halves[:, 0] | halves[:, 1]) == 0)
    if len(idle):
        named = [_describe(records[index]) for index in idle[:_NAMED_IN_WARNING]]
        listing = "; ".join(named + ["..."] * (len(idle) > len(named)))
        scan.warn(file, f"no row for {counted(len(idle), 'record')} with no used slot: {listing}")
    return used


def _describe(record: np.void) -> str:
    return (
        f"stream {record['stream_id']}, task {record['task_id']}, instruction {record['instr_id']}"
    )


def _check_groups(scan: Scan, file: Path, records: NDArray[np.void]) -> None:
    import numpy as np

    for field, names in _TYPE_NAMES.items():
        present = np.bincount(records[field]).nonzero()[0].tolist()
        if unnamed := [str(value) for value in present if value not in names]:
            scan.warn(file, f"{field} has no name for {', '.join(unnamed)}: kept as a number")
    for index in np.flatnonzero(records["data_size"] > np.uint64(_LARGEST_SIZE)):
        cause = f"data_size is {records[index]['data_size']}, past 63 bits: left empty"
        scan.errors.append(MalformedFileError(file, _describe(records[index]), cause))


def _add_summaries(scan: Scan, streams: dict[str, list[_Stream]]) -> None:
    counts = [
        (KINDS[name].table, sum(len(s.records) for s in found), len(_LazyRows(KINDS[name], found)))
        for name, found in streams.items()
    ]
    columns = ("table", Column("records", ","), Column("rows", ","))
    scan.add(scan.root, Table("ccu_records", "CCU records", columns, counts))

    names = _hash_names(scan)
    totals: dict[tuple[Cell, ...], list[int]] = defaultdict(lambda: [0, 0])
    for stream in streams["group"]:
        folder, known = scan.relative(stream.first_slice.parent), names[stream.first_slice.parent]
        for route, sizes in _sizes_by_route(stream).items():
            group, item, rank, *slots = _ROUTE.unpack(route)
            if peers := sorted(set(slots) - {_NO_RANK}):
                named = [known.get(key, key) for key in (str(group), str(item))]
                total = totals[folder, *named, rank, str(peers)]
                total[0] += len(sizes)
                total[1] += sum(sizes)
    if not totals:
        return
    rows = [(*key, *total) for key, total in sorted(totals.items(), key=lambda item: -item[1][1])]
    several = len({key[0] for key in totals}) > 1
    heads = (Column("folder", brief=several), *_TRAFFIC_COLUMNS)
    overall = sum(size for _, size in totals.values())
    note = f"{counted(overall, 'byte')} in all. A record counts once, however many ranks it names."
    traffic = (*heads, Column("records", ","), Column("bytes", ","))
    scan.add(scan.root, Table("ccu_traffic", "CCU traffic, largest first", traffic, rows, [note]))


def _sizes_by_route(stream: _Stream) -> dict[bytes, list[int]]:
    import numpy as np

    assert stream.used is not None
    sizes = defaultdict(list)
    for block in _blocks(stream.records):
        records = stream.records[block]
        routes = np.empty(len(records), "<u8, <u8, <u4, (16,)<u4")
        routes["f0"], routes["f1"] = records["group_name"], records["item_id"]
        routes["f2"] = records["rank_id"]
        routes["f3"] = np.where(stream.used[block], records["remote_rank_id"], _NO_RANK)
        keys = routes.view(f"V{_ROUTE.size}").tolist()
        sound = np.where(records["data_size"] > np.uint64(_LARGEST_SIZE), 0, records["data_size"])
        for route, size in zip(keys, sound.tolist(), strict=True):
            sizes[route].append(size)
    return sizes


def _hash_names(scan: Scan) -> dict[Path, dict[str, str]]:
    """For each folder, the names behind its hashes."""
    names: dict[Path, dict[str, str]] = defaultdict(dict)
    for slices in _streams_of(scan, "hash_dic"):
        for key, colon, name in parse_lines(scan, slices, lambda line: line.partition(":")):
            if colon:
                names[slices[0].parent][key] = name
    return names
