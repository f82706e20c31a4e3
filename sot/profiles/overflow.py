"""Ascend overflow dumps: each event with its operator's tensors, and the float16 check."""

from __future__ import annotations

import json
import math
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import frozen

from sot.numerics.summary import CHUNK_ITEMS, ArraySummary, summarize_chunks
from sot.profiles import opdebug
from sot.profiles.dump import Dump, Tensor, read_dump
from sot.profiles.dump_types import DataType
from sot.profiles.errors import MissingFileError
from sot.profiles.inspection import check_output
from sot.profiles.scan import Scan, reader
from sot.profiles.sources import csv_cells, excerpt, parse_lines
from sot.reporting.files import replacing, replacing_text
from sot.reporting.tables import Column, Row, Table
from sot.reporting.text import counted

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NAME = re.compile(
    r"(?P<op_type>[\w-]+)\.(?P<op_name>[\w-]+)"
    r"\.(?:(?:\d{1,20}\.)?(?P<task>\d{1,20})\.(?P<stream>\d{1,20})|(?P<lone_task>\d{1,20}))"
    r"\.(?P<timestamp>\d{16})"
    r"(?:\.(?:\d+|FFTSPLUS)\.(?P<context>\d{1,20})\.(?P<thread>\d{1,20})\.\d+)?",
    re.ASCII,
)
_LONGEST_STEM = 230  # leaves room for `.output.<i>.json` in a name of 255 bytes
_EVENT_COLUMNS: tuple[Column | str, ...] = (
    "event",
    Column("op_type", brief=False),
    "op_name",
    "unit",
    "task_id",
    "stream_id",
    "status",
    "meaning",
    *(Column(name, brief=False) for name in ("timestamp", "file", "dump")),
)
_TENSOR_COLUMNS = (
    "tensor",
    Column("format", brief=False),
    *("shape", "dtype", "max", "min", "mean", "nan", "inf", "float16"),
)


@frozen
class _DumpFile:
    path: Path
    op_type: str
    op_name: str
    task: int
    stream: int | None
    timestamp: int
    context: int | None
    thread: int | None

    @classmethod
    def named(cls, path: Path, name: re.Match[str]) -> _DumpFile:
        task = int(name["task"] or name["lone_task"])
        stream, context, thread = (
            int(text) if text else None for text in name.group("stream", "context", "thread")
        )
        when = int(name["timestamp"])
        return cls(path, name["op_type"], name["op_name"], task, stream, when, context, thread)

    def has_ids(self, ids: opdebug.Fields) -> bool:
        """Without the suffix that holds a context and a thread, 0 stands for unset too."""
        return self.stream in (None, ids["stream_id"]) and all(
            ids.get(key, opdebug.UNSET) in (opdebug.UNSET, own or 0)
            for key, own in (("context_id", self.context), ("thread_id", self.thread))
        )


@reader
def read_overflow(scan: Scan) -> None:
    """Read Ascend overflow events. Dumps that come with no event get the float16 check."""
    files = sorted(_find(scan), key=lambda file: file.timestamp)
    events = [file for file in files if file.op_type == "Opdebug"]
    dumps = [file for file in files if file.op_type != "Opdebug"]
    tensors = _Tensors(scan)
    if events:
        _add_events(scan, events, dumps, tensors)
    if scan.options.float16 or scan.options.op or (dumps and not events):
        _add_float16_check(scan, dumps, tensors)


def _find(scan: Scan) -> Iterator[_DumpFile]:
    folders = {file.parent for file in scan.files if file.name.isdecimal()}
    for path, name in scan.find(_NAME.pattern):
        folders.add(path.parent)
        yield _DumpFile.named(path, name)
    for mapping in filter(os.path.exists, (folder / "mapping.csv" for folder in sorted(folders))):
        for stand_in, real in dict(parse_lines(scan, [scan.claim(mapping)], _mapping_row)).items():
            # The same file lists the long names of things that are not dumps.
            if long_name := _NAME.fullmatch(real):
                yield _DumpFile.named(scan.claim(mapping.with_name(stand_in)), long_name)


