"""The manual says what the code does."""

import json
import re
import tomllib
from typing import get_args

import pytest

import reference
from harness import ROOT, ok
from safepark.errors import Code
from safepark.settings import Settings
from safepark_server.clients.examples import example_files
from web_service import Service

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(reference.DOCS.glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_current_and_its_links_commands_and_settings_hold(page):
    text = page.read_text()
    assert reference.current(page) == text, "run `make generated`"
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        assert (linked := page.parent / (target or page.name)).exists()
        assert not anchor or anchor.replace("-", " ") in re.findall(r"(?m)^#+ (.*)", linked.read_text().lower())
    commands = re.findall(r"### `safepark (\w+)", reference.commands())
    assert set(
        re.findall(r"`safepark (\w+)", text) + re.findall(r"(?m)^safepark (\w+)", "".join(blocks(page, "sh")))
    ) <= set(commands)
    for block in blocks(page, "toml"):
        Settings.model_validate(tomllib.loads(block))


def test_every_setting_is_listed_with_its_default():
    defaults = {}
    for name, value in Settings().model_dump().items():
        defaults |= (
            {f"{name}.{key}": each for key, each in value.items()}
            if value and isinstance(value, dict)
            else {name: value}
        )
    rows = re.findall(r"(?m)^\| `([\w.]+)` \| (?:`(.*?)`|none) \|", (reference.DOCS / "settings.md").read_text())
    assert {key: json.loads(default or "null") for key, default in rows} == defaults


def test_every_refusal_code_is_explained():
    text = (reference.DOCS / "tools.md").read_text()
    assert [code for code in get_args(Code) if f"`{code}`" not in text] == []


def test_client_configs_come_from_the_adapters():
    assert {name: (ROOT / "client-configs" / name).read_text() for name in example_files()} == example_files()


def test_the_recipes_run(world):
    github = Service(world.cleanup)
    github.pages["*"] = (200, {"check_runs": [], "statuses": []})
    world.configure(github_api=github.url)
    calls = [json.loads(block) for block in blocks(reference.DOCS / "recipes.md", "json")]
    results = [ok(world.agent(workspace=False).call(each["tool"], **each["arguments"])) for each in calls]
    assert [each["state"] for each in results] == ["waiting", "waiting", "active", "active", "waiting"]
