"""The manual's links, and its reference pages against the code."""

import re

from gateway.config.loading import json_schema
from tests.docs import settings
from tests.support.needs import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
NOT_WRITTEN_YET = {"page.md"}


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in links_of(page):
            assert target.exists() or target.name in NOT_WRITTEN_YET, page.name
            assert not anchor or anchor in anchors_of(target), f"{page.name}: {target.name}#{anchor}"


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
