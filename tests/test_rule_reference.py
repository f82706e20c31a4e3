from pathlib import Path

from sot.targets.reference import markdown


def test_the_rule_reference_is_current():
    """If not: python -m sot.targets.reference > docs/rules.md"""
    page = Path(__file__).parents[1] / "docs" / "rules.md"
    assert page.read_text(encoding="utf-8") == markdown()
