"""Tables for the terminal, JSON, spreadsheets and SQLite."""

from __future__ import annotations

import csv
import json
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING

from sot.reporting.files import replacing, replacing_text
from sot.reporting.tables import Cell, Table
from sot.reporting.text import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_FORMULA_STARTS = ("=", "+", "-", "@")


def for_terminal(table: Table, limit: int | None = 20) -> RenderableType:
    """The title, the first `limit` rows and the notes, for a `rich` console to print."""
    from rich import box
    from rich.console import Group
    from rich.table import Table as Grid
    from rich.text import Text

    excerpt = table.excerpt(limit, brief=True)
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading, numeric in zip(excerpt.headings, excerpt.numeric, strict=True):
        grid.add_column(Text(heading), justify="right" if numeric else "left", overflow="fold")
    for row in excerpt.rows:
        grid.add_row(*map(Text, row))
    title = Text(printable(table.title), "bold cyan")
    return Group(title, *([grid] if excerpt.rows else []), *map(Text, excerpt.notes))


def json_pieces(tables: Iterable[Table]) -> Iterator[str]:
    """The text of `{table name: [row as an object, ...]}`, in pieces of bounded size.

    JSON has no infinity or NaN, so those are written as strings.
    """
    yield "{"
    for index, table in enumerate(tables):
        yield f"{',' if index else ''}\n{json.dumps(table.name)}: ["
        rows, separator = table.dicts(), ""
        while batch := list(islice(rows, 1000)):
            try:
                text = json.dumps(batch, allow_nan=False)
            except ValueError:
                text = json.dumps([{key: _json_cell(row[key]) for key in row} for row in batch])
            yield separator + text[1:-1]
            separator = ",\n"
        yield "]"
    yield "\n}"


def _json_cell(cell: Cell) -> Cell:
    return str(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell


def write_csv(table: Table, path: str | os.PathLike[str]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with replacing_text(path) as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, table.headings))
        writer.writerows(
            [_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in table.rows
        )


def _inert(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def write_sqlite(tables: Iterable[Table], path: str | os.PathLike[str]) -> None:
    """Replace `path` with a database of these tables. Integers past 64 bits are stored as text."""
    import sqlite3

    with replacing(path) as draft, closing(sqlite3.connect(draft)) as database:
        database.execute("PRAGMA journal_mode = OFF")  # a failed draft is thrown away whole
        for table in tables:
            name = _identifier(table.name)
            columns = (f"{_identifier(column.name)} {column.sql_type}" for column in table.columns)
            database.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
            insert = f"INSERT INTO {name} VALUES ({', '.join('?' * len(table.columns))})"
            for row in table.rows:
                try:
                    database.execute(insert, row)
                except (OverflowError, UnicodeEncodeError):
                    database.execute(insert, [_storable(cell) for cell in row])
        database.commit()


def _identifier(name: str) -> str:
    return '"' + printable(name).replace('"', '""') + '"'


def _storable(cell: Cell) -> Cell:
    if isinstance(cell, str):
        return cell.encode(errors="backslashreplace").decode()
    return str(cell) if isinstance(cell, int) and not -(2**63) <= cell < 2**63 else cell
