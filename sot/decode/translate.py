"""Real opcodes to neutral instructions, one basic block at a time.

`Bytecode.from_code` converts a whole code object, which for a small model takes longer than
all the rest of a trace, and half of it never runs. So blocks are read when first reached,
with the operand tables and types of `bytecode`. A test holds the two readings together.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from opcode import EXTENDED_ARG, hasconst, hasname, opmap, opname
from types import CodeType
from typing import Any, Final

from bytecode import BinaryOp, Compare, ConcreteInstr
from bytecode import instr as operands

from sot.decode import versions

Instruction = tuple[str, Any, int]
"""The neutral op, its operand, and the offset in words of the real instruction."""

Expansion = Sequence[tuple[str, Any]]


class _Null:
    def __repr__(self) -> str:
        return "NULL"


NULL: Final[Any] = _Null()
"""CPython's null pointer: an unbound local, or the unused half of a callable on the stack."""

ENDS_BLOCK = frozenset(
    {"JUMP", "BRANCH", "BRANCH_ON_NONE", "BRANCH_OR_POP", "RETURN_VALUE", "RAISE", "RERAISE"}
)
IGNORED = ("NOP", "RESUME", "PRECALL", "NOT_TAKEN", "END_FOR")  # END_FOR is always jumped over
_UNCHANGED = """
    POP_TOP COPY SWAP STORE_FAST DELETE_FAST LOAD_FAST LOAD_FAST_AND_CLEAR LOAD_CLOSURE LOAD_CONST
    MAKE_CELL COPY_FREE_VARS LOAD_DEREF STORE_DEREF DELETE_DEREF LOAD_GLOBAL STORE_GLOBAL
    DELETE_GLOBAL LOAD_NAME STORE_NAME DELETE_NAME LOAD_LOCALS LOAD_FROM_DICT_OR_DEREF
    LOAD_FROM_DICT_OR_GLOBALS SETUP_ANNOTATIONS LOAD_ATTR LOAD_METHOD STORE_ATTR DELETE_ATTR
    BINARY_SUBSCR STORE_SUBSCR DELETE_SUBSCR IS_OP CONTAINS_OP UNARY_NOT TO_BOOL BUILD_TUPLE
    BUILD_LIST BUILD_SET BUILD_MAP BUILD_CONST_KEY_MAP BUILD_SLICE BUILD_STRING LIST_APPEND
    LIST_EXTEND LIST_TO_TUPLE SET_ADD SET_UPDATE MAP_ADD DICT_UPDATE DICT_MERGE UNPACK_SEQUENCE
    GET_ITER GET_LEN GET_YIELD_FROM_ITER GET_AWAITABLE GET_AITER GET_ANEXT END_ASYNC_FOR END_SEND
    CLEANUP_THROW RETURN_GENERATOR YIELD_VALUE ASYNC_GEN_WRAP RETURN_VALUE RERAISE PUSH_EXC_INFO
    POP_EXCEPT CHECK_EXC_MATCH CHECK_EG_MATCH LOAD_BUILD_CLASS IMPORT_NAME IMPORT_FROM IMPORT_STAR
    MATCH_CLASS MATCH_KEYS
""".split()  # noqa: SIM905
_RENAMED = {
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "POP_ITER": "POP_TOP",
    "RAISE_VARARGS": "RAISE",
}

_BINARY_NAMES = {
    "AND": "and_", "OR": "or_", "FLOOR_DIVIDE": "floordiv", "TRUE_DIVIDE": "truediv",
    "MATRIX_MULTIPLY": "matmul", "MULTIPLY": "mul", "REMAINDER": "mod", "POWER": "pow",
    "SUBTRACT": "sub",
}  # fmt: skip
_CONVERSIONS = (None, str, repr, ascii)
_COMMON_CONSTANTS = {
    "ASSERTION_ERROR": AssertionError, "NOT_IMPLEMENTED_ERROR": NotImplementedError,
    "BUILTIN_TUPLE": tuple, "BUILTIN_ALL": all, "BUILTIN_ANY": any,
}  # fmt: skip
_FUNCTION_ATTRIBUTES = {
    16: "__annotate__", 8: "__closure__", 4: "__annotations__", 2: "__kwdefaults__",
    1: "__defaults__",
}  # fmt: skip
_PUSH_NULL = ("LOAD_CONST", NULL)


