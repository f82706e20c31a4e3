"""Tables for the terminal, JSON, spreadsheets and SQLite."""

from __future__ import annotations

import csv
import json
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, nullcontext
from itertools import islice
from typing import TYPE_CHECKING

from sot.reporting.files import replacing, replacing_text
from sot.reporting.tables import Cell, Table
from sot.reporting.text import printable

if TYPE_CHECKING:
    import sqlite3

    from rich.console import RenderableType

_FORMULA_STARTS = ("=", "+", "-", "@")
_OURS = "/* written by sot */)"
"""How the definition of our tables ends, until someone adds a column. SQLite keeps that text."""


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


def check_csv(table: Table, path: str | os.PathLike[str]) -> None:
    """Refuse a file that is there already, unless it has this table's headings."""
    if os.path.isfile(path):
        with open(path, encoding="utf-8", errors="replace", newline="") as file:
            headings = next(csv.reader([file.readline(100_000)]), [])
        if headings and headings != [*map(_inert, table.headings)]:
            raise FileExistsError(f"{os.fspath(path)} holds something else, and would be lost")


def write_sqlite(tables: Iterable[Table], path: str | os.PathLike[str]) -> None:
    """Put all these tables in the database, or none. Integers past 64 bits are stored as text.

    Only a table that an earlier call wrote is replaced. All else in the database stays.
    """
    import sqlite3

    with (
        nullcontext(path) if os.path.isfile(path) else replacing(path) as file,
        closing(sqlite3.connect(os.path.abspath(file), isolation_level=None)) as database,
    ):
        try:
            if os.path.getsize(file) == 1:  # which SQLite takes for an empty database
                raise sqlite3.DatabaseError("file is not a database")
            database.execute("BEGIN IMMEDIATE")
            written: set[str] = set()
            for table in tables:
                _write_table(database, table, may_replace=table.name.lower() not in written)
                written.add(table.name.lower())
            database.execute("COMMIT")
        except sqlite3.Error as error:
            raise type(error)(f"{os.fspath(path)}: {error}") from None


def _write_table(database: sqlite3.Connection, table: Table, may_replace: bool) -> None:
    name = _identifier(table.name)
    query = "SELECT type, sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND sql NOTNULL"
    earlier = database.execute(query, [printable(table.name)]).fetchall()
    if may_replace and any(kind == "table" and sql.endswith(_OURS) for kind, sql in earlier):
        database.execute(f"DROP TABLE {name}")
    columns = (f"{_identifier(column.name)} {column.sql_type}" for column in table.columns)
    database.execute(f"CREATE TABLE {name} ({', '.join(columns)} {_OURS}")
    insert = f"INSERT INTO {name} VALUES ({', '.join('?' * len(table.columns))})"
    for row in table.rows:
        try:
            database.execute(insert, row)
        except (OverflowError, UnicodeEncodeError):
            database.execute(insert, [_storable(cell) for cell in row])
    for kind, sql in earlier:
        if kind != "table":  # the user's indexes and triggers, which went with it
            database.execute(sql)


def _identifier(name: str) -> str:
    return '"' + printable(name).replace('"', '""') + '"'


def _storable(cell: Cell) -> Cell:
    if isinstance(cell, str):
        return cell.encode(errors="backslashreplace").decode()
    return str(cell) if isinstance(cell, int) and not -(2**63) <= cell < 2**63 else cell
