import json
import linecache
import re
from html import unescape
from pathlib import Path

import numpy as np
import pytest

import sot
from sot import Report

FORMAT_1 = Path(__file__).parent / "samples/format-1.json"
MASK = """
def step(x):
    é = x[  # keep
        (x > 0)
        & (x < 2e3)
    ] * 2
    return é
"""
TWICE = """
def step(x):
    return x.max().item() + x.min().item()
"""


def underlined(text):
    """What stands above each run of carets."""
    found, source = [], ""
    for line in text.splitlines():
        if re.match(r" *\d+ \|", line):
            source = line
        elif re.match(r" +\|", line):
            found += [source[run.start() : run.end()] for run in re.finditer(r"\^+", line)]
    return found


def saved(report, path):
    report.save(path)
    return path.read_text("utf-8")


def test_a_mask_over_several_lines_is_quoted_whole(traced):
    [found] = traced(MASK).breaks
    assert "`x[(x > 0) & (x < 2e3)]`" in found.message
    assert (found.line, found.column, found.end_line, found.end_column) == (2, 9, 5, 6)


@pytest.mark.parametrize(
    ("source", "marks", "regions"),
    [
        (MASK, ["x[", "(x > 0)", "& (x < 2e3)", "]"], [(2, 9, 5, 6)]),
        (TWICE, ["x.max().item()", "x.min().item()"], [(2, 12, None, 26), (2, 29, None, 43)]),
    ],
    ids=["mask", "twice"],
)
def test_every_rendering_shows_every_saved_span(traced, tmp_path, source, marks, regions):
    traced(source).save(tmp_path / "r.json")
    (tmp_path / "project/model.py").unlink()
    linecache.clearcache()
    report = Report.load(tmp_path / "r.json")
    assert underlined(report.render(color=False)) == marks
    assert underlined(saved(report, tmp_path / "r.md")) == marks
    in_html = re.findall("<mark>(.*?)</mark>", saved(report, tmp_path / "r.html"))
    assert [*map(unescape, in_html)] == marks * 2  # in the entry, and in the listing of the file
    [result] = json.loads(saved(report, tmp_path / "r.sarif"))["runs"][0]["results"]
    locations = result["locations"] + result.get("relatedLocations", [])
    names = ("startLine", "startColumn", "endLine", "endColumn")
    found = [tuple(map(at["physicalLocation"]["region"].get, names)) for at in locations]
    assert found == regions


def test_two_hits_on_a_line_are_one_break_however_often_it_is_added(traced):
    report = traced(TWICE)
    [once], [twice] = report.breaks, (report + report).breaks
    assert (once.count, twice.count) == (2, 4)
    assert [span.column for span in twice.spans] == [12, 29]


def test_a_span_within_another_has_its_own_underline(traced):
    report = traced("def step(x):\n    return x[x > 0][x > 1]")
    assert underlined(report.render(color=False)) == ["x[x > 0]", "x[x > 0][x > 1]"]


def test_spans_of_an_earlier_edit_are_not_drawn_on_the_line(traced):
    both = traced(TWICE) + traced("def step(x):\n    return 1 + x.sum().item()")
    assert underlined(both.render(color=False)) == ["x.max().item()", "x.min().item()"]


def test_explain_keeps_the_spans_of_all_paths():
    def pick(x):
        return x.max().item() if x.sum() > 0 else x.min().item()

    shown = underlined(sot.explain(pick)(np.ones(3)).render(color=False))
    assert {"x.max().item()", "x.min().item()"} <= set(shown)


@pytest.mark.parametrize("header", ["if (\n        x.sum() > 0\n    ):", "if x.sum() > 0:"])
def test_a_branch_does_not_span_its_body(traced, header):
    [found] = traced(f"def step(x):\n    {header}\n        x = x + 1\n    return x").breaks
    assert "x.sum() > 0" in found.message
    assert found.end_line <= 2 + header.count("\n")


def test_a_very_long_expression_keeps_its_end_but_not_all_its_text(traced):
    [found] = traced("def step(x):\n    return x[\n" + "\n" * 100 + "x > 0]").breaks
    assert (found.end_line, len(found.later_lines)) == (103, 30)
    assert "`x[...`" in found.message


def test_later_lines_of_generated_code_give_no_literal_away(monkeypatch):
    source = f"def step(x):\n    return x[x > len('''\nhunter{1 + 1}\n''')]\n"
    monkeypatch.setitem(linecache.cache, "<made>", (0, None, source.splitlines(True), "<made>"))
    exec(compile(source, "<made>", "exec"), namespace := {})
    step = sot.trace(namespace["step"])
    step(np.ones(3))
    assert sot.report(step).breaks
    assert "hunter" not in json.dumps(sot.report(step).to_dict())


def test_places_saved_without_an_end_line_keep_their_underlines():
    old = Report.load(FORMAT_1)
    expected = [found.source[found.column - 1 : found.end_column - 1] for found in old.breaks]
    assert underlined(old.render(color=False))[: len(expected)] == expected