def _native(name: str, arg: object = None, takes: int = 1, gives: int = 1) -> Expansion:
    return [("NATIVE", (name, arg, takes, gives))]


def _binary(arg: int) -> Expansion:
    name = BinaryOp(arg).name
    if name == "SUBSCR":
        return [("BINARY_SUBSCR", None)]
    plain = name.removeprefix("INPLACE_")
    function = _BINARY_NAMES.get(plain, plain.lower())
    return [("BINARY", getattr(operator, function if plain == name else f"i{function.strip('_')}"))]


def _compare(arg: int) -> Expansion:
    compare = ("BINARY", getattr(operator, Compare(arg >> versions.COMPARE_SHIFT).name.lower()))
    return [compare, ("TO_BOOL", None)] if versions.COMPARE_CAN_CAST and arg & 16 else [compare]


def _format_value(arg: int) -> Expansion:
    convert, has_spec = _CONVERSIONS[arg & 3], bool(arg & 4)
    if convert is None:
        return [("FORMAT", has_spec)]
    swap = [("SWAP", 2)] * has_spec
    return [*swap, ("UNARY", convert), *swap, ("FORMAT", has_spec)]


def _intrinsic(arg: int) -> Expansion:
    intrinsic = operands.Intrinsic1Op(arg)
    name = intrinsic.name.removeprefix("INTRINSIC_")
    if name == "IMPORT_STAR":
        return [(name, None), ("LOAD_CONST", None)]
    if name in ("ASYNC_GEN_WRAP", "LIST_TO_TUPLE"):
        return [(name, None)]
    if name == "UNARY_POSITIVE":
        return [("UNARY", operator.pos)]
    if name == "STOPITERATION_ERROR":
        return []  # done where generators are resumed, as in 3.11
    return _native("CALL_INTRINSIC_1", intrinsic)


def _make_function(arg: int) -> Expansion:
    flags = arg if versions.MAKE_FUNCTION_TAKES_ATTRIBUTES else 0
    attributes = [name for flag, name in _FUNCTION_ATTRIBUTES.items() if flags & flag]
    return [("MAKE_FUNCTION", None), *(("SET_FUNCTION_ATTRIBUTE", name) for name in attributes)]


def _pair(first: str, second: str) -> Callable[[int], Expansion]:
    return lambda arg: [(first, arg >> 4), (second, arg & 15)]


def _always(*expansion: tuple[str, object]) -> Callable[[int], Expansion]:
    return lambda arg: expansion


