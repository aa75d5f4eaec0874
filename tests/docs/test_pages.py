"""The manual's links, and its reference pages against the code."""

import re

import pytest
import yaml

from gateway.config.loading import json_schema, load_config
from gateway.telemetry.families import FAMILIES
from tests.docs import settings
from tests.docs.guide import blocks_of
from tests.support.needs import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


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
            assert target.exists(), f"{page.name}: {target.name}"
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


def test_every_metric_and_alert_is_listed():
    (group,) = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
    page = (ROOT / "docs/observability.md").read_text()
    assert [family.name for family in FAMILIES if f"`{family.name}`" not in page] == []
    assert set(re.findall(r"^\| `(Gateway\w+)`", page, re.MULTILINE)) == {
        rule["alert"] for rule in group["rules"]
    }


@pytest.mark.parametrize(
    "page", ["backends", "configuration", "guardrails", "media", "scheduling", "stored-responses"]
)
def test_the_example_of_a_reference_page_is_valid(page, tmp_path, monkeypatch):
    (example,) = (text for language, text in blocks_of(f"docs/{page}.md") if language == "yaml")
    for name in re.findall(r"\$\{(\w+)\}", example):
        monkeypatch.setenv(name, f"secret-of-{name}")
    (file := tmp_path / "gateway.yaml").write_text(example)
    assert load_config(file).models
