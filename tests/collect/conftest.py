import os
import textwrap

import pytest

import sot


@pytest.fixture(autouse=True)
def fresh_state():
    sot.reset()
    yield
    sot.BreakpointManager.clear()


@pytest.fixture
def script(tmp_path):
    """Writes a program, and gives its path and an environment with only the given settings."""

    def write(source, **settings):
        path = tmp_path / "program.py"
        path.write_text(textwrap.dedent(source).lstrip())
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SOT_", "PYTHONBR"))}
        quiet = {"TERM": "dumb", "NO_COLOR": "1", "HOME": str(tmp_path)}
        return str(path), inherited | quiet | settings

    return write
