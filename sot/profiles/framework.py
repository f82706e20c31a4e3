"""MindSpore's framework files: each operator with its task, types and shapes."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from attrs import frozen

from sot.profiles.dump_types import FORMATS
from sot.profiles.errors import (
    DeviceMismatchError,
    MissingFileError,
    MixedBackendError,
    ProfileError,
    UnsupportedFormatError,
)
from sot.profiles.scan import Scan, in_slice_order, reader
from sot.profiles.sources import excerpt, number, opened, parse_lines
from sot.reporting.tables import Column, Row, Table
from sot.reporting.text import counted

_NAME = re.compile(
    r"(?P<stream>Framework\.(?:host\.)?(?P<vm>vm[._])?"
    r"(?P<kind>graph_desc_info|task_desc_info|point|hash_dic)\w*"
    r"\.(?P<id>\d+)(?:\.(?P<job>.+))?)\.slice_\d+",
    re.ASCII,
)
_RAW_COLUMNS = (
    *("task_id", "stream_id", "block_dim", "full_op_name"),
    *("op_name", "op_type", "subgraph", "op_info"),
)
_FIRST_GLOBAL_TASK = 25000  # from here on, a task id is unique without its stream
_TENSOR_KEY = re.compile(r"(input|output)_(id|format|data_type|shape)")
_GE_FORMATS = {
    str(code): f"FORMAT_{name.upper()}"
    for code, name in enumerate([*list(FORMATS.values())[:38], "RESERVED", "ALL"])
}
_VM_NAMES = """BEGIN BOOL INT INT8 INT16 INT32 INT64 UINT UINT8 UINT16 UINT32 UINT64 FLOAT FLOAT16
    FLOAT32 FLOAT64 END"""
_GE_NAMES = """FLOAT FLOAT16 INT8 INT32 UINT8 - INT16 UINT16 UINT32 INT64 UINT64 DOUBLE BOOL STRING
    DUAL_SUB_INT8 DUAL_SUB_UINT8 COMPLEX64 COMPLEX128 QINT8 QINT16 QINT32 QUINT8 QUINT16 RESOURCE
    STRING_REF DUAL UNDEFINED"""
_VM_TYPES = {str(code): f"NUMBER_TYPE_{name}" for code, name in enumerate(_VM_NAMES.split(), 26)}
_GE_TYPES = {str(code): f"DT_{name}" for code, name in enumerate(_GE_NAMES.split()) if name != "-"}


@frozen
class _FrameworkFile:
    path: Path
    name: re.Match[str]

    @property
    def device(self) -> int:
        return int(self.name["id"])


@frozen
class _Task:
    task_id: int
    stream_id: int
    block_dim: int
    name: str

    @property
    def cells(self) -> Row:
        return self.task_id, self.stream_id, self.block_dim

    @property
    def key(self) -> str:
        unique = self.task_id >= _FIRST_GLOBAL_TASK
        return str(self.task_id) if unique else f"{self.stream_id}_{self.task_id}"


@reader
def read_framework(scan: Scan) -> None:
    """Read MindSpore's framework files, for one job folder or for all jobs under a root."""
    for job, files in _find_jobs(scan).items():
        by_device = defaultdict(list)
        for file in files:
            by_device[file.device].append(file)
        for device in sorted(by_device):
            with scan.skipping_errors():
                _read_device(scan, job, device, by_device[device])


