"""The one table type. `table_outputs` and `html` render it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Protocol

from attrs import field, frozen

from sot.reporting.text import counted, printable

Cell = str | int | float | None
Row = Sequence[Cell]


class Rows(Protocol):
    """A list, or anything else that has a length and can be iterated more than once."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Row]: ...


@frozen
class Column:
    name: str
    format: str = ""
    """How numbers are shown to people, such as `.1%`. Exports hold the plain values."""
    brief: bool = True
    """False keeps the column out of the terminal."""
    sql_type: str = ""

    def show(self, cell: Cell) -> str:
        if cell is None:
            return ""
        if isinstance(cell, str):
            return printable(cell)
        return format(cell, self.format or (".6g" if isinstance(cell, float) else ""))


def _as_columns(columns: Iterable[Column | str]) -> tuple[Column, ...]:
    return tuple(Column(column) if isinstance(column, str) else column for column in columns)


@frozen
class Excerpt:
    """The part of a table that people are shown, as printable text."""

    headings: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    notes: list[str]


@frozen
class Table:
    """Rows under named columns, which every output of tables can write."""

    name: str
    """Names the SQL table, the CSV file and the JSON key."""
    title: str
    columns: tuple[Column, ...] = field(converter=_as_columns)
    rows: Rows
    notes: Sequence[str] = ()
    """What the rows say, in sentences."""
    brief: bool = True
    """False marks raw data, which the terminal only names."""

    @property
    def headings(self) -> list[str]:
        return [column.name for column in self.columns]

    def dicts(self) -> Iterator[dict[str, Cell]]:
        """Each row, keyed by column name."""
        headings = self.headings
        return (dict(zip(headings, row, strict=True)) for row in self.rows)

    def excerpt(self, limit: int | None, *, brief: bool = False) -> Excerpt:
        """The first `limit` rows, with a note if there are more."""
        rows = list(islice(self.rows, limit))
        shown = [(i, column) for i, column in enumerate(self.columns) if column.brief or not brief]
        notes = [printable(note) for note in self.notes]
        if len(rows) < len(self.rows):
            notes.insert(0, f"Showing {len(rows):,} of {counted(len(self.rows), 'row')}.")
        return Excerpt(
            headings=[printable(column.name) for _, column in shown],
            numeric=[any(isinstance(row[i], int | float) for row in rows) for i, _ in shown],
            rows=[[column.show(row[i]) for i, column in shown] for row in rows],
            notes=notes,
        )


def time_table(
    name: str, title: str, keys: Sequence[str], timings: Iterable[tuple[Row, int, float]]
) -> Table:
    """Add up `(key cells, count, milliseconds)` by key, slowest first. `share` is a fraction."""
    sums: dict[tuple[Cell, ...], tuple[int, float]] = {}
    for key, count, milliseconds in timings:
        calls, total = sums.get(tuple(key), (0, 0.0))
        sums[tuple(key)] = calls + count, total + milliseconds
    overall = sum(total for _, total in sums.values())
    rows = [
        (*key, calls, total, total / calls if calls else None, total / overall if overall else None)
        for key, (calls, total) in sorted(sums.items(), key=lambda item: -item[1][1])
    ]
    measures = (
        Column("count", ","),
        Column("total_ms", ",.3f"),
        Column("mean_ms", ",.4f"),
        Column("share", ".1%"),
    )
    return Table(name, title, (*keys, *measures), rows)