def _mapping_row(line: str) -> tuple[str, str]:
    cells = csv_cells(line)
    if len(cells) != 2 or not re.fullmatch(r"\d[\w.-]*", cells[0]):
        raise ValueError(f"expected `<name on disk>,<real name>`, found {excerpt(line)}")
    return cells[0], cells[1]


def _add_events(
    scan: Scan, events: list[_DumpFile], dumps: list[_DumpFile], tensors: _Tensors
) -> None:
    under: dict[tuple[Path, int], list[_DumpFile]] = defaultdict(list)
    for dump in dumps:
        for folder in dump.path.parents:
            under[folder, dump.task].append(dump)

    event_rows: list[Row] = []
    tensor_rows: list[Row] = []
    record_rows: list[Row] = []
    for index, event in enumerate(events[: scan.options.top], 1):
        for record in _records(scan, event.path):
            match = None
            if record.flagged:
                *_, ids = record.flagged.values()
                candidates = under[event.path.parent, ids["task_id"]]
                match = next((dump for dump in candidates if dump.has_ids(ids)), None)
                if match is None:
                    task = f"task {ids['task_id']} of stream {ids['stream_id']}"
                    scan.warn(event.path, f"found no dump of {task}")
            operator: Row = (None, None)
            if match:
                op_name, rows = tensors.of(match)
                operator = (match.op_type, op_name)
                tensor_rows += ((index, *row) for row in rows)
            source = (
                event.timestamp,
                scan.relative(event.path),
                scan.relative(match.path) if match else None,
            )
            record_rows.append((index, json.dumps(record.content)))
            event_rows += ((index, *operator, *unit, *source) for unit in _unit_rows(record))

    notes = []
    if len(events) > scan.options.top:
        notes = [f"Read the first {scan.options.top} of {len(events):,} events; --top reads more."]
    title = "Overflow events, earliest first"
    scan.add(scan.root, Table("overflow_events", title, _EVENT_COLUMNS, event_rows, notes))
    if tensor_rows:
        title = "Their tensors (max, min and mean of the finite values)"
        columns = ("event", *_TENSOR_COLUMNS)
        scan.add(scan.root, Table("overflow_tensors", title, columns, tensor_rows))
    raw = Table(
        "overflow_records", "Opdebug records", ("event", "record"), record_rows, brief=False
    )
    scan.add(scan.root, raw)


def _records(scan: Scan, file: Path) -> list[opdebug.Record]:
    records = []
    with scan.skipping_errors():
        dump = _open(scan, file)
        outputs = [tensor for tensor in dump.tensors if tensor.name.startswith("output")]
        if not outputs and not dump.errors:
            raise MissingFileError(file, "header", "lists no output, so the file has no record")
        for tensor in outputs:
            with scan.skipping_errors():
                record = opdebug.read_record(tensor)
                records.append(record)
                if record.oddity:
                    scan.warn(file, f"{tensor.name}: {record.oddity}")
                if target := _saved_as(scan, tensor, "json"):
                    with replacing_text(target) as saved:
                        json.dump(record.content, saved, indent=4)
    return records


def _unit_rows(record: opdebug.Record) -> Iterator[Row]:
    if not record.flagged:
        yield None, None, None, 0, opdebug.NO_OVERFLOW
    for unit, fields in record.flagged.items():
        status = fields["status"]
        cell = str(status) if isinstance(status, list) else status
        meaning = opdebug.status_in_words(unit, status)
        yield unit, fields["task_id"], fields["stream_id"], cell, meaning


