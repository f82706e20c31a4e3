"""A frame as it would be under the compiler, and the steps that it can take with no dry run.

Most arms only move flags about. A dry run would take longer to load than a small model to trace.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from attrs import define, field

from sot.decode import NULL, flow
from sot.engine import routes
from sot.engine.arms.differences import CELL, Differences
from sot.libraries.adapter import adapters_in_use
from sot.libraries.callees import identify
from sot.simulator import Frame, Thrown
from sot.simulator.instrument import OP_OF, Instrument, call_operands
from sot.simulator.kinds import SCALARS, is_class
from sot.simulator.marks import Mark
from sot.simulator.program import HANDLERS, Stack, Step

if TYPE_CHECKING:
    from sot.engine.run import Run

CALLS = ("CALL", "CALL_KW", "CALL_EX")
ENDS = ("RETURN_VALUE", "YIELD_VALUE")
MOVES = frozenset(
    ("LOAD_CONST", "LOAD_FAST", "STORE_FAST", "LOAD_CLOSURE", "COPY", "SWAP", "POP_TOP", "JUMP")
)
TESTS = ("BRANCH", "BRANCH_OR_POP", "TO_BOOL", "UNARY_NOT")
_FOR_ANY_VALUE = MOVES | {"IS_OP", "BRANCH_ON_NONE", "BUILD_TUPLE", "BUILD_LIST"}
_FOR_ANY_VALUE |= {"BUILD_CONST_KEY_MAP"}
_FILLERS = {
    "MAP_ADD": 2,
    **dict.fromkeys(("LIST_APPEND", "LIST_EXTEND", "SET_ADD", "SET_UPDATE"), 1),
    **dict.fromkeys(("DICT_UPDATE", "DICT_MERGE"), 1),
}
"""The ops that change a container further down the stack, and how many values they pop."""
_READERS: dict[str, tuple[tuple[type, ...], int, int | None]] = {
    "DICT_MERGE": ((dict,), -1, None),
    "CONTAINS_OP": ((dict,), -1, -2),
    "BINARY_SUBSCR": ((dict, tuple, list), -2, -1),
    **dict.fromkeys(("LIST_EXTEND", "LIST_TO_TUPLE", "UNPACK_SEQUENCE"), ((tuple, list), -1, None)),
}
"""The ops that only read a container: its plain classes, its slot, and that of the key."""
_OPERAND_COUNTS = {
    **dict.fromkeys((*MOVES, "LOAD_GLOBAL", "LOAD_DEREF", "MAKE_CELL", "COPY_FREE_VARS"), 0),
    **dict.fromkeys((*flow.BRANCHES, *TESTS, *ENDS), 1),
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD", "FOR_ITER", "GET_ITER"), 1),
    **dict.fromkeys(("STORE_SUBSCR", "CALL_SUPER", "MATCH_CLASS", "NATIVE"), 3),
}
_MAX_STEPS = 200

Stop = Callable[[Step], bool]


@define
class Ghost:
    """The state of a frame in the compiler's arm."""

    locals: list[Any]
    stack: Stack
    steps: list[Step]
    """What is left of the current block, without the steps that `sot` adds."""
    settings: dict[Hashable, object]
    """The modes that it is in, like `no_grad`."""
    marks: dict[int, tuple[Any, Mark]] = field(factory=dict)

    @property
    def op(self) -> str:
        return OP_OF[self.steps[0][0]]

    def copy(self) -> Ghost:
        return Ghost(self.locals[:], self.stack[:], self.steps[:], self.settings, dict(self.marks))


def real_settings(run: Run) -> dict[Hashable, object]:
    """Those of the library whose compiler is the target."""
    adapter = run.differences.adapter
    if adapter is None or adapter.target != run.target.name:
        fitting = (found for found in adapters_in_use() if found.target == run.target.name)
        adapter = run.differences.adapter = next(fitting, None)
    return adapter.settings() if adapter else {}


