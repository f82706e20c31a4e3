"""How busy the host's processors were while MindSpore's data pipeline ran."""

import os
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from attrs import evolve, frozen

from sot.profiles.pipeline import PipelineOp, load_ops
from sot.profiles.scan import Scan, reader
from sot.profiles.sources import Json, excerpt, parse_lines
from sot.reporting.plots import Plot
from sot.reporting.tables import Row, Table
from sot.reporting.text import counted

_SCOPES = ("device_info", "process_info", "process_memory_info", "system_memory_info")
_KEYS = {*_SCOPES, "op_info", "sampling_interval", "cpu_processor_num", "time_stamp"}
_STEP_FILES = ("device_queue_profiling_{}.txt", "dataset_iterator_profiling_{}.txt")
_PERCENTAGES = ("user_utilization", "sys_utilization", "io_utilization", "idle_utilization")
_PLOTTED = {"device_info": "machine", "process_info": "process"}
_TOO_BUSY = 80
_COLUMNS = ("scope", "op_id", "num_workers", "user", "sys", "io", "idle")
_RAW_COLUMNS = ("scope", "op_id", "metric", "avg_value", "metrics")


@frozen
class _Series:
    scope: str
    op_id: int | None
    metric: str
    values: list[float]

    @property
    def average(self) -> int:
        return round(sum(self.values) / len(self.values)) if self.values else 0


@reader
def read_cpu_utilization(scan: Scan) -> None:
    """Read MindSpore's CPU utilization files, cut to the training steps."""
    for file, name in scan.find(r"minddata_cpu_utilization_(?P<device>\d+)\.json"):
        with scan.skipping_errors():
            _add_tables(scan, file, name["device"])


