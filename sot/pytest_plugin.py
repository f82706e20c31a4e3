"""The gate as a test. `pytest_sot`, which pytest loads, imports this when it is first needed."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from sot.reporting import gate, terminal
from sot.reporting.formats import EXTENSIONS
from sot.reporting.report import Report, Tally
from sot.tracing.recording import recording

_FOUND = pytest.StashKey[dict[str, Any]]()
_load = cache(Report.load)


def _baseline(config: pytest.Config, baseline: str | Path | None = None) -> Report | None:
    if baseline is None and config.getoption("sot_baseline"):
        return _load(config.invocation_params.dir / config.getoption("sot_baseline"))
    name = baseline or config.getini("sot_baseline")
    return _load(config.rootpath / name) if name else None


@contextmanager
def gated(item: pytest.Item, marker: pytest.Mark | None) -> Iterator[None]:
    try:
        args, kwargs = (marker.args, marker.kwargs) if marker else ((), {})
        baseline = _baseline(item.config, *args, **kwargs)
    except (OSError, ValueError, TypeError) as error:
        raise pytest.fail.Exception(
            f"sot: cannot use the baseline: {error}", pytrace=False
        ) from None
    with recording() as tally:
        try:
            yield
        finally:
            report = tally.report()
            if item.config.getoption("sot_output"):
                item.stash[_FOUND] = report.to_dict()
    review = gate.review(report, baseline, enforced=True)
    if review.fails:
        text = terminal.render(report, False, review._replace(gone=0))
        hint = "" if report.calls else "\nhelp: call what `sot.trace` or the fixture returns"
        pytest.fail(text + hint, pytrace=False)


class Output:
    """Merges what the tests found, in whichever process they ran."""

    def __init__(self, config: pytest.Config) -> None:
        self.path = config.invocation_params.dir / config.getoption("sot_output")
        self.tally = Tally()
        if not self.path.name.lower().endswith(EXTENSIONS):
            raise pytest.UsageError(f"--sot-output: the extension must be {', '.join(EXTENSIONS)}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        result = yield
        if _FOUND in item.stash:
            result.sot_report = item.stash[_FOUND]  # xdist sends a result's attributes on
            del item.stash[_FOUND]
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "sot_report"):
            self.tally.add(Report.from_dict(report.sot_report))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        found = self.tally.report()
        if found.calls and not hasattr(session.config, "workerinput"):
            found.save(self.path)
