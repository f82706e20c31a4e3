"""The pytest plugin's entry point. It imports `sot` only for a test that uses it."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

import pytest

NAME = "no_graph_breaks"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("sot", "graph breaks")
    baseline = f"a JSON report whose breaks {NAME} allows"
    group.addoption("--sot-baseline", metavar="FILE", help=baseline)
    group.addoption("--sot-output", metavar="FILE", help=f"save what the {NAME} tests found")
    parser.addini("sot_baseline", baseline)


def pytest_configure(config: pytest.Config) -> None:
    text = f"{NAME}(baseline=None): fail if code that sot traces in this test breaks the graph"
    config.addinivalue_line("markers", text)
    if config.getoption("sot_output"):
        from sot.pytest_plugin import Output

        config.pluginmanager.register(Output(config))


@pytest.fixture
def no_graph_breaks() -> Callable[..., Any]:
    """`sot.trace`. The test fails if anything traced in it has a new graph break."""
    from sot import trace

    return trace


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    if item.get_closest_marker(NAME) is None and NAME not in getattr(item, "fixturenames", ()):
        return (yield)
    from sot.pytest_plugin import gated

    with gated(item, item.get_closest_marker(NAME)):
        return (yield)
