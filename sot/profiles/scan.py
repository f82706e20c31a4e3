"""One pass over a folder: its files, the options, and what the readers have found so far."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen
from attrs.converters import optional
from attrs.validators import ge

from sot.profiles.errors import ProfileError, from_os_error
from sot.profiles.inspection import Inspection, PathLike
from sot.reporting.plots import Plot
from sot.reporting.tables import Table

Progress = Callable[[str, int, int], object]
_MARKERS = (".done", ".complete")  # empty files that say a slice was closed, or read


@frozen(kw_only=True)
class ScanOptions:
    """The keywords that every `read_*` function takes."""

    top: int = field(default=10, validator=ge(1))
    """How many overflow events to read, earliest first."""
    float16: bool = False
    """Check every dump for float16 saturation, even where there are overflow events."""
    op: str | None = None
    """Check the dumps of this operator alone."""
    save_tensors: Path | None = field(default=None, converter=optional(Path))
    """A folder for each summarised tensor as `.npy`, and each Opdebug record as JSON."""
    device: int | None = None
    """Read the MindSpore files of this device alone."""
    steps: tuple[int, int] | None = None
    """The first and last step of the CPU utilization."""
    progress: Progress = lambda name, done, total: None
    """Called on long reads with a file's name, how much of it is done, and how much there is."""


class Scan:
    """One reading of a folder. Readers claim their files from it, and add tables and errors."""

    def __init__(self, path: Path, options: ScanOptions) -> None:
        self.path = path
        self.options = options
        self.errors: list[ProfileError] = []
        self.warnings: list[str] = []
        self._tables: list[tuple[Path, Table, Plot | None]] = []
        self._claimed: set[Path] = set()
        try:
            path.stat()
        except OSError as error:
            raise from_os_error(path, error) from None
        self.root = path if path.is_dir() else path.parent
        self.files = self.walk(path) if path.is_dir() else [path]

    def walk(self, top: Path) -> list[Path]:
        """Every file under `top`, in order. Links are followed, and no folder is read twice."""

        def report(error: OSError) -> None:
            self.errors.append(from_os_error(Path(error.filename), error))

        files: list[Path] = []
        seen = {str(parent) for parent in top.resolve().parents}
        pending = [top]
        for start in pending:  # links come last, so that a folder goes by its real name
            for folder, folders, names in os.walk(start, onerror=report):
                if (real := os.path.realpath(folder)) in seen:
                    folders.clear()
                    continue
                seen.add(real)
                pending += filter(os.path.islink, (Path(folder, name) for name in sorted(folders)))
                files += (Path(folder, name) for name in names if not name.endswith(_MARKERS))
        return sorted(files)

    def find(self, pattern: str) -> Iterator[tuple[Path, re.Match[str]]]:
        """Claim the files whose whole name matches. A group named `device` obeys that option."""
        fullmatch = re.compile(pattern, re.ASCII).fullmatch
        for file in self.files:
            if match := fullmatch(file.name):
                device = match.groupdict().get("device")
                if device is None or self.options.device in (None, int(device)):
                    yield self.claim(file), match

    def claim(self, file: Path) -> Path:
        """Take `file` off the list of those that nothing read."""
        self._claimed.add(file)
        return file

    @contextmanager
    def skipping_errors(self) -> Iterator[None]:
        """A `ProfileError` ends the block and is recorded."""
        try:
            yield
        except ProfileError as error:
            self.errors.append(error.with_traceback(None))

    def warn(self, file: Path, message: str) -> None:
        self.warnings.append(f"{file}: {message}")

    def warn_of_missing(self, slices: Iterable[Path]) -> None:
        for before, after in pairwise(slices):
            if slice_number(after) - slice_number(before) > 1:
                self.warn(after, f"follows slice {slice_number(before)}: slices may be missing")

    def relative(self, file: Path) -> str:
        return os.path.relpath(file, self.root)

    def add(self, folder: Path, table: Table, plot: Plot | None = None) -> None:
        self._tables.append((folder, table, plot))

    def finish(self) -> Inspection:
        """A table whose name arises in several folders gets its folder as a suffix."""
        result = Inspection(
            self.path.absolute(),
            errors=list({str(error): error for error in self.errors}.values()),
            warnings=list(dict.fromkeys(self.warnings)),
            unread=[file for file in self.files if file not in self._claimed],
        )
        uses = Counter(table.name for _, table, _ in self._tables)
        taken: Counter[str] = Counter()
        for folder, table, plot in self._tables:
            name, title, where = table.name, table.title, self.relative(folder)
            if where not in (".", ".."):
                title = f"{title}, in {where}"
                if uses[name] > 1:
                    name = f"{name}_{_identifier(where)}"
            taken[name.lower()] += 1  # SQLite and some file systems ignore case
            if taken[name.lower()] > 1:
                name = f"{name}__{taken[name.lower()]}"
            result.tables[name] = evolve(table, name=name, title=title)
            if plot:
                result.plots[name] = plot
        return result


def _identifier(text: str) -> str:
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))[-100:]


class reader:
    """Turns a function that fills a `Scan` into one that reads a path."""

    def __init__(self, fill: Callable[[Scan], None]) -> None:
        self.fill = fill
        self.__doc__ = fill.__doc__

    def __call__(self, path: PathLike, **options: Any) -> Inspection:
        scan = Scan(Path(path), ScanOptions(**options))
        self.fill(scan)
        return scan.finish()


def in_slice_order(files: Iterable[Path]) -> list[Path]:
    return sorted(files, key=slice_number)


def slice_number(file: Path) -> int:
    return int(file.name.rpartition("_")[2])
