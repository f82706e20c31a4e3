"""Functions that resize a buffer, which works only once a view of it has been freed."""

import contextlib

import numpy as np


def temporary(x):
    data = bytearray(8)
    np.frombuffer(data, "u1").sum()
    data.extend(b"a")
    return len(data)


def looped_over(x):
    data = bytearray(8)
    for _ in iter([np.frombuffer(data, "u1")][0].data):
        pass
    data.extend(b"a")
    return len(data)


def given_to_a_call_that_raises(x):
    data = bytearray(8)
    with contextlib.suppress(ValueError):
        np.frombuffer(data, "u1").reshape(3)
    data.extend(b"a")
    return len(data)


VIEWS = []


def taken_from_a_global(x):
    data = bytearray(8)
    VIEWS.append(np.frombuffer(data, "u1"))
    VIEWS[0].sum()
    VIEWS.clear()
    data.extend(b"a")
    return len(data)


CASES = [temporary, looped_over, given_to_a_call_that_raises, taken_from_a_global]
