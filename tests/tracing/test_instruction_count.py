import numpy as np

from tests.tracing.counting import assert_counts_as_under_dynamo


def test_explain_counts_the_instructions_that_trace_does():
    assert_counts_as_under_dynamo(np.ones(2), "dynamo")
