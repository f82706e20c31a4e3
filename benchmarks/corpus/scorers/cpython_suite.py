"""Run CPython's own regression tests through the simulator.

    python -m benchmarks.corpus.scorers.cpython_suite [OPTIONS] [test_grammar ...]

Needs an interpreter that ships its `test` package. Each test method that passes natively
is run again under sot.trace; it counts when it passes again and was wholly simulated.
Tests that look inside the interpreter's frames or memory are left out.
"""

from __future__ import annotations

import argparse
import importlib
import inspect
import re
import sys
import time
import unittest
from collections.abc import Iterator

import sot

MODULES = """
    test_grammar test_exceptions test_generators test_with test_scope test_class test_super
    test_binop test_augassign test_patma test_raise test_except_star test_iter test_contextlib
    test_coroutines test_dataclasses test_named_expressions test_keywordonlyarg
""".split()
WIDE = """
    test_descr test_types test_builtin test_asyncgen test_yield_from test_functools
    test_itertools test_dict test_set test_list test_tuple test_enum test_typing
    test_type_params test_type_aliases test_fstring test_listcomps test_dictcomps test_setcomps
    test_contextlib_async test_exception_group test_exception_variations test_property
    test_weakref test_warnings test_traceback test_call test_richcmp test_operator test_sort
    test_collections test_abc test_subclassinit test_genericclass test_index test_bool
    test_compare test_contains test_decorators test_funcattrs test_isinstance test_iterlen
    test_positional_only_arg test_unpack test_enumerate test_range test_slice test_heapq
    test_bisect test_defaultdict test_userdict test_userlist test_copy test_dynamic
    test_dynamicclassattribute test_finalization test_baseexception test_opcodes test_pow
    test_unary test_hash test_format test_int test_float test_complex test_fractions
    test_ordered_dict test_deque test_context test_module test_type_annotations test_print
    test_reprlib test_genericalias test_string
""".split()
INTROSPECTS = re.compile(
    r"(gi|cr|ag)_(frame|code)|set(trace|profile)|f_lasti|getrefcount|getsizeof"
)


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


def problem(test: unittest.TestCase) -> str | None:
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    if result.skipped or result.expectedFailures:
        return "skipped"
    failures = result.errors + result.failures
    return failures[0][1].strip().splitlines()[-1][:160] if failures else None


def problem_when_traced(kind: type[unittest.TestCase], method: str) -> str | None:
    test = kind(method)
    sot.reset()
    traced = sot.trace(getattr(test, method))
    setattr(test, method, traced)
    failure = problem(test)
    report = sot.report(traced).to_dict()
    if not failure and not (report["complete"] and report["instructions"]):
        return f"not simulated: {report['fallbacks'][:1]}"
    return failure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES)
    parser.add_argument("--need", type=float, default=0.0, help="exit 1 below this share")
    parser.add_argument("--wide", action="store_true", help="run a second, longer list instead")
    parser.add_argument("--slowest", type=float, help="leave out tests that take longer natively")
    options = parser.parse_args()
    importlib.import_module("test.support").verbose = 0

    passed = tried = 0
    for name in WIDE if options.wide else options.modules:
        try:
            module = importlib.import_module(f"test.{name}")
        except Exception as error:  # it belongs to another version of Python
            print(f"left out {name}: {error!r}")
            continue
        for test in list(flatten(unittest.defaultTestLoader.loadTestsFromModule(module))):
            kind, method = type(test), test.id().rpartition(".")[2]
            if kind.__module__ == "doctest" or not hasattr(kind, method):
                continue
            if INTROSPECTS.search(inspect.getsource(getattr(kind, method))):
                continue
            start = time.process_time()
            if problem(kind(method)):
                continue
            if options.slowest and time.process_time() - start > options.slowest:
                continue
            if problem(kind(method)):  # some pass only once
                continue
            failure = problem_when_traced(kind, method)
            tried += 1
            passed += not failure
            if failure:
                print(f"{test.id()}: {failure}")
    if not tried:
        sys.exit("no test could be run: this Python may lack its `test` package")
    print(f"{passed}/{tried} = {passed / tried:.4f} on Python {sys.version.split()[0]}")
    return 0 if passed / tried >= options.need else 1


if __name__ == "__main__":
    sys.exit(main())
