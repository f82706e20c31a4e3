import pytest
from click.testing import CliRunner

from sot.cli import main
from sot.gpu import installed


@pytest.fixture(autouse=True)
def toolkit(tmp_path, monkeypatch):
    """An empty include folder, which stands for all that is installed on the machine."""
    include = tmp_path / "toolkit" / "include"
    include.mkdir(parents=True)
    for variable in installed.ROOT_VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("CUDA_HOME", str(include.parent))
    monkeypatch.setattr(installed, "SYSTEM_ROOTS", ())
    monkeypatch.setattr(installed, "wheel_roots", list)
    return include


@pytest.fixture
def sot_command():
    def run(*arguments, stdin=None):
        return CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)

    return run
