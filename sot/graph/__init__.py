"""The recorded graph: ops with shapes, dtypes and source lines, in segments cut at breaks."""

from sot.graph.nodes import Graph, Op, Segment, Value

__all__ = ["Graph", "Op", "Segment", "Value"]
