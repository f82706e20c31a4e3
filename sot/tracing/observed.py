"""A run that also tells the collector and the breakpoints what happens in it."""

from sot.tracing.run import Run


class ObservedRun(Run):
    pass
