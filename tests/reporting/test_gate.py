import random
import shutil

import pytest

from sot import Report
from sot.records.origins import Process
from sot.records.recompiles import Recompile
from sot.reporting import ranks
from sot.reporting.gate import review

BRANCH = "    if x.max() > 1:{}\n        x = x / 2\n"
MASK = "    x = x[x > 0]\n"


def step(*lines):
    return "def step(x):\n" + "".join(lines).replace("{}", "") + "    return x + 1\n"


@pytest.fixture
def gate(traced, cli):
    """Gates one source on the baseline of another, which is on a machine that is gone."""

    def run(before, after, path="ci/src/model.py"):
        traced(before, "laptop/src/model.py").save("known.json")
        shutil.rmtree("laptop")
        traced(after, path).save("now.json")
        return cli("report", "now.json", "--baseline", "known.json")

    return run


@pytest.mark.parametrize(
    ("source", "status"),
    [(step(), 0), (step(MASK), 1), ("import sot\n" + step("    sot.psdb.fallback()\n"), 1)],
    ids=["clean", "break", "incomplete"],
)
def test_fail_on_break(traced, cli, source, status):
    traced(source).save("r.json")
    assert cli("report", "r.json").exit_code == 0
    assert cli("report", "r.json", "--fail-on-break").exit_code == status


def test_a_report_of_no_calls_does_not_pass(cli):
    Report().save("r.json")
    result = cli("report", "r.json", "--fail-on-break")
    assert (result.exit_code, "gate failed: nothing was traced" in result.output) == (1, True)


def test_known_breaks_match_after_any_moves_on_another_machine(gate):
    rng = random.Random(0)
    for _ in range(8):
        lines = [BRANCH.format("  # why"), "    x = x[ x>0 ]\n", *["\n", "    x = x * 2\n"] * 3]
        rng.shuffle(lines)
        result = gate(step(BRANCH, MASK), "\n" * rng.randrange(40) + step(*lines))
        assert result.output.endswith("gate passed; 2 breaks in the baseline\n")
        assert result.exit_code == 0


def test_a_new_break_fails_and_is_the_only_one_shown(gate):
    result = gate(step(BRANCH), step(MASK, BRANCH))
    assert result.exit_code == 1
    assert "new break[boolean-mask]" in result.output
    assert "branch-on-array" not in result.output


def test_a_copy_of_a_known_line_is_new(gate):
    result = gate(step(MASK), step(MASK, MASK))
    assert "gate failed: 1 new break; 1 break in the baseline" in result.output
    assert "model.py:3" in result.output


def test_the_same_line_in_another_folder_is_new(gate):
    assert gate(step(MASK), step(MASK), "ci/other/model.py").exit_code == 1


def test_a_path_may_start_higher_up(gate):
    assert gate(step(MASK), step(MASK), "image/app/src/model.py").exit_code == 0


def test_a_fixed_break_is_pointed_out(gate):
    assert gate(step(MASK), step()).output.endswith("passed; 1 break of the baseline not seen\n")


def test_the_gate_does_not_save_over_its_baseline(traced, cli):
    traced().save("r.json")
    assert cli("report", "r.json", "--baseline", "r.json", "-o", "./r.json").exit_code == 2


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("x = x[x > 0]  # sot: ignore[boolean-mask]", "ignored"),
        ("x = x[x > 0]  # noqa  #sot:ignore[print, boolean-mask] it's rare", "ignored"),
        ("x = x[x > 0]  # sot: ignore[branch-on-array]", ""),
        ("x = x[x > 0]; text = '# sot: ignore[boolean-mask]'", ""),
    ],
)
def test_a_comment_allows_only_the_rules_that_it_names(traced, line, status):
    reviewed = review(traced(step(f"    {line}\n")), enforced=True)
    assert (reviewed.statuses, reviewed.fails) == ([status], not status)


def test_merging_ranks_points_out_what_only_some_have(traced, cli):
    common, rare = traced(step(BRANCH)), traced(step(MASK), "project/rare.py")
    for rank in range(5):
        change = Recompile(
            file="m.py", line=1, source="n", was="1", now="2", cause="int", help="", count=1 + rank
        )
        report = common + Report(recompiles=[change]) + (rare if rank in (0, 1, 3) else Report())
        ranks.signed(report, Process(rank=rank, world_size=5)).save(f"{rank}.json")
    cli("report", "0.json", "1.json", "-o", "node.json")
    result = cli("report", "node.json", "2.json", "3.json", "4.json", "-o", "all.json")
    assert result.output.count("note: only on") == 1
    assert "note: only on ranks 0-1, 3 (3 of 5)" in result.output
    assert "5 times on rank 4, but as few as 1 on others" in result.output
    assert "can hang in collectives" in result.output
    assert [each["ranks"] for each in Report.load("all.json").to_dict()["uneven"]] == [
        [0, 1, 3],
        [0, 1, 2, 3, 4],
    ]


def test_a_job_does_not_pass_with_a_rank_missing_or_cut_short(traced, cli):
    for rank, ending in enumerate(["", "SIGTERM"]):
        process = Process(rank=rank, world_size=2, ending=ending)
        ranks.signed(traced(step()), process).save(f"{rank}.json")
    assert "gate failed: no report from rank 1" in cli("report", "0.json", "--fail-on-break").output
    result = cli("report", "0.json", "1.json", "--fail-on-break")
    assert (result.exit_code, "rank 1 ended early, with SIGTERM" in result.output) == (1, True)
