"""One `sot run`: what is traced, in the program and in the processes that it starts."""

from __future__ import annotations

import inspect
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from attrs import define, evolve, field

from sot.collect.collector import lifetime_report, remember_across_resets, reset
from sot.records.origins import Process
from sot.reporting.ranks import signed, this_process
from sot.reporting.report import Report, Tally
from sot.tracing.program.choices import Choice, ChoiceError
from sot.tracing.program.compilers import replace_compilers
from sot.tracing.program.endings import on_termination
from sot.tracing.program.imports import after_import
from sot.tracing.program.main import Program
from sot.tracing.program.shadowing import imports_from

Deliver = Callable[[Report, Process], int]
"""Shows and saves the report of a process, and returns an exit status."""


@define
class Session:
    program: Program
    choices: list[Choice]
    options: dict[str, Any]
    """For every `trace`."""
    _mailbox: str = field(default="", init=False)
    """The folder in which `multiprocessing` workers leave their reports."""
    _refusal: ChoiceError | None = field(default=None, init=False)

    def run(self, deliver: Deliver) -> int:
        """Returns the program's exit status, or if that is 0, that of `deliver`."""
        process, pid, folder = this_process(), os.getpid(), os.getcwd()
        self._mailbox = tempfile.mkdtemp(prefix="sot-")

        @imports_from(sys.path[not sys.flags.safe_path :])
        def finish(report: Report, ending: str) -> int:
            with suppress(OSError):
                os.chdir(folder)
            own = evolve(process, ending=ending)
            workers = [Report.load(file) for file in sorted(Path(self._mailbox).glob("*.json"))]
            for mark in Path(self._mailbox).glob("*.found"):
                self.choices[int(mark.stem)].found = True
            shutil.rmtree(self._mailbox, ignore_errors=True)
            if process.world_size == 1 and workers:  # its workers may be ranks
                return deliver(Tally([signed(report, own), *workers]).report(), own)
            return deliver(signed(Tally([report, *workers]).report(), own), own)

        try:
            self._install()
            with on_termination(partial(finish, ending="SIGTERM")) as hold_signal:
                outcome = self.program.run(self._in_main(), self.options)
                if os.getpid() != pid:  # a fork of the program
                    return outcome.exit_status(0)
                if self._refusal is not None:
                    raise self._refusal
                hold_signal()  # a launcher ends all ranks as soon as one fails the gate
                status = finish(lifetime_report(), outcome.ending)
            return outcome.exit_status(status)
        finally:
            if os.getpid() == pid:
                shutil.rmtree(self._mailbox, ignore_errors=True)

    def _in_main(self) -> list[Choice]:
        return [choice for choice in self.choices if self.program.is_called(choice.module)]

    def _install(self) -> None:
        remember_across_resets()  # or a program's own `sot.reset()` would open the gate
        replace_compilers(self.options)
        for choice in self.choices:
            if choice.module != "__main__":
                after_import(choice.module, partial(self._apply, choice))
        after_import("multiprocessing.process", self._follow_workers)
        after_import("multiprocessing.spawn", self._follow_spawning)

    def _apply(self, choice: Choice, module: ModuleType) -> None:
        try:
            choice.apply(self.options, module)
        except ChoiceError as error:
            self._refusal = error
            raise SystemExit(2) from None  # which the program's `except Exception` lets pass

    def _follow_workers(self, module: Any) -> None:
        bootstrap = module.BaseProcess._bootstrap

        def work(worker: Any, *args: Any, **kwargs: Any) -> Any:
            reset()  # a fork starts with its parent's findings
            remember_across_resets()
            with on_termination(self._post) as hold_signal:
                try:
                    return bootstrap(worker, *args, **kwargs)
                finally:
                    hold_signal()
                    self._post(lifetime_report())

        module.BaseProcess._bootstrap = work

    def _post(self, report: Report) -> None:
        if report.calls and os.path.isdir(self._mailbox):
            name = f"{os.getpid()}-{os.urandom(4).hex()}.json"
            signed(report, this_process()).save(Path(self._mailbox, name))
            for number, choice in enumerate(self.choices):
                if choice.found:
                    Path(self._mailbox, f"{number}.found").touch()

    def _follow_spawning(self, module: Any) -> None:
        """A spawned worker is a new interpreter, which gets this before it imports the program."""
        data_for, prepare = module.get_preparation_data, module.prepare

        def prepare_and_choose(data: Any) -> None:
            prepare(data)
            self._choose_in_worker(sys.modules["__main__"])

        module.get_preparation_data = lambda name: {**data_for(name), "sot": self}
        module.prepare = prepare_and_choose

    def _choose_in_worker(self, main: ModuleType) -> None:
        """A worker's main module is a copy: its functions still look into the original."""
        for choice in self._in_main():
            name = choice.name.partition(".")[0]
            original = vars(main).get(name)
            with suppress(ChoiceError):  # it is under `if __name__ == "__main__"`
                choice.apply(self.options, main)
                for namespace in _namespaces_behind(main):
                    if namespace.get(name) is original:
                        namespace[name] = vars(main)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        choices = [evolve(choice, found=False) for choice in self.choices]
        return _join, (self.program, choices, self.options, self._mailbox)


def _namespaces_behind(module: ModuleType) -> Iterator[dict[str, Any]]:
    for value in [*vars(module).values()]:
        for member in vars(value).values() if isinstance(value, type) else [value]:
            function = inspect.unwrap(member) if type(member) is FunctionType else None
            namespace = getattr(function, "__globals__", {})
            if namespace.get("__name__") == module.__name__:
                yield namespace


def _join(program: Program, choices: list[Choice], options: dict[str, Any], mailbox: str) -> None:
    session = Session(program, choices, options)
    session._mailbox = mailbox
    session._install()