def _find_jobs(scan: Scan) -> dict[Path, list[_FrameworkFile]]:
    own: dict[Path, list[_FrameworkFile]] = defaultdict(list)
    jobs: dict[Path, list[_FrameworkFile]] = defaultdict(list)
    for file in [
        *(_FrameworkFile(*found) for found in scan.find(_NAME.pattern)),
        *_beside_job(scan),
    ]:
        folder = file.path.parent
        parts = Path(os.path.abspath(folder)).parts
        if not (file.name["job"] and parts[-3::2] == ("container", "data")):
            own[folder].append(file)
        elif scan.options.device is None or parts[-2] == str(scan.options.device):
            job = Path(os.path.abspath(folder / "../../.." / file.name["job"]))
            if not job.is_dir():
                scan.errors.append(MissingFileError(job, "", f"no such job folder for {folder}"))
            if parts[-2] == str(file.device):
                jobs[job].append(file)
            else:
                cause = f"is of device {file.device}, but in the container of device {parts[-2]}"
                scan.errors.append(DeviceMismatchError(file.path, "", cause))
    for folder, files in own.items():
        in_data = folder.name == "data"
        if in_data and folder.parent in own:
            scan.warn(folder, "not read, because the job folder has framework files of its own")
        else:
            job = Path(os.path.abspath(folder.parent if in_data else folder))
            jobs[job] += _of_one_device(scan, files)
    return dict(sorted(jobs.items()))


def _beside_job(scan: Scan) -> Iterator[_FrameworkFile]:
    """When the path is one job's folder, that job's files in `../container`."""
    if scan.path.is_dir():
        job = Path(os.path.abspath(scan.path)).name
        for path in sorted(Path(os.path.normpath(scan.path / "../container")).glob("*/data/*")):
            if (name := _NAME.fullmatch(path.name)) and name["job"] == job:
                yield _FrameworkFile(path, name)


def _of_one_device(scan: Scan, files: list[_FrameworkFile]) -> list[_FrameworkFile]:
    """A job's own folder belongs to the device asked for, or else to the one with most files."""
    device = scan.options.device
    if device is None:
        [(device, _)] = Counter(file.device for file in files).most_common(1)
    for file in files:
        if file.device != device:
            cause = f"is of device {file.device}, not {device}; --device {file.device} reads it"
            scan.errors.append(DeviceMismatchError(file.path, "", cause))
    return [file for file in files if file.device == device]


def _read_device(scan: Scan, job: Path, device: int, files: list[_FrameworkFile]) -> None:
    if any(file.name["kind"] == "hash_dic" for file in files) or all(map(_is_binary, files)):
        cause = "the binary framework files of later MindSpore releases are unsupported"
        raise UnsupportedFormatError(files[0].path, "", cause)
    by_backend = {bool(file.name["vm"]): file.path for file in files}
    if len(by_backend) > 1:
        cause = f"is of the vm back end, but {by_backend[False].name} is of the ge back end"
        raise MixedBackendError(by_backend[True], "", cause)
    [vm] = by_backend

    streams: dict[tuple[str, Path, str], list[Path]] = defaultdict(list)
    for file in files:
        streams[file.name["kind"], file.path.parent, file.name["stream"]].append(file.path)
    tasks: list[_Task] = []
    ops: list[Row] = []
    points: list[Row] = []
    for (kind, _, _), unordered in streams.items():
        slices = in_slice_order(unordered)
        if kind == "task_desc_info":
            tasks += parse_lines(scan, slices, _task, warn_if_open=True)
        elif kind == "graph_desc_info":
            ops += parse_lines(scan, slices, partial(_op, vm=vm), warn_if_open=True)
        else:
            points += parse_lines(scan, slices, _point, warn_if_open=True)

    joined = _joined(ops, tasks)
    raw_tables: list[tuple[str, str, tuple[str, ...], list[Row]]] = [
        ("raw", "operators", _RAW_COLUMNS, joined),
        ("tasks", "task keys", ("task_key", "full_op_name"), [(t.key, t.name) for t in tasks]),
        ("points", "points", ("point_id", "full_op_name"), points),
    ]
    scan.add(job, _summary(device, joined, vm))
    for name, title, columns, rows in raw_tables:
        if rows:
            name, title = f"framework_{name}_{device}", f"Framework {title} of device {device}"
            scan.add(job, Table(name, title, columns, rows, brief=False))


