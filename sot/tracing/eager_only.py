"""Code that only an eager run reaches.

Real code is told that it is not being compiled. The answer is marked with the one that the
compiler would give, and where a branch on it would go the other way, all up to the point where
the two arms meet again is eager-only.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sot.decode import NULL, Listing, flow
from sot.simulator import Frame
from sot.simulator.marks import Mark, marked, watch
from sot.targets.flow import instructions

if TYPE_CHECKING:
    from sot.tracing.run import Run

_OPERATORS = "truth not_ or_ ior and_ iand xor eq ne is_ is_not"
_LOGIC = {id(bool), *(id(getattr(operator, name)) for name in _OPERATORS.split())}
_TRUTH_TESTS = ("BRANCH", "BRANCH_OR_POP", "TO_BOOL", "UNARY_NOT")
_MAX_FORESIGHT = 16


def _is_flag(value: Any) -> bool:
    return value is None or type(value) is bool


class WhenCompiled(Mark):
    """The value that this one would have under the compiler: a boolean, or None."""

    def __init__(self, run: Run, value: Any) -> None:
        self.run, self.value = run, value

    def placed(self, frame: Frame) -> None:
        _follower(frame, self.run)

    def derive(
        self, frame: Frame, function: Any, args: Sequence[Any], marks: Sequence[Mark | None]
    ) -> Mark | None:
        compiled = [
            m.value if type(m) is WhenCompiled else a for a, m in zip(args, marks, strict=True)
        ]
        identity = function is operator.is_ or function is operator.is_not
        if id(function) in _LOGIC and (identity or all(type(value) is bool for value in compiled)):
            return WhenCompiled(self.run, function(*compiled))
        return None

    def branch(self, frame: Frame, op: str, targets: Sequence[Any], taken: int) -> None:
        first = self.value is None if op == "BRANCH_ON_NONE" else self.value
        other = targets[not first]
        follower = _follower(frame, self.run)
        follower.end_step(frame)
        if other != taken and not frame.context.eager_only:
            depth, known = len(frame.stack), {}
            if op == "BRANCH_OR_POP" and bool(self.value) is targets[2]:
                depth, known = depth + 1, {depth: self.value}
            elif op == "BRANCH_OR_POP":
                depth -= 1
            follower.diverge(frame, taken, other, depth, known)


def answer(run: Run, frame: Frame, real: Any, compiled: Any) -> Any:
    """For a route to return: the true answer, marked with the compiler's."""
    return marked(frame, real, WhenCompiled(run, compiled))


def _follower(frame: Frame, run: Run) -> _Follower:
    state = watch(frame)
    if not isinstance(state.before_step, _Follower):
        state.before_step = follower = _Follower(run)
        state.is_idle = lambda: follower.context is None
    return state.before_step


