"""One report from two: what `sot` predicted, and what the compiler did."""

from __future__ import annotations

from collections.abc import Iterator
from os.path import basename

from attrs import evolve

from sot.engine.origins import is_installed
from sot.records.breaks import PREDICTED, UNMET, UNPREDICTED, Break
from sot.reporting.report import Report, Tally

NOT_VERIFIED = "NotVerified"
"""The `error` of a fallback for code that the compiler has not looked at."""
GIVEN_UP = "the compiler does not resume after it, and leaves the rest of the function uncompiled"


def compare(predicted: Report, real: Report, needs_simulation: bool = False) -> Report:
    """`predicted`, with each break marked by what `real` has on its line.

    Code that was not simulated leaves the report incomplete if it may hide breaks behind real ones,
    or if other checks need the simulation.
    """
    # What the plain code raises too is no fault of the compiler's.
    own = {(raised.file, raised.line) for raised in predicted.exceptions if not raised.handled}
    met = [found for found in real.breaks if not (found.raises and (found.file, found.line) in own)]
    asked = {compiler.target for compiler in real.compilers}
    breaks, waiting = list[Break](), dict(enumerate(predicted.breaks))
    for found in met:
        numbers = _predictions_of(found, predicted.breaks)
        breaks += [] if numbers else [found]
        for number in numbers:
            if number in waiting:
                breaks.append(_confirmed(waiting.pop(number), found))
    # One with no line is about a whole process, and not about what the simulator can do.
    doubts = [gap for gap in predicted.fallbacks if gap.error == NOT_VERIFIED or not gap.line]
    is_whole = real.complete and bool(asked) and not doubts
    breaks += _not_met([*waiting.values()], [*breaks], asked if is_whole else set())
    is_settled = is_whole and not met and not needs_simulation
    whole = evolve(
        predicted,
        breaks=[found for found in breaks if found.verified != UNMET],
        unmet=[found for found in breaks if found.verified == UNMET],
        fallbacks=[*real.fallbacks, *(() if is_settled else predicted.fallbacks)],
        compilers=[
            evolve(compiler, verified=True, checked="") if compiler.target in asked else compiler
            for compiler in predicted.compilers or real.compilers
        ],
    )
    return Tally([whole]).report()


def _predictions_of(real: Break, predictions: list[Break]) -> list[int]:
    """Those on its line; or else around it, since compilers differ on the line of a long call."""
    known = {n: found for n, found in enumerate(predictions) if found.target == real.target}
    near = {n: found for n, found in known.items() if found.file == real.file}
    numbers = [n for n, found in near.items() if found.line == real.line]
    numbers = numbers or [
        n for n, found in near.items() if found.line < real.line <= found.end_line
    ]
    if not numbers and is_installed(real.file):  # a rule may stand for a package's function
        calls = {(frame.file, frame.line) for path in real.stacks for frame in path.frames}
        numbers = [n for n, f in known.items() if (f.file, f.line) in calls and not f.hidden]
    if not numbers and real.raises and not real.stacks:  # it refused the arguments or the result
        name = real.function.rpartition("<locals>.")[2]
        numbers = [n for n, f in near.items() if f.function == name and not f.hidden][:1]
    shown = [n for n in numbers if not known[n].hidden]
    return shown if shown and not real.raises else (shown or numbers)[:1]


def _confirmed(prediction: Break, real: Break) -> Break:
    notes = prediction.notes
    if prediction.hidden:
        notes = tuple(note for note in notes if prediction.hidden_by not in note)
    return evolve(
        prediction, verified=PREDICTED, raises=real.raises, hidden=False, hidden_by="", notes=notes
    )


def _may_hide(real: Break, prediction: Break) -> bool:
    """Whether it was a surprise that made the compiler give up a frame that has the prediction."""
    if real.verified != UNPREDICTED or GIVEN_UP not in real.notes:
        return False
    name = prediction.function.rpartition(".")[2]
    frames = (frame for path in real.stacks for frame in path.frames)
    return any((frame.file, frame.function) == (prediction.file, name) for frame in frames)


def _not_met(predictions: list[Break], met: list[Break], asked: set[str]) -> Iterator[Break]:
    """A prediction is wrong only if the compiler got as far as its line."""
    for found in predictions:
        stops = [other for other in met if other.target == found.target]
        end = next((other for other in stops if other.raises or _may_hide(other, found)), None)
        if found.target not in asked or (found.hidden and stops):
            yield found
        elif end is not None:
            label = f"{basename(end.file)}:{end.line}"
            note = f"the compiler stopped at {label}, so it may not have got this far"
            yield evolve(found, hidden=True, hidden_by=label, notes=(*found.notes, note))
        else:
            yield evolve(found, verified=UNMET, hidden=False, hidden_by="", raises=False, notes=())