def _is_binary(file: _FrameworkFile) -> bool:
    with suppress(ProfileError), opened(file.path) as stream:  # reported when its lines are read
        return b"\0" in stream.read(64)
    return False


def _task(line: str) -> _Task:
    fields = line.split()
    if len(fields) not in (4, 5):
        raise ValueError(
            f"expected `<op> <block_dim> <task_id> <stream_id>`, found {excerpt(line)}"
        )
    name, block_dim, task_id, stream_id = fields[-4:]
    return _Task(
        number(int, task_id, "task_id"),
        number(int, stream_id, "stream_id"),
        number(int, block_dim, "block_dim"),
        name,
    )


def _point(line: str) -> Row:
    fields = line.split()
    if len(fields) != 2:
        raise ValueError(f"expected `<id> <op>`, found {excerpt(line)}")
    return number(int, fields[0], "the id"), fields[1]


def _op(line: str, vm: bool) -> Row:
    """The last five of `_RAW_COLUMNS`."""
    plain: dict[str, str] = {}
    tensors: dict[str, dict[str, str]] = {}
    for token in line.split():
        key, _, value = token.partition(":")
        if not (match := _TENSOR_KEY.fullmatch(key)):
            if key in ("op_name", "op_type") and key in plain:
                raise ValueError(f"has {key} twice, so two lines have run together")
            plain[key] = value
        elif match[2] == "id":
            tensor = tensors[f"{match[1]}_{value}"] = {}
        elif tensors:
            tensor[match[2]] = _tensor_field(match[2], value, vm)
        else:
            raise ValueError(f"{key} comes before any {match[1]}_id")
    missing = [key for key in ("op_name", "op_type") if not plain.get(key)] + [
        f"the {field} of {name}"
        for name in tensors
        for field in ("format", "data_type", "shape")
        if field not in tensors[name]
    ]
    if missing:
        raise ValueError(f"lacks {missing[0]}")
    full_name = plain["op_name"]
    subgraph = full_name.partition("/")[0]
    if subgraph not in ("Default", "Gradients"):
        return full_name, full_name, plain["op_type"], None, json.dumps(tensors)
    fused = [full_name] if vm else filter(None, full_name.split(f"{subgraph}/"))
    short_name = "+".join(piece.rpartition("/")[2] for piece in fused)
    return full_name, short_name, plain["op_type"], subgraph, json.dumps(tensors)


def _tensor_field(field: str, value: str, vm: bool) -> str:
    if field == "format":
        return value if vm else _GE_FORMATS.get(value, "UNKNOWN")
    if field == "data_type":
        return (_VM_TYPES if vm else _GE_TYPES).get(value, "UNKNOWN")
    if not re.fullmatch(r'"[^"]*"', value):
        raise ValueError(f"the shape {excerpt(value)} is not in quotes")
    return value[1:-1]


def _joined(ops: list[Row], tasks: list[_Task]) -> list[Row]:
    """An operator takes the last task of its name, once. Every other task gets a row too."""
    last = {task.name: index for index, task in enumerate(tasks)}
    unused = dict(enumerate(tasks))
    rows: list[Row] = []
    for op in ops:
        index = last.pop(str(op[0]), None)
        rows.append((*((None,) * 3 if index is None else unused.pop(index).cells), *op))
    return rows + [(*task.cells, task.name, None, None, None, None) for task in unused.values()]


def _summary(device: int, rows: list[Row], vm: bool) -> Table:
    types = Counter(row[_RAW_COLUMNS.index("op_type")] for row in rows)
    lone_tasks = types.pop(None, 0)
    lone_ops = sum(row[0] is None for row in rows)
    note = (
        f"{counted(types.total(), 'operator')} from the {'vm' if vm else 'ge'} back end, "
        f"{lone_ops:,} with no task; {counted(lone_tasks, 'task')} with no operator."
    )
    title = f"Operator types of device {device}"
    columns = ("op_type", Column("operators", ","))
    return Table(f"framework_op_types_{device}", title, columns, types.most_common(), [note])