class _Follower:
    """Watches one frame for the end of its eager-only stretch."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.context: Any = None
        """The frame's context before the stretch; None outside one."""
        self.meeting: frozenset[Any] | None = None
        self.shared_calls: frozenset[int] = frozenset()
        """Calls that the compiler's arm makes too, which are not eager-only for that reason."""
        self.arm = 0
        self.foreseen: dict[int, dict[int, Any]] = {}
        self.returned: Any = NULL

    def __call__(self, frame: Frame, op: str, arg: Any) -> None:
        if self.meeting is None:
            if self.context is not None:
                self.end_step(frame)
        else:
            if (op, frame.program.listing.positions[frame.at]) in self.meeting and (
                op != "RETURN_VALUE" or self.returned is NULL
            ):
                self._meet(frame)
            elif op == "RETURN_VALUE":
                self._leave(frame)
            elif self.shared_calls:
                eager_only = frame.at not in self.shared_calls
                frame.context = self.context.with_eager_only(eager_only)
        if self.context is None and op in _TRUTH_TESTS and frame.stack:
            mark = frame.watch.get(len(frame.stack) - 1, frame.stack[-1])
            if type(mark) is WhenCompiled:  # the real value may be an array
                self._begin(frame)

    def _begin(self, frame: Frame) -> None:
        self.context = frame.context
        frame.context = frame.context.with_eager_only(True)

    def end_step(self, frame: Frame) -> None:
        if self.meeting is None and self.context is not None:
            frame.context, self.context = self.context, None

    def diverge(
        self, frame: Frame, taken: int, arm: int, depth: int, known: dict[int, Any]
    ) -> None:
        listing, state = frame.program.listing, frame.watch
        key = (_Follower, frame.at, arm)
        if key not in frame.program.derived:
            # By position, because CPython copies short endings into both arms.
            reached = flow.reachable(listing, arm, avoiding=frame.at)
            frame.program.derived[key] = (
                frozenset((op, listing.positions[at]) for op, _, at in reached if op != "JUMP"),
                flow.calls_in_both_arms(listing, frame.at, taken, arm),
                list(_flags_stored(listing, arm)),
            )
        self.meeting, self.shared_calls, stored = frame.program.derived[key]
        self.arm = arm
        slots = [*enumerate(frame.stack[:depth]), *((~n, v) for n, v in enumerate(frame.locals))]
        for slot, value in slots:
            mark = state.get(slot, value)
            if type(mark) is WhenCompiled or _is_flag(value):
                known[slot] = mark.value if type(mark) is WhenCompiled else value
        for slot, name, flag in stored:
            self.run.compiled_flags[id(frame.locals[slot]), name] = flag
        self.foreseen, self.returned = _foresee(listing, arm, depth, known)
        self._begin(frame)

    def _meet(self, frame: Frame) -> None:
        known = self.foreseen.get(frame.at)
        if known is None:
            self.run.skipped_arm(frame, self.arm)
        for slot, compiled in (known or {}).items():
            if slot < len(frame.stack):
                real = frame.stack[slot] if slot >= 0 else frame.locals[~slot]
                mark = WhenCompiled(self.run, compiled) if real is not compiled else None
                frame.watch.put(slot, real, mark)
        self.meeting = None
        self.end_step(frame)

    def _leave(self, frame: Frame) -> None:
        if self.returned is NULL:
            self.run.skipped_arm(frame, self.arm)
        known = self.returned is not NULL and self.returned is not frame.stack[-1]
        mark = WhenCompiled(self.run, self.returned) if known else None
        frame.watch.put(len(frame.stack) - 1, frame.stack[-1], mark)


def _foresee(
    listing: Listing, at: int, depth: int, known: dict[int, Any]
) -> tuple[dict[int, dict[int, Any]], Any]:
    """Follow the compiler's arm while it only moves flags about.

    Returns the flags known at each offset on the way, and the flag that the arm returns, or NULL.
    """
    foreseen: dict[int, dict[int, Any]] = {}
    pending = list(listing.block(at))
    while pending and len(foreseen) < _MAX_FORESIGHT:
        op, arg, at = pending.pop(0)
        foreseen.setdefault(at, dict(known))
        if op == "JUMP" and arg > at:
            pending = list(listing.block(arg))
        elif (op == "LOAD_CONST" and _is_flag(arg)) or (op == "LOAD_FAST" and ~arg in known):
            known[depth] = arg if op == "LOAD_CONST" else known[~arg]
            depth += 1
        elif op == "STORE_FAST" and depth - 1 in known:
            depth -= 1
            known[~arg] = known.pop(depth)
        else:
            return foreseen, known.get(depth - 1, NULL) if op == "RETURN_VALUE" else NULL
    return foreseen, NULL


def _flags_stored(listing: Listing, arm: int) -> Iterator[tuple[int, str, Any]]:
    """Each `local.name = flag` at the start of an arm."""
    block = listing.block(arm)
    for value, owner, store in zip(block, block[1:], block[2:], strict=False):
        ops = value[0], owner[0], store[0]
        if ops == ("LOAD_CONST", "LOAD_FAST", "STORE_ATTR") and _is_flag(value[1]):
            yield owner[1], store[1], value[1]


def is_behind_a_flag(run: Run, innermost: Frame) -> bool:
    """Whether a branch on an attribute that the compiler's arm would have set keeps it from here.

    Asked only when a rule applies, so that reading attributes costs nothing.
    """
    names = {name for _, name in run.compiled_flags}
    for frame in innermost.callers() if names else ():
        if names.isdisjoint(frame.code.co_names):
            continue
        listing, code = frame.program.listing, instructions(frame)
        tests = [instruction for instruction in code if instruction[0] != "TO_BOOL"]
        for owner, load, (op, arms, at) in zip(tests, tests[1:], tests[2:], strict=False):
            if (owner[0], load[0], op) == ("LOAD_FAST", "LOAD_ATTR", "BRANCH"):
                flag = run.compiled_flags.get((id(frame.locals[owner[1]]), load[1]), NULL)
                if flag is NULL:
                    continue
                taken, other, before = (
                    any(step[2] == frame.at for step in flow.reachable(listing, start, at))
                    for start in (arms[not flag], arms[bool(flag)], 0)
                )
                if other and not taken and not before:
                    return True
    return False
