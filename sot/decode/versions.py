"""How Python versions differ, named for the behaviour. Evidence: each version's `dis` page."""

import sys

_VERSION = sys.version_info[:2]

KNOWN_PYTHON = sys.implementation.name == "cpython" and (3, 11) <= _VERSION <= (3, 14)

# From 3.13 the NULL beside a callable is pushed after it.
NULL_ABOVE_CALLABLE = _VERSION >= (3, 13)
# An exhausted FOR_ITER skips END_FOR (3.12), and the pop of the iterator after it (3.13).
WORDS_SKIPPED_AFTER_LOOP = (_VERSION >= (3, 12)) + (_VERSION >= (3, 13))
# From 3.12 a finished SEND leaves the receiver for END_SEND to drop.
WORDS_SKIPPED_AFTER_SEND = int(_VERSION >= (3, 12))
# COMPARE_OP keeps specialisation bits below the operator.
COMPARE_SHIFT = 5 if _VERSION >= (3, 13) else 4 if _VERSION >= (3, 12) else 0
COMPARE_CAN_CAST = _VERSION >= (3, 13)
# Until 3.12 MAKE_FUNCTION pops the attributes that SET_FUNCTION_ATTRIBUTE sets later.
MAKE_FUNCTION_TAKES_ATTRIBUTES = _VERSION < (3, 13)
# In 3.14 CALL_FUNCTION_EX always has a slot for keywords, and `__exit__` a slot for self.
CALL_EX_HAS_KEYWORD_SLOT = _VERSION >= (3, 14)
EXIT_DEPTH = 5 if _VERSION >= (3, 14) else 4
# PEP 667: each `locals()` in a function is a new snapshot.
LOCALS_ARE_SNAPSHOTS = _VERSION >= (3, 13)
# From 3.13 `eval` and `exec` take their namespaces by keyword too.
EVAL_TAKES_KEYWORDS = _VERSION >= (3, 13)
# PEP 667: writing to a frame's `f_locals` sets its variables.
FRAME_LOCALS_WRITE_THROUGH = _VERSION >= (3, 13)
# 3.12 and 3.13 count nested C calls against a fixed limit of their own.
COUNTS_C_CALLS = (3, 12) <= _VERSION <= (3, 13)
# From 3.14 a frame drops its last local first.
FREES_LAST_LOCAL_FIRST = _VERSION >= (3, 14)
# From 3.14 loading a local, also to pass it on, takes no reference of its own.
BORROWS_LOCALS = _VERSION >= (3, 14)
