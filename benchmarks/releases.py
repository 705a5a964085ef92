"""The sources of the releases in releases.txt. `python -m benchmarks.releases` fetches them."""

import subprocess
import sys
import tarfile
import tempfile
from itertools import pairwise
from pathlib import Path

FOLDER = Path(__file__).parent.parent / ".tools" / "releases"
_LINES = Path(__file__).with_suffix(".txt").read_text().splitlines()
PROJECTS = [line.split() for line in _LINES if not line.startswith("#")]
CHANGES = [(registry, name, *pair) for registry, name, *versions in PROJECTS for pair in pairwise(versions)]


def source_of(name, version):
    (top,) = (FOLDER / name / version).iterdir()
    return top


def fetch(registry, name, version):
    commands = {
        "pypi": [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-binary", name, f"{name}=={version}"],
        "npm": ["npm", "pack", "--silent", f"{name}@{version}"],
    }
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(commands[registry], cwd=scratch, check=True)
        with tarfile.open(next(Path(scratch).iterdir())) as archive:
            archive.extractall(FOLDER / name / version, filter="data")


if __name__ == "__main__":
    for registry, name, *versions in PROJECTS:
        for version in versions:
            if not (FOLDER / name / version).exists():
                fetch(registry, name, version)
