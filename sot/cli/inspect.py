"""`sot inspect`: read Ascend and MindSpore profiles and dumps."""

import sqlite3
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from rich import progress
from rich.console import Console

from sot import profiles
from sot.cli._delivery import Failure
from sot.profiles.inspection import Inspection, OutputInsideInputError, check_output
from sot.profiles.scan import Progress
from sot.reporting.table_outputs import for_terminal
from sot.reporting.text import counted, printable

_FILE = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)
_QUIET_SECONDS = 0.5
_UNWRAPPED = 10_000  # columns, where the output is not a terminal


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print every table as JSON.")
@click.option("--html", type=_FILE, help="Write a self-contained page.")
@click.option("--csv", type=_FOLDER, help="Write a CSV file for each table.")
@click.option("--sqlite", type=_FILE, help="Put every table in this database.")
@click.option(
    "--rows",
    type=click.IntRange(1),
    default=20,
    show_default=True,
    help="Rows to print of each table.",
)
@click.option(
    "--top",
    type=click.IntRange(1),
    default=profiles.ScanOptions().top,
    show_default=True,
    help="Overflow events to read, earliest first.",
)
@click.option("--float16", is_flag=True, help="Check every dump for NaN and float16 overflow.")
@click.option("--op", metavar="NAME", help="Run that check on this operator's dumps alone.")
@click.option("--save-tensors", type=_FOLDER, help="Save each summarised tensor as .npy.")
@click.option("--device", type=click.IntRange(0), help="Read this device's MindSpore files alone.")
@click.option(
    "--steps",
    type=(click.IntRange(0), click.IntRange(0)),
    metavar="FIRST LAST",
    help="Cut the CPU utilization to these steps.",
)
def command(
    path: Path,
    as_json: bool,
    html: Path | None,
    csv: Path | None,
    sqlite: Path | None,
    rows: int,
    **options: Any,
) -> None:
    """Read Ascend and MindSpore profiles and overflow dumps.

    PATH is a folder, searched recursively, or one file. Exits with 1 if something damaged was
    skipped, and with 2 if there is nothing to read or an output cannot be written.
    """
    if html and sqlite and html.resolve() == sqlite.resolve():
        raise Failure(f"{html}: --html and --sqlite need a file each")
    try:
        in_folders = [folder / "file" for folder in (csv, options["save_tensors"]) if folder]
        for output in filter(None, (html, sqlite, *in_folders)):
            check_output(path, output)
        with _progress_bar() as update:
            found = profiles.inspect(path, progress=update, **options)
        if not found.tables and not found.errors:
            seen = f": {_some(found.unread)}" if found.unread else ""
            raise Failure(f"{path}: found no Ascend or MindSpore profile or dump{seen}")
        if found.tables:
            _write(found, html, csv, sqlite)
    except (profiles.ProfileError, OutputInsideInputError) as error:
        raise Failure(error) from None
    except (OSError, sqlite3.Error) as error:
        raise Failure(f"cannot write an output: {error}") from None

    if as_json:
        sys.stdout.writelines(found.json_pieces())
    else:
        _print_tables(found, rows)
    _print_problems("warning", "yellow", found.warnings, rows)
    _print_problems("error", "red", found.errors, rows)
    sys.exit(1 if found.errors else 0)


def _write(found: Inspection, html: Path | None, csv: Path | None, sqlite: Path | None) -> None:
    writers = (sqlite, found.write_sqlite), (csv, found.write_csv), (html, found.write_html)
    for output, write in writers:
        if output:
            with Console(stderr=True).status("Writing"):
                write(output)


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    """A bar on standard error, if that is a terminal and the read is not over at once."""
    console = Console(stderr=True)
    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
    )
    task = bar.add_task("")
    visible_from = time.monotonic() + _QUIET_SECONDS

    def update(name: str, done: int, total: int) -> None:
        if console.is_terminal and time.monotonic() > visible_from:
            bar.update(task, description=printable(name)[-40:], completed=done, total=total)
            bar.start()

    try:
        yield update
    finally:
        bar.live.stop()


def _print_tables(found: Inspection, rows: int) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED
    for table in found.tables.values():
        if table.brief:
            console.print(for_terminal(table, rows), "")
    if raw := [name for name, table in found.tables.items() if not table.brief]:
        console.print(f"Also in --json, --html, --csv and --sqlite: {', '.join(raw)}", style="dim")
    if found.unread:
        console.print(printable(f"Did not read {_some(found.unread)}"), style="dim")


def _some(files: Sequence[Path]) -> str:
    names = [file.name for file in files[:3]] + ["..."] * (len(files) > 3)
    return f"{counted(len(files), 'other file')} ({', '.join(names)})"


def _print_problems(kind: str, colour: str, problems: Sequence[object], limit: int) -> None:
    lines = [printable(str(problem)) for problem in problems[:limit]]
    if len(problems) > limit:
        lines.append(f"and {len(problems) - limit:,} more, which --rows or --json shows")
    for line in lines:
        click.echo(f"{click.style(kind, fg=colour, bold=True)}: {line}", err=True)
