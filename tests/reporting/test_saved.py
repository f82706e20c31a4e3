import codecs
import json
import pickle
import random
import re
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

import sot
from sot import Report
from sot.reporting.report import TABLES, TOTALS

FORMAT_1 = Path(__file__).parent / "samples/format-1.json"


def test_json_round_trips(traced, tmp_path):
    report = traced()
    report.save(tmp_path / "a.json")
    loaded = Report.load(tmp_path / "a.json")
    assert len(loaded.breaks) == 3
    assert loaded == report
    assert [vars(b.reason) for b in loaded.breaks] == [vars(b.reason) for b in report.breaks]
    (tmp_path / "project/model.py").unlink()
    loaded.save(tmp_path / "b.json")
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()


def test_every_attribute_but_the_graph_is_saved():
    assert {*attrs.fields_dict(Report)} == {*TOTALS, *TABLES, "graph"}


def test_a_report_holds_no_array_contents(traced):
    assert "1234" not in json.dumps(traced().to_dict()).replace("pytest-1234", "")


def test_a_report_of_format_1_opens_and_is_still_a_baseline(traced, cli):
    old = Report.load(FORMAT_1)
    assert {found.rule for found in old.breaks} >= {"branch-on-array", "boolean-mask"}
    assert type(old.breaks[0].reason) in sot.errors.reasons.REASONS.values()
    assert old.recompiles[0].source == "self.step"
    traced().save("now.json")
    assert cli("report", "now.json", "--baseline", FORMAT_1).exit_code == 0


def test_keys_of_a_later_release_are_passed_over():
    plain = json.loads(FORMAT_1.read_text())
    expected = Report.from_dict(plain)
    plain["later"], plain["breaks"][0]["later"] = [1], {"a": 2}
    assert Report.from_dict(plain) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_windows_saved_again_opens(tmp_path, encoding):
    text = FORMAT_1.read_text().replace("\n", "\r\n")
    (tmp_path / "r.json").write_bytes(codecs.encode(text, encoding))
    assert Report.load(tmp_path / "r.json") == Report.load(FORMAT_1)


GOOD = FORMAT_1.read_bytes()
BAD = {
    "No such file": None,
    "is empty": b"",
    "cut short": GOOD[:900],
    "not a JSON report": b'{"version": "2.1.0", "runs": []}',
    "not a JSON report of": pickle.dumps({"format": 1, "{": 0}),
    "not a JSON report of sot": b'{"a":' * 200_000,
    "format 2": GOOD.replace(b'"format": 1', b'"format": 2'),
    "breaks[0].line should be of type int": GOOD.replace(b'"line": ', b'"line": null, "was": '),
}


@pytest.mark.parametrize("cause", BAD)
@pytest.mark.parametrize("given_as", [[], [FORMAT_1, "--baseline"]], ids=["report", "baseline"])
def test_a_bad_file_gets_one_line_and_the_output_stays(cli, cause, given_as):
    if BAD[cause] is not None:
        Path("bad.json").write_bytes(BAD[cause])
    Path("out.html").write_text("earlier")
    result = cli("report", *given_as, "bad.json", "-o", "out.html")
    assert result.exit_code == 2
    [line] = result.output.splitlines()
    assert "bad.json: " in line
    assert cause in line
    assert Path("out.html").read_text() == "earlier"


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("message", None, "message should be of type str, not None"),
        ("count", "1", "count should be of type int, not '1'"),
        ("count", True, "count should be of type int"),
        ("hidden", "no", "hidden should be of type bool"),
        ("notes", "a @ .b", "notes should be a list, not 'a @ .b'"),
        ("called_from", [], "called_from should be an object"),
        ("stacks", [{"frames": [{"file": ""}]}], "stacks[0].frames[0].line is missing"),
        ("reason", "Later", "reason should be a reason class"),
        ("reason_details", 1, "reason has details that should be an object"),
    ],
)
def test_a_wrong_value_is_named_and_never_converted(name, value, cause):
    plain = json.loads(GOOD)
    plain["breaks"][1][name] = value
    with pytest.raises(ValueError, match=re.escape(f"damaged: breaks[1].{cause}")):
        Report.from_dict(plain)


def test_only_loading_imports_cattrs(tmp_path):
    script = "import sys, sot; sot.report().save('r.json'); assert 'cattrs' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def slots(value):
    for key in value if type(value) is dict else range(len(value)) if type(value) is list else ():
        yield value, key
        yield from slots(value[key])


def test_any_changed_value_is_refused_or_shown_in_every_form(cli):
    choose = random.Random(0).choice
    outputs = [word for kind in ("json", "html", "md", "sarif") for word in ("-o", f"out.{kind}")]
    codes = set()
    for _ in range(150):
        plain = json.loads(GOOD)
        holder, key = choose(list(slots(plain)))
        holder[key] = choose([None, -1, 0, 2**62, 1.5, "", "\0\ud800", True, [], {}, [[]]])
        Path("r.json").write_text(json.dumps(plain))
        codes.add(cli("report", "r.json", "--baseline", FORMAT_1, *outputs).exit_code)
    assert codes == {0, 1, 2}


def test_a_save_that_fails_leaves_the_earlier_file(traced, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    report = traced()
    (tmp_path / "r.json").write_text("earlier")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        report.save(tmp_path / "r.json")
    assert (tmp_path / "r.json").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["project", "r.json"]


def test_files_are_merged_and_each_counts_once(traced, cli):
    report = traced()
    report.save("a.json")
    report.save("b.json")
    assert cli("report", "a.json", "b.json", "./a.json", "-o", "sum.json").exit_code == 0
    assert Report.load("sum.json") == report + report


@pytest.mark.parametrize("words", [[], [FORMAT_1, "-o", "model.py"], [FORMAT_1, "--nope"]])
def test_usage_errors_exit_with_2(cli, words):
    assert cli("report", *words).exit_code == 2
