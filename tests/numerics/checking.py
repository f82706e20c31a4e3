import sot


def check(function, *args, numerics=True, **kwargs):
    """The findings of one call, all of which was examined."""
    traced = sot.trace(function, numerics=numerics)
    traced(*args, **kwargs)
    report = sot.report(traced)
    assert report.complete, report
    return report.numerics


def made(function, *args, **options):
    """The kind of each, with the short name of its op or the name of the array that came in."""
    return [(f.kind, f.name or f.op.rpartition(".")[2]) for f in check(function, *args, **options)]
