"""Draws the Python API's argument types from the tools' own models. `make generated` writes them."""

import subprocess
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin

from safepark_tools import TOOLS
from safepark_tools.cleaning import bare_type

FILE = Path(__file__).parents[2] / "tools/safepark_tools/api/arguments.py"
HEAD = """\"\"\"The tools' arguments as typed dicts. `make generated` draws them from the tools.\"\"\"

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict
"""


def spelled(annotation, classes):
    kind = bare_type(annotation)
    if get_origin(kind) is Literal:
        return f"Literal[{', '.join(map(repr, get_args(kind)))}]"
    if get_origin(kind) is list:
        return f"Sequence[{spelled(get_args(kind)[0], classes)}]"
    if get_origin(kind) is dict:
        return "Mapping[str, Any]"
    if not hasattr(kind, "model_fields"):
        return kind.__name__
    name = kind.__name__.removesuffix("Input")
    declare(name, kind, (kind.__doc__ or kind.__base__.__doc__).splitlines()[0], classes)
    return name


def declare(name, model, about, classes):
    lines = [f"class {name}(TypedDict):", f'    """{about}"""', ""]
    for key, field in model.model_fields.items():
        kind = spelled(field.annotation, classes)
        lines.append(f"    {key}: {kind}" if field.is_required() else f"    {key}: NotRequired[{kind} | None]")
    classes.setdefault(name, "\n".join(lines))


def current():
    classes = {}
    for name, tool in TOOLS.items():
        declare(f"{name.title().replace('_', '')}Arguments", tool.arguments, f"What `{name}` takes.", classes)
    text = "\n\n".join([HEAD, *classes.values()])
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", FILE]
    return subprocess.run(formatter, input=text, capture_output=True, text=True, check=True).stdout


if __name__ == "__main__":
    FILE.write_text(current())
