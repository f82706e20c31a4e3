"""The forms in which a report is saved, by the file's extension."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING

from sot.reporting.files import replacing_text
from sot.reporting.gate import Review, review
from sot.reporting.saved import to_json
from sot.reporting.sources import with_files

if TYPE_CHECKING:
    from sot.reporting.report import Report

_RENDERERS = {".sarif.json": "sarif", ".sarif": "sarif", ".html": "page", ".md": "markdown"}
EXTENSIONS = (".json", ".html", ".sarif", ".md", ".csv")
OF_PROFILES = (".csv", ".trace.json")


def save(report: Report, path: str | os.PathLike[str], reviewed: Review | None = None) -> None:
    name = os.fspath(path).lower()
    renderer = next((module for end, module in _RENDERERS.items() if name.endswith(end)), None)
    if name.endswith(OF_PROFILES):
        from sot.reporting.times import save_profile

        save_profile(report, path)
        return
    if renderer is None:
        text = to_json(report.to_dict())
    else:
        render = importlib.import_module(f"sot.reporting.{renderer}").render
        text = render(with_files(report), reviewed or review(report))
    with replacing_text(path) as file:
        file.write(text)
