"""Draws the generated parts of docs/ from the code. `make generated` writes them; a test holds them current."""

import re
from pathlib import Path

import typer

from safepark.checks.kind import kind_named
from safepark.core.log.states import RULES
from safepark_resources.prompts import PROMPTS
from safepark_resources.resources import FIXED, TEMPLATES
from safepark_server.cli.app import build_app
from safepark_tools import TOOLS
from safepark_tools.inputs import ConditionInput
from safepark_tools.schema import input_schema

DOCS = Path(__file__).parents[2] / "docs"
CONDITION = input_schema(ConditionInput)


def table(header, rows):
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
        for row in [header, ["---"] * len(header), *rows]
    )


def diagram():
    arrows = {}
    for event, rule in RULES.items():
        for source in (rule.allowed_in or ["[*]"]) if rule.leads_to else ():
            if source != rule.leads_to or len(rule.allowed_in) == 1:
                arrows.setdefault((source, rule.leads_to), []).append(event)
    lines = [f"    {source} --> {target}: {', '.join(events)}" for (source, target), events in arrows.items()]
    return "\n".join(["```mermaid", "stateDiagram-v2", *lines, "```"])


def fields(schema, prefix=""):
    for name, field in schema.get("properties", {}).items():
        inner = field.get("items", field)
        is_condition = inner.get("properties", {}).keys() == CONDITION["properties"].keys()
        kind = (
            "[condition](conditions.md)"
            if is_condition
            else ", ".join(f"`{each}`" for each in inner.get("enum", [])) or inner["type"]
        )
        optional = "" if name in schema.get("required", []) else "?"
        yield (
            f"`{prefix}{name}{optional}`",
            ("list of " if "items" in field else "") + kind,
            field.get("description", ""),
        )
        if not is_condition:
            yield from fields(inner, f"{prefix}{name}.")


def tools():
    header = ["argument", "type", "notes"]
    return "\n\n".join(
        f"### {tool.name}\n\n{tool.description}\n\n{table(header, fields(input_schema(tool.arguments)))}"
        for tool in TOOLS.values()
    )


def resources():
    listed = table(["URI", "holds"], [(f"`{each.uri}`", each.description) for each in (*FIXED, *TEMPLATES)])
    prompts = table(
        ["prompt", "argument", "does"],
        [(f"`{name}`", f"`{each.argument}?`", each.description) for name, each in PROMPTS.items()],
    )
    return f"{listed}\n\n{prompts}"


def conditions():
    kinds = {name: kind_named(name) for name in CONDITION["properties"]["kind"]["enum"]}
    rows = [(f"`{name}`", ", ".join(f"`{each}`" for each in kind.fields), kind.reading) for name, kind in kinds.items()]
    about_fields = table(["field", "type", "notes"], list(fields(CONDITION))[1:])
    return f"{table(['kind', 'takes', 'how it is read'], rows)}\n\n{about_fields}"


def commands():
    parts = []
    for name, command in typer.main.get_command(build_app()).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        usage = " ".join(
            [name, *((each.metavar or each.name.upper()) + ("" if each.required else "?") for each in arguments)]
        )
        options = [f"- `{each.opts[0]}`: {each.help}" for each in command.params if each not in arguments]
        parts.append("\n\n".join(filter(None, [f"### `safepark {usage}`", command.help, "\n".join(options)])))
    return "\n\n".join(parts)


def current(page):
    def draw(found):
        return f"{found[1]}\n{globals()[found[2]]()}\n{found[3]}"

    return re.sub(r"(<!-- drawn from the code: (\w+) -->).*?(<!-- end -->)", draw, page.read_text(), flags=re.DOTALL)


if __name__ == "__main__":
    for each in DOCS.rglob("*.md"):
        each.write_text(current(each))