def plain(steps: Iterable[Step]) -> list[Step]:
    return [step for step in steps if step[0] in OP_OF]


class Haunting:
    """Lends a frame to a ghost. It stays the same object, by which the targets know it."""

    def __init__(self, frame: Frame, ghost: Ghost) -> None:
        self._frame, self._real = frame, dict(vars(frame))
        frame.locals, frame.stack = ghost.locals, ghost.stack
        frame.watch = frame.on_exit = None
        frame.context = frame.context.with_state(eager_only=False, is_judged=True)

    def __enter__(self) -> None: ...

    def __exit__(self, *_: object) -> None:
        self._frame.__dict__ = {**self._real, "ledger": self._frame.ledger}


def operands(op: str, arg: Any, stack: Stack) -> Stack:
    """The values that an op may use. Too many for some, which only costs time."""
    if op in _OPERAND_COUNTS:
        count = _OPERAND_COUNTS[op]
    elif op in CALLS:
        count = 2 + (1 + arg if op == "CALL_EX" else arg + (op == "CALL_KW"))
    elif op in _FILLERS:
        count = _FILLERS[op] + arg
    elif op.startswith("BUILD_") and type(arg) is int:
        count = 2 * arg if op == "BUILD_MAP" else arg + (op == "BUILD_CONST_KEY_MAP")
    else:
        count = 2
    return stack[-count:] if count else []


def unshare(differences: Differences, op: str, arg: Any, stack: Stack) -> None:
    """A display or comprehension that is being filled may be the real frame's too."""
    if op in _FILLERS:
        slot = -_FILLERS[op] - arg
        if id(stack[slot]) not in differences.own:
            stack[slot] = differences.adopt(stack[slot].copy())


class Invocation(NamedTuple):
    function: Any
    args: list[Any]
    kwargs: dict[str, Any]


def invocation(op: str, arg: Any, stack: Stack) -> Invocation | None:
    """The call that an op is about to make, if it is one and its arguments can be seen."""
    if op not in CALLS:
        return None
    starred = stack[-1 - arg :] if op == "CALL_EX" else ()
    is_plain = all(value is NULL or type(value) in (tuple, list, dict) for value in starred)
    return Invocation(*call_operands(stack, op, arg)) if is_plain else None


def holder_of(frame: Frame, owner: object) -> Any:
    """Where `Differences` has the attributes of `owner`."""
    found = None if is_class(owner) else frame.machine.kind(type(owner)).instance_dict(owner)
    return owner if found is None else found


def foresee(run: Run, frame: Frame, ghost: Ghost, stop: Stop) -> bool:
    """Take `ghost` up to a step that `stop` accepts. False if only a dry run gets further."""
    instruments = ghost_instruments(run)
    with Haunting(frame, ghost):
        for _ in range(_MAX_STEPS):
            if stop(ghost.steps[0]):
                return True
            handler, arg, frame.at = ghost.steps[0]
            op, before, target = OP_OF[handler], ghost.stack[:], None
            if ghost.marks:
                return False
            try:
                if _is_harmless(run.differences, op, arg, ghost.stack):
                    unshare(run.differences, op, arg, ghost.stack)
                    target = handler(frame, ghost.stack, arg)
                elif op not in _SHORTCUTS or not _SHORTCUTS[op](run, frame, ghost.stack, arg):
                    return False
            except Thrown:
                ghost.stack[:] = before
                return False
            for instrument in instruments:  # so that guards know what a value decides here
                hooks = instrument.hooks.get(op, ())
                for hook, stack in zip(hooks, (before, frame.stack), strict=False):
                    if hook is not None:
                        hook(instrument, frame, stack, arg)
            if op in ("BUILD_MAP", "BUILD_LIST", "BUILD_CONST_KEY_MAP"):
                run.differences.adopt(ghost.stack[-1])
            ghost.steps = ghost.steps[1:] if target is None else plain(frame.program.blocks[target])
    return False


