"""Running a script, a folder or a module as `python` does."""

from __future__ import annotations

import atexit
import builtins
import os
import pkgutil
import runpy
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

from sot.cli.runner import shadowing
from sot.cli.runner.choices import Choice, ChoiceError, compile_main
from sot.engine.options import TraceOptions
from sot.simulator.mirror import strip_scaffolding


class NoProgramError(Exception):
    """There is nothing to run by that name."""


class ProgramExit(NamedTuple):
    """How the user's program ended."""

    status: int = 0
    ending: str = ""
    """What cut the program short."""
    interruption: KeyboardInterrupt | None = None

    def exit_status(self, otherwise: int) -> int:
        """After Ctrl-C there is none: a shell stops its own script only if we die of SIGINT."""
        if self.interruption is not None:
            sys.excepthook = lambda *_: None  # it has been shown
            raise self.interruption
        return self.status if self.status % 256 else otherwise or self.status


class UserProgram(NamedTuple):
    """The script, folder or module that `sot run` was given, with its arguments."""

    name: str
    is_module: bool
    arguments: Sequence[str]

    def is_called(self, module: str) -> bool:
        if self.is_module:
            return module in ("__main__", self.name)
        return module == "__main__" or f"/{Path(self.name).as_posix()}".endswith(
            f"/{module.replace('.', '/')}.py"
        )

    def run(self, choices: list[Choice], options: TraceOptions) -> ProgramExit:
        """Up to the end of its threads and exit handlers."""
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        try:
            exec(self._load(vars(main), choices, options), vars(main))
            outcome = ProgramExit()
        except (NoProgramError, ChoiceError):
            raise
        except BaseException as error:
            outcome = _outcome_of(error)
        try:
            threading._shutdown()  # type: ignore[attr-defined]
        except KeyboardInterrupt as error:
            outcome = _outcome_of(error)
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):  # so that the report comes last
            with suppress(Exception):  # the program may have closed or replaced it
                stream.flush()
        return outcome

    def _load(
        self, namespace: dict[str, object], choices: list[Choice], options: TraceOptions
    ) -> CodeType:
        sys.argv[:] = ["-m" if self.is_module else self.name, *self.arguments]
        file = os.path.abspath(self.name)
        is_folder = not self.is_module and pkgutil.get_importer(file) is not None  # or a zip
        if not sys.flags.safe_path:
            sys.path[0] = os.getcwd() if self.is_module else os.path.dirname(os.path.realpath(file))
        if is_folder:
            sys.path[: not sys.flags.safe_path] = [file]
        if is_folder or not sys.flags.safe_path:
            shadowing.give_way_to(sys.path[0])
        if self.is_module or is_folder:
            if is_folder:
                _, spec, code = runpy._get_main_module_details(NoProgramError)  # type: ignore[attr-defined]
            else:
                _, spec, code = runpy._get_module_details(self.name, NoProgramError)  # type: ignore[attr-defined]
                sys.argv[0] = spec.origin
            file, source = spec.origin, choices and spec.loader.get_source(spec.name)
            namespace.update(__spec__=spec, __loader__=spec.loader, __package__=spec.parent)
            namespace.update(__file__=file, __cached__=spec.cached)
            return compile_main(source or "", file, choices, options) if choices else code
        try:
            source = Path(file).read_bytes()
        except OSError as error:
            raise NoProgramError(f"cannot open {self.name}: {error.strerror}") from None
        loader = SourceFileLoader("__main__", file)
        namespace.update(__file__=file, __cached__=None, __loader__=loader)
        if choices:
            return compile_main(source, file, choices, options)
        return compile(source, file, "exec", dont_inherit=True)


def _outcome_of(error: BaseException) -> ProgramExit:
    if isinstance(error, SystemExit):
        if isinstance(error.code, int | None):
            status = error.code or 0
        else:
            status = 1
            with suppress(Exception):
                print(error.code, file=sys.stderr or sys.__stderr__)
        return ProgramExit(status, f"exit status {status:d}" if status else "")
    strip_scaffolding(error)
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except SystemExit as leaving:
        return _outcome_of(leaving)._replace(ending=type(error).__name__)
    except Exception:
        traceback.print_exc()
    return ProgramExit(
        1, type(error).__name__, error if isinstance(error, KeyboardInterrupt) else None
    )
