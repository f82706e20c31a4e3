"""MindSpore's data pipeline: its tree of operators, their queues, and the bottleneck."""

from collections import deque
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from attrs import frozen

from sot.profiles.scan import Scan, reader
from sot.profiles.sources import Json, excerpt
from sot.reporting.tables import Column, Row, Table

_RAW_COLUMNS = (
    *("op_id", "op_type", "num_workers", "output_queue_size", "output_queue_average_size"),
    *("output_queue_length", "output_queue_usage_rate", "sample_interval"),
    *("parent_id", "children_id"),
)
_TREE_COLUMNS = (
    *("op_id", "op", "workers", Column("queue_average", ".1f"), "capacity"),
    *(Column("usage", ".1%"), "bottleneck"),
)
_DEEPEST_INDENT = 16
_USAGE_DROP, _STARVED_LEAF, _FULL = 0.1, 0.6, 0.8  # MindInsight's thresholds


@frozen
class PipelineOp:
    """One operator of a data pipeline, with its output queue."""

    type: str
    workers: int | None
    children: list[int]
    sizes: list[float] | None
    """Samples of the output queue, or None if the operator has no queue."""
    capacity: int | None

    @property
    def average(self) -> float | None:
        return sum(self.sizes) / len(self.sizes) if self.sizes else None

    @property
    def usage(self) -> float | None:
        average = self.average
        return average / self.capacity if average is not None and self.capacity else None


@frozen
class _Node:
    parent: int | None
    children: list[int]


@reader
def read_pipeline(scan: Scan) -> None:
    """Read MindSpore's data pipeline files."""
    for file, name in scan.find(r"pipeline_profiling_(?P<device>\d+)\.json"):
        with scan.skipping_errors():
            _add_tables(scan, file, name["device"])


def load_ops(content: Json) -> dict[int, PipelineOp]:
    ops: dict[int, PipelineOp] = {}
    for entry in content["op_info"].items():
        op_id = entry["op_id"].integer()
        if op_id in ops:
            raise entry["op_id"].error(f"op {op_id} is listed twice")
        sizes = capacity = None
        if queue := entry["metrics"]["output_queue"]:
            sizes, capacity = queue["size"].numbers(), queue["length"].integer()
            if capacity <= 0:
                raise queue["length"].error(f"a queue cannot have a length of {capacity}")
        workers = entry["num_workers"].integer() if entry["num_workers"] else None
        children = [child.integer() for child in entry["children"].items()]
        ops[op_id] = PipelineOp(entry["op_type"].text(), workers, children, sizes, capacity)
    if 0 not in ops:
        raise content["op_info"].error("has no op 0, the root" if ops else "is missing or empty")
    try:
        TopologicalSorter({op_id: op.children for op_id, op in ops.items()}).prepare()
    except CycleError as error:
        raise content["op_info"].error(f"the ops form a cycle: {excerpt(error.args[1])}") from None
    return ops


def _add_tables(scan: Scan, file: Path, device: str) -> None:
    content = Json.load(file)
    interval = content["sampling_interval"].number()
    ops = load_ops(content)
    if unknown := {child for op in ops.values() for child in op.children} - ops.keys():
        scan.warn(file, f"left out children that are not in op_info: {excerpt(sorted(unknown))}")
    tree = _tree(ops)
    reasons = _bottlenecks(ops, tree)

    notes = [f"Bottleneck: {_label(ops, i)}. {reason}" for i, reason in reasons.items()]
    notes = notes or ["No operator stands out as a bottleneck."]
    if left_out := [_label(ops, op_id) for op_id in ops if op_id not in tree]:
        notes.append(f"Not shown, having no queue or not feeding op 0: {', '.join(left_out)}.")
    shown: list[Row] = []
    for op_id, depth in _depth_first(tree):
        op, indent = ops[op_id], "  " * min(depth - 1, _DEEPEST_INDENT) + "└ " * (depth > 0)
        flag = "yes" if op_id in reasons else None
        shown.append((op_id, indent + op.type, op.workers, op.average, op.capacity, op.usage, flag))
    title = f"Data pipeline of device {device}"
    scan.add(file.parent, Table(f"pipeline_tree_{device}", title, _TREE_COLUMNS, shown, notes))

    raw: list[Row] = []
    for op_id, node in tree.items():
        op = ops[op_id]
        queue = (None if op.sizes is None else str(op.sizes), op.average, op.capacity, op.usage)
        children = str(node.children) if node.children else None
        raw.append((op_id, op.type, op.workers, *queue, interval, node.parent, children))
    name = f"minddata_pipeline_raw_{device}"
    scan.add(file.parent, Table(name, title, _RAW_COLUMNS, raw, brief=False))


def _label(ops: dict[int, PipelineOp], op_id: int) -> str:
    return f"{ops[op_id].type} (op {op_id})"


def _tree(ops: dict[int, PipelineOp]) -> dict[int, _Node]:
    """Breadth-first from op 0. An operator with no queue gives way to its children."""
    tree = {0: _Node(None, [])}
    bypassed = set()
    order = [0]
    for parent in order:
        pending = deque(ops[parent].children)
        while pending:
            child = pending.popleft()
            if child not in ops or child in bypassed:
                continue
            if ops[child].sizes is None:
                bypassed.add(child)
                pending += ops[child].children
                continue
            tree[parent].children.append(child)
            if child not in tree:
                tree[child] = _Node(parent, [])
                order.append(child)
    return tree


def _depth_first(tree: dict[int, _Node]) -> Iterator[tuple[int, int]]:
    pending = [(0, 0)]
    while pending:
        op_id, depth = pending.pop()
        yield op_id, depth
        children = dict.fromkeys(tree[op_id].children)
        pending += ((c, depth + 1) for c in reversed(children) if tree[c].parent == op_id)


def _bottlenecks(ops: dict[int, PipelineOp], tree: dict[int, _Node]) -> dict[int, str]:
    """The operators that hold the pipeline up, each with the evidence."""
    usage = {i: rate for i in tree if i != 0 and (rate := ops[i].usage) is not None}
    if usage and min(usage.values()) >= _FULL:
        return {0: f"Every queue that feeds it is at least {_FULL:.0%} full."}
    reasons = {}
    for op_id, rate in usage.items():
        children = tree[op_id].children
        fullest = max((usage.get(child, 0) for child in children), default=0)
        if fullest - rate > _USAGE_DROP:
            reasons[op_id] = f"Its input queue is {fullest:.0%} full, its output only {rate:.0%}."
        elif not children and rate < _STARVED_LEAF:
            reasons[op_id] = f"It is a source, and keeps its queue only {rate:.0%} full."
    return reasons