def ghost_instruments(run: Run) -> list[Instrument]:
    return [i for i in run.instruments.values() if isinstance(i, Instrument) and i.sees_ghosts]


def _is_harmless(differences: Differences, op: str, arg: object, stack: Stack) -> bool:
    """Whether the op's own handler changes nothing, calls nothing and meets no rule."""
    if op in _FOR_ANY_VALUE:
        return True
    used = operands(op, arg, stack)
    if op in TESTS or op == "BINARY":
        return all(id(type(value)) in SCALARS for value in used)
    if op == "BUILD_MAP":
        return all(type(key) is str for key in used[::2])
    if op not in _READERS:
        return False
    classes, slot, key = _READERS[op]
    is_plain = type(stack[slot]) in classes and id(stack[slot]) not in differences.containers
    return is_plain and (key is None or type(stack[key]) in (str, int))


def _load_global(run: Run, frame: Frame, stack: Stack, name: str) -> bool:
    if type(frame.globals) is not dict:
        return False
    if run.differences.holds(frame.globals, name):
        stack.append(run.differences.read(frame.globals, name, NULL))
    else:
        HANDLERS["LOAD_GLOBAL"](frame, stack, name)
    return True


def _load_deref(run: Run, frame: Frame, stack: Stack, slot: int) -> bool:
    if run.differences.holds(frame.locals[slot], CELL):
        stack.append(run.differences.read(frame.locals[slot], CELL, NULL))
    else:
        HANDLERS["LOAD_DEREF"](frame, stack, slot)
    return True


def _load_attr(run: Run, frame: Frame, stack: Stack, name: str) -> bool:
    owner, machine = stack[-1], frame.machine
    kind = machine.kind(type(owner))
    inherited = kind.lookup(name)
    if inherited is not NULL and id(type(inherited)) not in SCALARS:
        return False
    if any(is_class(holder) for holder, _ in run.differences.named.get(name, {}).values()):
        return False
    if kind.getattribute is type.__getattribute__:
        value = machine.kind(owner).lookup(name)
        value = value if type(value) is FunctionType or id(type(value)) in SCALARS else NULL
    elif kind.getattribute in (object.__getattribute__, ModuleType.__getattribute__):
        namespace = kind.instance_dict(owner)
        value = run.differences.read(namespace, name, dict.get(namespace or {}, name, inherited))
    else:
        return False
    if value is NULL or run.arrays.adapter_of(owner):
        return False
    if name not in machine.tracked.get(id(owner), (name,)):
        run.reader.read_attribute(frame, owner, name)
    stack[-1] = value
    return True


def _store_attr(run: Run, frame: Frame, stack: Stack, name: str) -> bool:
    value, owner = stack[-2:]
    kind = frame.machine.kind(type(owner))
    namespace, found = kind.instance_dict(owner), kind.lookup(name)
    is_plain = found is NULL or id(type(found)) in SCALARS
    if not is_plain or kind.lookup("__setattr__") is not object.__setattr__ or namespace is None:
        return False
    if run.arrays.adapter_of(owner):
        return False
    routes.judged(run, _SETATTR, lambda *call: None)(frame, setattr, [owner, name, value], None)
    run.differences.write(namespace, name, value)
    del stack[-2:]
    return True


def _call(run: Run, frame: Frame, stack: Stack, count: int) -> bool:
    call = invocation("CALL", count, stack)
    if call is None or call.function is not type or len(call.args) != 1:
        return False
    if run.arrays.adapter_of(call.args[0]) or run.differences.is_unknown(call.args[0]):
        return False
    stack[-count - 2 :] = [type(call.args[0])]
    return True


_SETATTR = identify(setattr)
_SHORTCUTS: dict[str, Callable[[Run, Frame, Stack, Any], bool]] = {
    "LOAD_GLOBAL": _load_global,
    "LOAD_DEREF": _load_deref,
    "LOAD_ATTR": _load_attr,
    "STORE_ATTR": _store_attr,
    "CALL": _call,
}