def _add_float16_check(scan: Scan, dumps: list[_DumpFile], tensors: _Tensors) -> None:
    if op := scan.options.op:
        in_names = re.sub(r"[./\\ ]", "_", op)
        dumps = [dump for dump in dumps if dump.op_name == in_names]
    if not dumps:
        cause = f"holds no dump of the operator {op!r}" if op else "holds no dump to check"
        scan.errors.append(MissingFileError(scan.path, "", cause))
        return
    rows: list[Row] = []
    for dump in dumps:
        op_name, tensor_rows = tensors.of(dump)
        file = scan.relative(dump.path)
        rows += ((file, op_name, dump.timestamp, *row) for row in tensor_rows)
    verdicts = [row[-1] for row in rows]
    checked = len(rows) - verdicts.count("not checked")
    note = (
        f"NaN or a magnitude of 65504 or more: {checked - verdicts.count('ok'):,} of "
        f"{counted(checked, 'float16 tensor')} in {counted(len(dumps), 'dump')}."
    )
    rows.sort(key=lambda row: (row[-1] == "not checked", row[-1] == "ok"))
    ops_repeat = len({dump.op_name for dump in dumps}) < len(dumps)
    source = (Column("file", brief=False), "op_name", Column("timestamp", brief=ops_repeat))
    columns = (*source, *_TENSOR_COLUMNS)
    title = "float16 check, findings first (max, min and mean of the finite values)"
    scan.add(scan.root, Table("float16_check", title, columns, rows, [note]))


def _open(scan: Scan, file: Path) -> Dump:
    dump = read_dump(file)
    scan.errors += dump.errors
    if dump.trailing_bytes:
        scan.warn(file, f"ignored {counted(dump.trailing_bytes, 'byte')} after the last tensor")
    return dump


class _Tensors:
    """Summarises, and saves, each dump once."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._done: dict[Path, tuple[str, list[Row]]] = {}

    def of(self, file: _DumpFile) -> tuple[str, list[Row]]:
        """The operator's name, and a row of `_TENSOR_COLUMNS` for each whole tensor."""
        if file.path not in self._done:
            op_name, rows = file.op_name, []
            with self._scan.skipping_errors():
                dump = _open(self._scan, file.path)
                op_name = dump.op_name or op_name
                for tensor in dump.tensors:
                    with self._scan.skipping_errors():
                        rows.append(self._row(tensor))
            self._done[file.path] = op_name, rows
        return self._done[file.path]

    def _row(self, tensor: Tensor) -> Row:
        start = (tensor.name, tensor.format, str(list(tensor.shape)))
        if (data_type := tensor.data_type) is None:
            dtype = f"type {tensor.type_number}"
            self._scan.warn(tensor.file, f"{tensor.name}: the values of {dtype} cannot be read")
            return (*start, dtype, None, None, None, None, None, "not checked")
        summary = summarize_chunks(self._chunks(tensor), tensor.shape, data_type.name)
        if target := _saved_as(self._scan, tensor, "npy"):
            self._save(tensor, data_type, target)
        figures = (summary.max, summary.min, summary.mean, summary.nan_count, summary.inf_count)
        return (*start, summary.dtype, *figures, _verdict(summary))

    def _chunks(self, tensor: Tensor) -> Iterator[NDArray[Any]]:
        count = math.prod(tensor.shape)
        for index, chunk in enumerate(tensor.chunks()):
            self._scan.options.progress(tensor.file.name, index * CHUNK_ITEMS, count)
            yield chunk

    def _save(self, tensor: Tensor, data_type: DataType, target: Path) -> None:
        from numpy.lib.format import write_array_header_1_0

        header = {"descr": data_type.holder, "fortran_order": False, "shape": tensor.shape}
        with replacing(target) as draft, draft.open("wb") as saved:
            write_array_header_1_0(saved, header)
            for chunk in self._chunks(tensor):
                saved.write(chunk.data)


def _verdict(summary: ArraySummary) -> str:
    if summary.dtype != "float16":
        return "not checked"
    found = {"overflow": summary.saturated, "NaN": summary.nan_count}
    return ", ".join(name for name in found if found[name]) or "ok"


def _saved_as(scan: Scan, tensor: Tensor, extension: str) -> Path | None:
    """Subfolders are kept, because names repeat from one to the next."""
    if scan.options.save_tensors is None:
        return None
    stem = tensor.file.name
    if len(stem) > _LONGEST_STEM:
        stem = f"{stem[: _LONGEST_STEM - 9]}.{zlib.crc32(stem.encode()):08x}"
    name = f"{stem}.{tensor.name.replace(':', '.')}.{extension}"
    target = scan.options.save_tensors / scan.relative(tensor.file.parent) / name
    check_output(scan.path, target)
    return target
