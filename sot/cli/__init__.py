"""The `sot` command. Each public module of this package is one subcommand, named `command`."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

import click

from sot.cli._terminal import guarded_streams


class Handover(BaseException):
    """Carries an action out of click, to run it without click's context and Ctrl-C handling."""

    def __init__(self, action: Callable[[], int]) -> None:
        self.action = action


class _Subcommands(click.Group):
    """Imports only the subcommand that is asked for, so that each starts quickly."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            with guarded_streams():
                return super().main(*args, **kwargs)
        except Handover as handover:
            action = handover.action
        raise SystemExit(action())

    def list_commands(self, ctx: click.Context) -> list[str]:
        names = (module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg)
        return sorted(name.replace("_", "-") for name in names if not name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command


@click.group(cls=_Subcommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sot-trace")
def main() -> None:
    """Find graph breaks, overflows and slow ops in array programs."""
