"""What was read from a profile, and the ways to write it out."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from attrs import Factory, define

from sot.profiles.errors import ProfileError
from sot.reporting import html, table_outputs
from sot.reporting.files import replacing_text
from sot.reporting.plots import Plot
from sot.reporting.tables import Table

PathLike = str | os.PathLike[str]


class OutputInsideInputError(ValueError):
    """An output would land among the files that are being read."""


def check_output(path: Path, output: Path) -> None:
    """Refuse an output file that is under the folder `path`, or beside the file `path`."""
    folder = Path(os.path.realpath(output)).parent
    source = Path(os.path.realpath(path))
    is_beside = source.is_file() and folder == source.parent
    if folder.is_relative_to(source) or is_beside or _is_linked_from(source, output):
        raise OutputInsideInputError(
            f"{output.parent} is part of the input, which is never written to: "
            "choose an output outside it"
        )


def _is_linked_from(folder: Path, output: Path) -> bool:
    if not os.path.isfile(output):
        return False
    target, seen, waiting = Path(os.path.realpath(output)), {folder}, [folder]
    while waiting:
        for parent, folders, files in os.walk(waiting.pop()):
            links = filter(os.path.islink, (Path(parent, name) for name in folders + files))
            new = {Path(os.path.realpath(link)) for link in links} - seen
            seen |= new
            waiting += new
    return any(map(target.is_relative_to, seen))


@define
class Inspection:
    """The result of reading a profile: its tables and plots, and what could not be read."""

    path: Path
    tables: dict[str, Table] = Factory(dict)
    plots: dict[str, Plot] = Factory(dict)
    """By the name of the table that each illustrates."""
    errors: list[ProfileError] = Factory(list)
    """One for each thing that was skipped. All else is in `tables`."""
    warnings: list[str] = Factory(list)
    unread: list[Path] = Factory(list)
    """Files of no known kind, or of another device than the one asked for."""

    def json_pieces(self) -> Iterator[str]:
        """The text of one JSON object, in pieces."""
        errors = [
            {"type": type(e).__name__, "file": str(e.file), "place": e.place, "cause": e.cause}
            for e in self.errors
        ]
        head = {
            "format": 1,
            "complete": not self.errors,
            "errors": errors,
            "warnings": self.warnings,
            "unread": [str(file) for file in self.unread],
            "notes": {name: table.notes for name, table in self.tables.items() if table.notes},
        }
        yield json.dumps(head).removesuffix("}") + ', "tables": '
        yield from table_outputs.json_pieces(self.tables.values())
        yield "}\n"

    def write_html(self, file: PathLike) -> None:
        with replacing_text(self._outside(file)) as page:
            page.write(html.render("inspection.html", inspection=self))

    def write_csv(self, folder: PathLike) -> None:
        """One `<table name>.csv` for each table."""
        files = {self._outside(Path(folder, f"{name}.csv")): t for name, t in self.tables.items()}
        for act in (table_outputs.check_csv, table_outputs.write_csv):
            for file, table in files.items():
                act(table, file)

    def write_sqlite(self, file: PathLike) -> None:
        table_outputs.write_sqlite(self.tables.values(), self._outside(file))

    def _outside(self, file: PathLike) -> PathLike:
        check_output(self.path, Path(file))
        return file