# Expansions that depend on the oparg alone, and so are worked out once.
_BY_OPARG: dict[str, Callable[[int], Expansion]] = {
    "PUSH_NULL": _always(_PUSH_NULL),
    "LOAD_ASSERTION_ERROR": _always(("LOAD_CONST", AssertionError)),
    "LOAD_COMMON_CONSTANT": lambda arg: [
        ("LOAD_CONST", _COMMON_CONSTANTS[operands.CommonConstant(arg).name])
    ],
    "LOAD_FAST_LOAD_FAST": _pair("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": _pair("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": _pair("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": _pair("STORE_FAST", "STORE_FAST"),
    "LOAD_CLASSDEREF": lambda arg: [("LOAD_LOCALS", None), ("LOAD_FROM_DICT_OR_DEREF", arg)],
    "BINARY_OP": _binary,
    "COMPARE_OP": _compare,
    "UNARY_NEGATIVE": _always(("UNARY", operator.neg)),
    "UNARY_POSITIVE": _always(("UNARY", operator.pos)),
    "UNARY_INVERT": _always(("UNARY", operator.invert)),
    "BINARY_SLICE": _always(("BUILD_SLICE", 2), ("BINARY_SUBSCR", None)),
    "STORE_SLICE": _always(("BUILD_SLICE", 2), ("STORE_SUBSCR", None)),
    "UNPACK_EX": lambda arg: [("UNPACK_EX", (arg & 255, arg >> 8))],
    "FORMAT_VALUE": _format_value,
    "FORMAT_SIMPLE": _always(("FORMAT", False)),
    "FORMAT_WITH_SPEC": _always(("FORMAT", True)),
    "CONVERT_VALUE": lambda arg: [("UNARY", _CONVERSIONS[arg])],
    "BUILD_INTERPOLATION": lambda arg: [
        ("BUILD_INTERPOLATION", (bool(arg & 1), (None, "s", "r", "a")[arg >> 2]))
    ],
    "BUILD_TEMPLATE": lambda arg: _native("BUILD_TEMPLATE", takes=2),
    "CALL_KW": lambda arg: [("CALL_KW", arg)],
    "CALL_FUNCTION_EX": lambda arg: [
        ("CALL_EX", versions.CALL_EX_HAS_KEYWORD_SLOT or bool(arg & 1))
    ],
    "MAKE_FUNCTION": _make_function,
    "SET_FUNCTION_ATTRIBUTE": lambda arg: [("SET_FUNCTION_ATTRIBUTE", _FUNCTION_ATTRIBUTES[arg])],
    "CALL_INTRINSIC_1": _intrinsic,
    "CALL_INTRINSIC_2": lambda arg: _native("CALL_INTRINSIC_2", operands.Intrinsic2Op(arg), 2),
    "PREP_RERAISE_STAR": lambda arg: _native("PREP_RERAISE_STAR", takes=2),
    "PRINT_EXPR": lambda arg: _native("PRINT_EXPR", gives=0),
    "MATCH_MAPPING": lambda arg: _native("MATCH_MAPPING", gives=2),
    "MATCH_SEQUENCE": lambda arg: _native("MATCH_SEQUENCE", gives=2),
    "BEFORE_WITH": _always(("BEFORE_WITH", ("__enter__", "__exit__"))),
    "BEFORE_ASYNC_WITH": _always(("BEFORE_WITH", ("__aenter__", "__aexit__"))),
    "LOAD_SPECIAL": lambda arg: [
        ("LOAD_SPECIAL", f"__{operands.SpecialMethod(arg).name.lower()}__")
    ],
    "WITH_EXCEPT_START": _always(("WITH_EXCEPT_START", versions.EXIT_DEPTH)),
}

# Given the jump's target and the instruction that follows it.
_JUMPS: dict[str, Callable[[int, int], tuple[str, object]]] = {
    "JUMP": lambda target, after: ("JUMP", target),
    "POP_JUMP_IF_TRUE": lambda target, after: ("BRANCH", (target, after)),
    "POP_JUMP_IF_FALSE": lambda target, after: ("BRANCH", (after, target)),
    "POP_JUMP_IF_NONE": lambda target, after: ("BRANCH_ON_NONE", (target, after)),
    "POP_JUMP_IF_NOT_NONE": lambda target, after: ("BRANCH_ON_NONE", (after, target)),
    "JUMP_IF_TRUE_OR_POP": lambda target, after: ("BRANCH_OR_POP", (target, after, True)),
    "JUMP_IF_FALSE_OR_POP": lambda target, after: ("BRANCH_OR_POP", (after, target, False)),
    "FOR_ITER": lambda target, after: ("FOR_ITER", target + versions.WORDS_SKIPPED_AFTER_LOOP),
    "SEND": lambda target, after: ("SEND", target + versions.WORDS_SKIPPED_AFTER_SEND),
}

# How the reader finds the operand of each opcode, in order of frequency.
_OPARG, _SKIP, _NAME, _CONST, _CALL, _FLAGGED_NAME, _JUMP, _EXPAND, _RARE = range(9)
_RARE_OPCODES = ("EXTENDED_ARG", "KW_NAMES", "RETURN_CONST", "LOAD_SUPER_ATTR")


def _reading(opcode: int) -> tuple[int, object] | None:
    name = opname[opcode]
    if name in IGNORED:
        return _SKIP, name
    if name in _UNCHANGED or name in _RENAMED:
        if opcode in operands.BITFLAG_OPCODES:
            return _FLAGGED_NAME, name
        style = _CONST if opcode in hasconst else _NAME if opcode in hasname else _OPARG
        return style, _RENAMED.get(name, name)
    if name in _BY_OPARG:
        return _EXPAND, {}
    if name in _RARE_OPCODES or name == "CALL":
        return (_CALL if name == "CALL" else _RARE), name
    jump = name.replace("_FORWARD", "").replace("_BACKWARD", "").replace("_NO_INTERRUPT", "")
    if jump in _JUMPS:
        return _JUMP, (_JUMPS[jump], -1 if opcode in operands.HAS_BACKWARD_RELATIVE_JUMP else 1)
    return None


def _words(opcode: int) -> int:
    """An instruction's size, with its inline caches."""
    arg = 0 if operands.opcode_has_argument(opcode) else operands.UNSET
    return 1 + ConcreteInstr(opname[opcode], arg).use_cache_opcodes()


READINGS: list[Any] = [(r := _reading(opcode)) and (*r, _words(opcode)) for opcode in range(256)]
KNOWN_OPCODES = bytes([opmap["CACHE"], *(opcode for opcode in range(256) if READINGS[opcode])])


def unsupported(code: CodeType) -> str | None:
    """Why `code` cannot be simulated, if it cannot."""
    if not versions.KNOWN_PYTHON:
        return f"sot does not know Python {sys.version.split()[0]}"
    unknown = code.co_code[::2].translate(None, KNOWN_OPCODES)
    return f"sot does not know the opcode {opname[unknown[0]]}" if unknown else None


def read_block(code: CodeType, opcodes: bytes, opargs: bytes, at: int) -> list[Instruction]:
    """The instructions from word `at` up to the first that never falls through."""
    block: list[Instruction] = []
    add = block.append
    high_bits = 0
    keywords: tuple[str, ...] = ()
    while opcodes[at - 1] == EXTENDED_ARG:
        at -= 1
    while True:
        style, op, words = READINGS[opcodes[at]]
        arg = opargs[at]
        if high_bits:
            arg, high_bits = arg | high_bits, 0
        if style == _OPARG:
            add((op, arg, at))
            if op in ENDS_BLOCK:
                return block
        elif style == _SKIP:
            pass
        elif style == _NAME:
            add((op, code.co_names[arg], at))
        elif style == _CONST:
            add((op, code.co_consts[arg], at))
        elif style == _CALL:
            if keywords:
                block += ("LOAD_CONST", keywords, at), ("CALL_KW", arg, at)
                keywords = ()
            else:
                add((op, arg, at))
        elif style == _FLAGGED_NAME:
            name = code.co_names[arg >> 1]
            if not arg & 1:
                add((op, name, at))
            elif op == "LOAD_ATTR":
                add(("LOAD_METHOD", name, at))
            elif versions.NULL_ABOVE_CALLABLE:
                block += (op, name, at), ("LOAD_CONST", NULL, at)
            else:
                block += ("LOAD_CONST", NULL, at), (op, name, at)
        elif style == _JUMP:
            translate, direction = op
            part, operand = translate(at + words + direction * arg, at + words)
            add((part, operand, at))
            if part in ENDS_BLOCK:
                return block
        elif style == _EXPAND:
            if arg not in op:
                op[arg] = _BY_OPARG[opname[opcodes[at]]](arg)
            for part, operand in op[arg]:
                add((part, operand, at))
        elif op == "EXTENDED_ARG":
            high_bits = arg << 8
        elif op == "KW_NAMES":
            keywords = code.co_consts[arg]
        elif op == "RETURN_CONST":
            block += ("LOAD_CONST", code.co_consts[arg], at), ("RETURN_VALUE", None, at)
            return block
        else:
            load = "LOAD_METHOD" if arg & 1 else "LOAD_ATTR"
            block += ("CALL_SUPER", bool(arg & 2), at), (load, code.co_names[arg >> 2], at)
        at += words
