"""What happens when something traced is called."""

from __future__ import annotations

from typing import Any

from sot.collect.collector import PROCESS, Collector
from sot.errors.exceptions import BreakGraphError, FallbackError, SotErrorBase
from sot.reporting.report import Report
from sot.simulator import Frame, Keywords, this_thread
from sot.simulator.callables import then
from sot.simulator.iteration import reenter
from sot.simulator.thrown import raised
from sot.tracing.observed import ObservedRun
from sot.tracing.options import Options
from sot.tracing.run import SPECIAL_ROUTES, Run

_ONE_CALL = Report(calls=1, traces=1)


class Tracer:
    """The state behind one `sot.trace(...)`."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.collector = Collector()

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        machine = this_thread.machine
        if machine is not None and machine.top is not None and machine.simulating:
            return reenter(self.call, function, args, kwargs)
        run = ObservedRun(self.options, self.collector)
        result = run.call(function, args, kwargs)
        refusal = self.refusal(run.report)
        if refusal is not None:
            raise refusal
        return result

    def refusal(self, report: Report) -> SotErrorBase | None:
        """The error that `strict` has for a call with this report."""
        if not self.options.strict or (report.complete and not report.breaks):
            return None
        text = report.render(color=False)
        return (
            BreakGraphError(report.breaks[0].reason, text) if report.breaks else FallbackError(text)
        )

    def call_within(
        self, run: Run, frame: Frame, function: Any, args: list[Any], kwargs: Keywords
    ) -> Any:
        """Make the call as part of a run that is already under way."""
        machine, outer = frame.machine, frame.context
        PROCESS.add(_ONE_CALL)
        if any(scope.collector is self.collector for scope in outer.scopes):
            self.collector.add(_ONE_CALL)
            return machine.call(frame, function, args, kwargs)

        def close(result: Any, error: BaseException | None) -> Any:
            refusal = self.refusal(scope.close(run, machine.instructions))
            if refusal is not None and error is None:
                raise raised(refusal)
            return result

        frame.context, scope = run.enter_scope(frame, self.collector)
        try:
            begun = machine.call(frame, function, args, kwargs)
        except BaseException as error:
            close(None, error)
            raise
        finally:
            frame.context = outer
        return then(begun, close)


def _call_within(run: Run, frame: Frame, call: Any, args: list[Any], kwargs: Keywords) -> Any:
    tracer, function, given, named = args
    return tracer.call_within(run, frame, function, list(given), named)


SPECIAL_ROUTES[id(Tracer.call.__code__)] = _call_within
