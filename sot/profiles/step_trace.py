"""The operators at which MindSpore's forward pass starts and its backward pass ends."""

import os

from sot.profiles.scan import Scan, reader
from sot.profiles.sources import Json
from sot.reporting.tables import Row, Table

_POINTS = ("fp_start", "bp_end")
_STEM = "step_trace_point_info"


@reader
def read_step_trace_points(scan: Scan) -> None:
    """Read MindSpore's step trace points. An empty `step` means every step."""
    for file, name in scan.find(rf"{_STEM}(?:_(?P<device>\d+))?\.json"):
        device = name["device"]
        own_file = file.with_name(f"{_STEM}_{scan.options.device}.json")
        if device is None and os.path.exists(own_file):
            continue
        with scan.skipping_errors():
            content = Json.load(file)
            per_step = isinstance(content.value, list)
            rows: list[Row] = []
            for step, entry in enumerate(content.items() if per_step else [content], 1):
                with scan.skipping_errors():
                    rows.append((step if per_step else None, *_points(entry)))
            title = "Step trace points" + (f" of device {device}" if device else "")
            scan.add(file.parent, Table(file.stem, title, ("step", *_POINTS), rows))


def _points(entry: Json) -> Row:
    """Inference has no backward pass, so one point may be absent."""
    if not any(entry[point] for point in _POINTS):
        raise entry.error("has neither fp_start nor bp_end")
    return [entry[point].text() if entry[point] else None for point in _POINTS]
