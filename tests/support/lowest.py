"""Prints pip constraints that hold each dependency to the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["postgres"]:
    name, floor = re.match(r"([\w-]+)>=([\d.]+)", requirement).groups()
    print(f"{name}=={floor}")
