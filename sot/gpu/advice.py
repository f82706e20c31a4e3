"""The likely cause of a status and the next step, from `data/advice.toml`."""

import functools
import tomllib
from pathlib import Path

import attrs

from sot.gpu.libraries import LIBRARIES


@attrs.frozen
class Advice:
    """Our own words on a status: its likely cause, and what to do next."""

    cause: str
    next_step: str
    asynchronous: bool = False


@functools.cache
def written_advice() -> dict[str, Advice]:
    """By status name, and by library for its rarely met statuses."""
    text = (Path(__file__).parent / "data" / "advice.toml").read_text(encoding="utf-8")
    return {
        name: Advice(row["cause"], row["next_step"], row.get("asynchronous", False))
        for row in tomllib.loads(text)["advice"]
        for name in row["for"]
    }


def advice_for(library: str, name: str | None, code: int | None, relative: str | None) -> Advice:
    """The advice for this name, else for a `relative` that means much the same, else in general."""
    written, title = written_advice(), LIBRARIES[library].title
    if code == 0:
        return Advice("This is not an error: the call succeeded.", "Look for a later status.")
    if name is None or code is None:
        what = f"{code} is an unknown" if name is None else f"{name} is an unknown"
        category = f" Its number puts it under {relative}." if library == "cudnn" else ""
        return Advice(
            f"{what} {title} status: neither the catalogue nor an installed header has it."
            + (category if relative else ""),
            "Check which library returned it. If that is a newer release, install its headers "
            "or point CUDA_HOME at them, and ask again.",
        )
    return written.get(name) or written.get(relative or library) or written[library]
