"""Look a status up by number or name: in the shipped table, then in the installed headers."""

import csv
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

from sot.gpu.advice import advice_for
from sot.gpu.installed import installed_entries
from sot.gpu.libraries import LIBRARIES, StatusEntry
from sot.gpu.status import GpuStatus


def read_table(name: str) -> list[dict[str, str]]:
    """The rows of one of the tables in `data/`."""
    with (Path(__file__).parent / "data" / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


@functools.cache
def shipped_entries() -> tuple[StatusEntry, ...]:
    """By library, newest release first; a number's own name comes before its aliases."""
    rows = read_table("codes.tsv")
    return tuple(StatusEntry(r["library"], r["version"], r["name"], int(r["code"])) for r in rows)


@functools.cache
def _shipped_for(library: str) -> tuple[StatusEntry, ...]:
    return tuple(entry for entry in shipped_entries() if entry.library == library)


def _sources(library: str) -> Iterator[tuple[StatusEntry, ...]]:
    yield _shipped_for(library)
    # Headers are read only for what the table lacks: they may be of a newer release.
    yield installed_entries(library)


def entries_of(library: str) -> list[StatusEntry]:
    return [entry for entries in _sources(library) for entry in entries]


def name_of_code(library: str, code: int) -> str | None:
    names = (e.name for entries in _sources(library) for e in entries if e.code == code)
    return next(names, None)


def status_of_code(library: str, code: int) -> GpuStatus:
    """An unknown number is kept, and has no name."""
    return explained(library, name_of_code(library, code), code)


def status_of_name(library: str, name: str) -> GpuStatus:
    """An unknown name is kept, and has no number."""
    for entries in _sources(library):
        named = [entry for entry in entries if entry.name == name]
        if not named:
            continue
        # A library never prints an alias, so a release where the name is one is less likely.
        likeliest = min(named, key=lambda entry: name_of_code(library, entry.code) != name)
        numbers = {entry.code: entry.major for entry in reversed(named)}
        codes = tuple((major, code) for code, major in numbers.items())
        return explained(library, name, likeliest.code, codes if len(codes) > 1 else ())
    return explained(library, name, None)


def explained(
    library: str, name: str | None, code: int | None, codes: tuple[tuple[str, int], ...] = ()
) -> GpuStatus:
    """The status, with the advice for it or else for its nearest relative."""
    relative = None
    if code is not None and library == "cuda_driver":
        relative = name_of_code("cuda_runtime", code)
    elif code is not None and library == "cudnn" and code >= 2000:
        relative = name_of_code(library, code // 1000 * 1000)  # its category, in cuDNN 9
    advice = advice_for(library, name, code, relative)
    return GpuStatus(
        library=library,
        name=name,
        code=code,
        codes=codes,
        cause=advice.cause,
        next_step=advice.next_step,
        asynchronous=advice.asynchronous,
    )


def merged(from_headers: Iterable[StatusEntry]) -> list[StatusEntry]:
    """The shipped table brought up to date: each major version keeps every name it has had."""
    newest: dict[tuple[str, str, str], StatusEntry] = {}
    for entry in sorted([*from_headers, *shipped_entries()], key=_table_order):
        newest.setdefault((entry.library, entry.major, entry.name), entry)
    return list(newest.values())


def _table_order(entry: StatusEntry) -> tuple[int, list[int]]:
    newest_first = [-int(part) for part in entry.version.split(".") if part]
    return list(LIBRARIES).index(entry.library), newest_first


def as_table(entries: Iterable[StatusEntry]) -> str:
    """The text of `data/codes.tsv`. It leaves the descriptions out, as they are NVIDIA's."""
    rows = (f"{e.library}\t{e.version}\t{e.name}\t{e.code}\n" for e in entries)
    return "library\tversion\tname\tcode\n" + "".join(rows)
