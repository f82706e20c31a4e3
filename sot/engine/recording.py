"""Which arrays an op has made or written, for the graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sot.engine.sites import site_of, user_frame
from sot.libraries.callees import Callee
from sot.simulator import Frame, Keywords
from sot.simulator.kinds import SCALARS
from sot.targets.model import RecordOp

if TYPE_CHECKING:
    from sot.engine.run import Run


def recorder_for(run: Run) -> RecordOp:
    graph = run.graph

    def record_op(
        callee: Callee,
        writes: bool,
        frame: Frame,
        args: list[object],
        kwargs: Keywords,
        result: Any,
    ) -> None:
        if not run.recording:
            return
        try:
            if writes:
                results = args[:1]
            elif graph.describers.get(id(type(result))):
                results = [result]
            elif result is not None:
                if id(type(result)) in SCALARS:
                    return
                results = graph.results(result)
                if issubclass(type(result), (tuple, list)):
                    if not results:
                        return
                    if len(results) < len(result) and graph.nests_arrays(result):
                        graph.gap(f"`{callee.name}` returns nested arrays", site_of(frame))
            elif args and callee.adapter and callee.adapter.writes(callee.name):
                results = graph.results(args[0])
            else:
                results = []
            if results and not frame.context.eager_only:
                site = frame if frame.program.is_users else user_frame(frame) or frame
                op = graph.add(callee.name, args, kwargs, results, site.code, site.at)
                run.model.on_op(site, op)
            elif results or id(type(result)) not in run.arrays.constants:
                # With no results, it may have written to an array, or given a way to do so.
                graph.add_replay_step(callee.name, args, kwargs, results, site_of(frame))
        except Exception as fault:
            run.fault(frame, fault)

    return record_op
