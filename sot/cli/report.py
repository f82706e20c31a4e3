"""`sot report`: show, merge, convert and gate saved reports."""

import os
from typing import Any

import click

from sot.cli._delivery import Delivery, delivery_options, load
from sot.reporting.report import Tally


@click.command("report")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@delivery_options
def command(files: tuple[str, ...], **options: Any) -> None:
    """Show, merge or convert saved JSON reports.

    \b
    sot report report.json -o report.html
    sot report report.rank*.json --baseline known.json
    """
    delivery = Delivery.checked(**options, inputs=files)
    distinct = {os.path.realpath(file): file for file in files}
    raise SystemExit(delivery.deliver(Tally(map(load, distinct.values())).report()))
