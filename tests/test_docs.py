"""The manual says what the code does."""

import json
import re
import tomllib
from typing import get_args

import pytest

import reference
import tutorial
from harness import ROOT, ok
from safepark.errors import Code
from safepark.settings import Settings
from safepark_server.clients.examples import example_files
from web_service import Service

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(reference.DOCS.rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_current_and_its_links_commands_and_settings_hold(page):
    text = page.read_text()
    assert reference.current(page) == text, "run `make generated`"
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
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
    rows = re.findall(
        r"(?m)^\| `([\w.]+)` \| (?:`(.*?)`|none) \|",
        (reference.DOCS / "reference/settings.md").read_text().partition("\n## ")[0],
    )
    assert {key: json.loads(default or "null") for key, default in rows} == defaults


def test_every_refusal_code_is_explained():
    text = (reference.DOCS / "reference/tools.md").read_text()
    assert [code for code in get_args(Code) if f"`{code}`" not in text] == []


def test_client_configs_come_from_the_adapters():
    assert {name: (ROOT / "client-configs" / name).read_text() for name in example_files()} == example_files()


def test_the_guides_tool_calls_run(world):
    github = Service(world.cleanup)
    github.pages["*"] = (200, {"check_runs": [], "statuses": []})
    world.configure(github_api=github.url)
    guides = [reference.DOCS / "guides" / name for name in ("ci.md", "chat.md")]
    calls = [json.loads(block) for page in guides for block in blocks(page, "json")]
    results = [ok(world.agent(workspace=False).call(each["tool"], **each["arguments"])) for each in calls]
    assert [each["state"] for each in results] == ["waiting", "waiting", "active", "active", "waiting"]


@pytest.mark.slow
def test_each_step_of_the_tutorial_prints_what_it_shows(world):
    reader, steps = tutorial.Reader(world), list(tutorial.steps())
    assert len(steps) == 11
    for command, shown in steps:
        said = reader.type(command)
        assert tutorial.is_as_shown(said, shown), f"$ {command}\n{said}"


def test_the_tutorial_and_the_guides_stay_short():
    pages = [tutorial.PAGE, *reference.DOCS.glob("guides/*.md")]
    assert len(pages) > 6 and sum(len(page.read_text().split()) for page in pages) < 8000


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES if f"({page.relative_to(ROOT)})" not in readme] == ["README.md"]
