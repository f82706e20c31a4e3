import paddle

from tests.tracing.counting import assert_counts_as_under_dynamo


def test_the_steps_that_follow_statements_cost_nothing_of_the_budget():
    assert_counts_as_under_dynamo(paddle.ones([2]), "paddle")
