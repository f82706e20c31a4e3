"""`sot verify`: run a program under the real compiler, then as `sot run` does, and compare."""

from functools import partial
from typing import Any

import click

from sot.cli import Handover, run
from sot.cli._delivery import Delivery, Failure
from sot.cli._terminal import Terminal
from sot.cli.runner.rehearsal import rehearse
from sot.cli.runner.session import Session
from sot.records.coverage import Fallback
from sot.reporting.report import Report
from sot.reporting.text import printable
from sot.verifying.comparison import NOT_VERIFIED, compare


@click.command(
    "verify", params=[*run.command.params], context_settings=run.command.context_settings
)
def command(**given: Any) -> None:
    """Run a Python program twice, and report the real compiler's graph breaks.

    The first run is under the compiler's front end, with no code generation, and its output is
    not shown. The second is that of `sot run`. So what the program does to files happens twice.
    The report marks which breaks were predicted, and which predictions were not met.

    \b
    sot verify train.py --steps 2
    sot verify --fail-on-break -o report.sarif train.py
    """
    given["every_call"] = True
    raise Handover(partial(_verify, *run.planned(**given)))


def _verify(session: Session, delivery: Delivery) -> int:
    stderr, name = Terminal(2), printable(session.program.name)
    click.echo(f"sot: running {name} twice: silently under the real compiler, then traced", stderr)
    try:
        first = rehearse(session)
    except OSError as error:
        Failure(f"cannot start the first run: {error.strerror}").show(stderr)
        return Failure.exit_code
    session.prepare = first.preparation()
    is_probed = bool(session.options.get("numerics") or session.options.get("profile"))

    def compared(predicted: Report) -> Report:
        real = first.report or Report()
        if first.ending:
            message = f"the run under the real compiler ended early, with {first.ending}"
            cut = Fallback(file=session.program.name, line=0, error=NOT_VERIFIED, message=message)
            real += Report(fallbacks=[cut])
            if all(process.ending != first.ending for process in predicted.processes):
                lines = "".join(f"  {printable(line)}\n" for line in first.last_words.splitlines())
                click.echo(f"sot: {message}:\n{lines}", stderr)
        return compare(predicted, real, is_probed)

    return run.perform(session, delivery, compared)