def _add_tables(scan: Scan, file: Path, device: str) -> None:
    content = Json.load(file)
    interval = content["sampling_interval"].number()
    cores = content["cpu_processor_num"].integer()
    times = content["time_stamp"].numbers()
    series = list(_series(content))
    if others := content.members().keys() - _KEYS:
        scan.warn(file, f"ignored the unknown keys {excerpt(sorted(others))}")
    lengths = sorted({len(times), *(len(each.values) for each in series if each.values)})
    if uneven := lengths[-1] - lengths[0] > 1:
        found = f"lists of {lengths[0]} to {lengths[-1]} samples for {len(times)} time stamps"
        scan.warn(file, f"has {found}, so its averages may mean little")

    scope = "No steps are recorded, so all samples count"
    sample_steps: list[int] = []
    if steps := _read_steps(scan, file.parent, device):
        first, last = scan.options.steps or (1, steps[-1][0])
        sample_steps = _steps_at(times[1:], steps)
        inside = [index for index, step in enumerate(sample_steps) if first <= step <= last]
        kept = slice(inside[0], inside[-1] + 1) if inside else slice(0)
        sample_steps = sample_steps[kept]
        series = [evolve(each, values=each.values[kept]) for each in series]
        scope = f"{counted(len(inside), 'sample')} in steps {first} to {last}, of {steps[-1][0]}"
        if not inside:
            scan.warn(file, f"no sample falls in steps {first} to {last}")
    elif scan.options.steps:
        scan.warn(file, "no steps are recorded beside it, so it cannot be cut to a range of them")

    ops: dict[int, PipelineOp] = {}
    with scan.skipping_errors():
        ops = load_ops(Json.load(file.with_name(f"pipeline_profiling_{device}.json")))

    notes = [f"{scope}. {counted(cores, 'core')}, sampling interval {interval} ms."]
    for each in series:
        if (each.scope, each.metric) == ("device_info", "idle_utilization") and each.values:
            notes.append(_verdict(100 - each.average, uneven))
    title = f"CPU utilization of device {device}"
    rows = list(_averages(series, ops))
    table = Table(f"cpu_utilization_{device}", f"{title}, in percent", _COLUMNS, rows, notes)
    # Samples come later than the interval asks, so the time stamps set the axis.
    spacing = (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else interval
    scan.add(file.parent, table, _plot(title, series, spacing))

    raw: list[Row] = [(s.scope, s.op_id, s.metric, s.average, str(s.values)) for s in series]
    raw.append(("step_info", None, "step", None, str(sample_steps)))
    name = f"cpu_utilization_raw_{device}"
    scan.add(file.parent, Table(name, title, _RAW_COLUMNS, raw, brief=False))


def _verdict(busy: int, uneven: bool) -> str:
    if uneven:
        return f"The machine reads as {busy}% busy, but the file's lists differ in length."
    advice = f" Above {_TOO_BUSY}%, more workers are unlikely to help." if busy > _TOO_BUSY else ""
    return f"The machine was {busy}% busy.{advice}"


def _plot(title: str, series: list[_Series], milliseconds_apart: float) -> Plot | None:
    lines = {
        f"{_PLOTTED[each.scope]} {each.metric.removesuffix('_utilization')}": each.values
        for each in series
        if each.scope in _PLOTTED and each.metric in _PERCENTAGES[:3] and each.values
    }
    return Plot(title, "seconds", milliseconds_apart / 1000, lines, min_top=100) if lines else None


def _series(content: Json) -> Iterator[_Series]:
    if not content["device_info"].members():
        raise content["device_info"].error("is missing or empty")
    for scope in _SCOPES:
        for metric, values in content[scope].members().items():
            yield _Series(scope, None, metric, values.numbers())
    for entry in content["op_info"].items():
        if (op_id := entry["op_id"].integer()) != -1:
            if "metrics" not in entry.members():
                raise entry.error("has no metrics")
            for metric, values in entry["metrics"].members().items():
                yield _Series("op_info", op_id, metric, values.numbers())


def _averages(series: list[_Series], ops: dict[int, PipelineOp]) -> Iterator[Row]:
    groups: dict[tuple[str, int | None], dict[str, int]] = {}
    for each in series:
        if each.metric in _PERCENTAGES:
            groups.setdefault((each.scope, each.op_id), {})[each.metric] = each.average
    for (scope, op_id), averages in groups.items():
        op = None if op_id is None else ops.get(op_id)
        label = op.type if op else _PLOTTED.get(scope, "op")
        yield label, op_id, op.workers if op else None, *map(averages.get, _PERCENTAGES)
    if of_ops := [averages for (_, op_id), averages in groups.items() if op_id is not None]:
        totals = [sum(each.get(metric, 0) for each in of_ops) for metric in _PERCENTAGES[:2]]
        yield "all ops", None, None, *totals, None, None


def _read_steps(scan: Scan, folder: Path, device: str) -> list[tuple[int, int]]:
    """Each step's number, from 1, and its time."""
    files = (folder / name.format(device) for name in _STEP_FILES)
    if (file := next(filter(os.path.exists, files), None)) is None:
        return []
    lines = parse_lines(scan, [scan.claim(file)], _step_line, warn_if_open=True)
    if not any(kind == 1 for kind, *_ in lines):
        scan.warn(file, "records no step")
    return [(step - lines[0][2] + 1, time) for kind, _, step, _, time in lines if kind == 1]


def _step_line(line: str) -> list[int]:
    fields = line.split()
    if len(fields) != 5 or not all(field.removeprefix("-").isdecimal() for field in fields):
        raise ValueError(f"expected five integers, found {excerpt(line)}")
    return list(map(int, fields))


def _steps_at(times: list[float], steps: list[tuple[int, int]]) -> list[int]:
    """For each time, the last step that is not after it, or 0."""
    # Taking the earliest time from each step on makes the list sorted even if the clock jumped.
    earliest = list(accumulate((time for _, time in reversed(steps)), min))[::-1]
    numbers = [0, *(step for step, _ in steps)]
    return [numbers[bisect_right(earliest, time)] for time in times]
