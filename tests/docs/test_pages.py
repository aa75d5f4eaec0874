"""The manual's links, and its reference pages against the code."""

import re

import pytest

from gateway.config.loading import json_schema
from tests.docs import settings
from tests.support.needs import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
NOT_WRITTEN_YET = {"page.md", "guardrails.md", "stored-responses.md"}


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links_of(page)
        if (
            anchor and anchor not in anchors_of(target)
            if target.exists()
            else target.name not in NOT_WRITTEN_YET
        )
    ]
    assert not broken


def test_the_readme_lists_every_page_and_example_file():
    listed = {target for target, _ in links_of(ROOT / "README.md")}
    assert not {*ROOT.glob("docs/*.md"), *ROOT.glob("config/*.yaml")} - listed


def test_the_settings_reference_is_up_to_date():
    assert settings.PAGE.read_text() == settings.render(), "Run: python -m tests.docs.settings"


def test_every_setting_is_described_for_editors_and_in_the_reference():
    schema, reference = json_schema(), settings.render()
    for section in (schema, *schema["$defs"].values()):
        for name, setting in section["properties"].items():
            assert setting["description"].endswith(".")
            assert re.search(rf"^\| `{name}` .*{re.escape(setting['description'])}", reference, re.MULTILINE)
