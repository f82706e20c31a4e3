import base64
import hashlib
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import jsonschema
import pytest
from attrs import evolve
from markdown_it import MarkdownIt

from sot import Report
from sot.reporting import page
from sot.targets import TARGETS, target_named

SAMPLES = Path(__file__).parent / "samples"
MARKUP = "</pre></script><img src=x> ``` [a](b) {0} \x1b[31m \u202e"
AWKWARD = f'def step(x):\n    return x[(x > 0) | ("{MARKUP}" == "")]\n'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, cls):
        return [found for _, found in self.tags if cls in found.get("class", "").split()]


def saved(report, name):
    report.save(name)
    return Path(name).read_text(encoding="utf-8")


def sarif(path):
    log = json.loads(Path(path).read_text())
    schema = json.loads((SAMPLES / "sarif-2.1.0-rtm.5.json").read_text())
    jsonschema.Draft4Validator(schema).validate(log)
    return log["runs"][0]


def test_sarif_is_valid_and_points_into_the_repository(traced, cli):
    traced(path="project/my src/model.py").save("r.sarif")
    [found] = [r for r in sarif("r.sarif")["results"] if r["ruleId"] == "branch-on-array"]
    assert found["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20src/model.py"},
        "region": {"startLine": 2, "startColumn": 8, "endColumn": 19},
    }


def test_sarif_marks_known_and_new_breaks(traced, cli):
    traced(AWKWARD, "project/new.py").save("new.json")
    old = SAMPLES / "format-1.json"
    assert cli("report", old, "new.json", "--baseline", old, "-o", "r.sarif").exit_code == 1
    results = sarif("r.sarif")["results"]
    states = [(r["baselineState"], len(r["suppressions"])) for r in results if "baselineState" in r]
    assert sorted(states) == [("new", 0), *[("unchanged", 1)] * 3]
    assert any(r["ruleId"].startswith("recompile/") for r in results)


def test_sarif_fingerprints_outlast_moves(traced, cli):
    traced(AWKWARD, "a/m.py").save("a.sarif")
    traced("pass\n" + AWKWARD, "b/m.py").save("b.sarif")
    first, second = (sarif(name)["results"][0] for name in ("a.sarif", "b.sarif"))
    assert first["partialFingerprints"] == second["partialFingerprints"]
    assert first["locations"] != second["locations"]


def test_sarif_of_no_calls_is_not_a_success(cli):
    Report().save("r.sarif")
    assert sarif("r.sarif")["invocations"][0]["executionSuccessful"] is False


def test_the_page_has_the_verdict_the_picture_and_the_source_without_the_files(traced, cli):
    report = traced()
    report.save("r.json")
    Path("project/model.py").unlink()
    shown = Page(saved(Report.load("r.json"), "r.html"))
    assert "3 graph breaks" in shown.text
    assert "        x = x / 2" in shown.text
    assert len(shown.all("entry")) == len(shown.all("remark")) == 3
    widths = [int(graph["style"].split()[-1]) for graph in shown.all("graph")]
    assert widths == [len(segment.ops) for segment in report.graph.segments]
    ids = {f"#{found['id']}" for _, found in shown.tags if "id" in found}
    links = {found[key] for _, found in shown.tags for key in ("href", "src") if key in found}
    assert links
    assert links <= ids


def test_the_pages_policy_allows_its_own_script(traced, cli):
    html = saved(traced(), "r.html")
    [script] = re.findall("<script>(.*?)</script>", html, re.S)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    [policy] = [found["content"] for _, found in Page(html).tags if "http-equiv" in found]
    assert f"script-src 'sha256-{digest}'" in policy


def test_entries_past_the_cards_are_still_listed(traced, cli, monkeypatch):
    monkeypatch.setattr(page, "MAX_CARDS", 1)
    assert len(Page(saved(traced(), "r.html")).all("entry")) == 3


def test_source_is_not_taken_from_a_file_that_has_changed(traced, cli):
    plain = traced().to_dict() | {"files": []}
    Path("other.txt").write_text("private\n" * 20)
    for found in plain["breaks"]:
        found["file"] = "other.txt"
    assert "private" not in saved(Report.from_dict(plain), "r.html")


@pytest.mark.parametrize("kind", ["html", "md"])
def test_source_and_names_stay_text(traced, cli, kind):
    text = saved(traced(AWKWARD, "project/<i>`*a*`.py"), f"r.{kind}")
    shown = Page(MarkdownIt().render(text) if kind == "md" else text)
    assert not {"img", "i", "em"} & {tag for tag, _ in shown.tags}
    assert "</pre></script><img src=x> ``` [a](b) {0} \\x1b[31m \\u202e" in shown.text
    assert "<i>`*a*`.py:2" in shown.text


def test_the_terminal_gets_no_control_characters(traced):
    assert traced(AWKWARD).render(color=False).replace("\n", "").isprintable()


def test_a_notebook_gets_the_page_in_a_frame(traced, cli):
    report = traced(AWKWARD)
    [(tag, frame)] = Page(report._repr_html_()).tags
    assert (tag, frame["srcdoc"]) == ("iframe", saved(report, "r.html"))


@pytest.mark.parametrize("target", TARGETS)
def test_every_rule_is_listed_and_explained(cli, target):
    listed = cli("rules", "--target", target).output.split()
    for rule in target_named(target).rules:
        assert rule.name in listed
        shown = " ".join(cli("rules", rule.name).output.split())
        assert " ".join(rule.before.split()) in shown
        assert " ".join(rule.after.split()) in shown


def test_an_unknown_rule_gets_the_nearest(cli):
    result = cli("rules", "branch-on-aray")
    assert (result.exit_code, "nearest are branch-on-array" in result.output) == (2, True)


def test_the_verdict_names_a_compiler_once_whatever_its_modes(traced):
    report = traced()
    modes = [evolve(report.compilers[0], mode=f"static: {name}") for name in "abc"]
    verdict = str(evolve(report, compilers=modes)).splitlines()[0]
    assert verdict.count("torch.compile") == 1 and "(3 modes)" in verdict
