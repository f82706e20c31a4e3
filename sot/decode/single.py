"""Functions of a single real instruction, assembled with `bytecode`.

Where an opcode only builds an interpreter object or words an error, CPython does it best.
"""

from functools import cache
from types import CodeType

from bytecode import Bytecode, CompilerFlags, Instr


@cache
def single_instruction(name: str, arg: object = None, takes: int = 1, gives: int = 1) -> CodeType:
    """The code of a function that pushes its arguments and returns the stack left by `name`."""
    names = [f"operand{number}" for number in range(takes)]
    code = Bytecode(
        [
            Instr("RESUME", 0),
            *(Instr("LOAD_FAST", operand) for operand in names),
            Instr(name) if arg is None else Instr(name, arg),
            Instr("BUILD_TUPLE", gives),
            Instr("RETURN_VALUE"),
        ]
    )
    code.name = code.qualname = name
    code.filename = __file__
    code.argcount, code.argnames = takes, names
    code.flags = CompilerFlags.OPTIMIZED | CompilerFlags.NEWLOCALS
    return code.to_code(stacksize=takes + gives + 2, compute_exception_stack_depths=False)
