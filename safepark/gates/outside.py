"""This module finds what a gate needs from outside its project: tools, and the projects that it depends on."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from safepark.core.model.proof import Gate
from safepark.gates.dependencies import EDITABLE, site_folders
from safepark.gates.files import Files, Reader
from safepark.gates.ignored import SECRETS
from safepark.gates.privacy import folders_of_documents, paths_of_tools, personal_paths, private_paths
from safepark.gates.sandbox import Rule
from safepark.host.paths import Site, is_inside

_MANIFESTS = """
    pyproject.toml setup.py requirements.txt package.json tsconfig.json Cargo.toml go.mod go.work Gemfile composer.json
    pom.xml settings.gradle settings.gradle.kts pubspec.yaml mix.exs Package.swift CMakeLists.txt Makefile
""".split()  # noqa: SIM905
_TOOLS = ("python3", "node", "npm", "cargo", "go", "java")  # On the PATH, these are often links to elsewhere.
_UPWARDS = re.compile(r"(?<![\w.])\.\./[\w./@+-]+")


def named_places(root: str, files: Files, reader: Reader) -> set[str]:
    """Return what the manifests among these files name outside of `root`, as `../library`, and what those name."""
    manifests = {path: item for path, item in files.items() if path.rpartition("/")[2] in _MANIFESTS}
    reader.load(manifests.values())
    unread = [(Path(root, path), reader.text(item)) for path, item in manifests.items()]
    found: set[str] = set()
    while unread:
        manifest, text = unread.pop()
        places = {os.path.normpath(manifest.parent / each) for each in _UPWARDS.findall(text)} - found
        for place in (each for each in places if not is_inside(each, [root])):
            found.add(place)
            unread += [(each, each.read_text(errors="replace")) for each in _manifests_in(place)]
    return found


def _manifests_in(folder: str) -> list[Path]:
    files = (Path(folder, name) for name in _MANIFESTS)
    return [each for each in files if os.path.isfile(each) and os.access(each, os.R_OK)]


class Outside:
    """The person's files are closed to a gate, but for the tools and the code that stand among them."""

    def __init__(self, site: Site, trees: Sequence[str], named: set[str]) -> None:
        self._environment, self._trees, self.named = site.environment, trees, named
        self.private = [*private_paths(site.environment), *site.of_other_agents]
        self.personal = personal_paths(site.environment)
        self._never_whole = [*trees, *folders_of_documents(site.environment)]

    def needed(self, gate: Gate, environments: list[str], closed: list[str]) -> tuple[list[Rule], set[str]]:
        """Return the rules that open those, and the links that lead to them."""
        if not self.personal:
            return [], set()
        tools = self._tools(gate, environments)
        code = [each for each in (*_linked(environments), *self.named) if os.path.exists(each)]
        code = [each for each in code if not is_inside(os.path.realpath(each), closed)]
        places = {place for each in tools for place in _installed_with(each)}
        places |= set(filter(None, map(self._project_at, code)))
        opened = sorted(
            path
            for path in filter(self._is_narrow, places)
            if is_inside(path, self.personal) and not is_inside(path, [*self.private, *closed])
        )
        secrets = {
            str(file)
            for path in opened
            for file in Path(path).glob(".env*")
            if SECRETS.fullmatch(file.name) and file.is_file() and not file.is_symlink()
        }
        rules = [Rule(path, "read") for path in opened]
        rules += [Rule(path, "hidden") for path in secrets if not is_inside(path, gate.readable)]
        links = {link for each in (*tools, *code) for link in _links_on_the_way(Path(each))}
        return rules, {link for link in links if is_inside(link, self.personal) and not is_inside(link, self._trees)}

    def _tools(self, gate: Gate, environments: list[str]) -> list[str]:
        search, command = self._environment.get("PATH"), gate.command or ()
        programs = filter(None, (shutil.which(name, path=search) for name in (*command[:1], *_TOOLS)))
        pythons = [f"{each}/bin/python" for each in environments]
        named = (*paths_of_tools(self._environment), *command, *programs)
        # Within the project, the agent decides where a path leads.
        paths = [*(path for path in named if not is_inside(path, self._trees)), *environments, sys.base_prefix]
        paths += [each for each in pythons if os.path.basename(os.path.realpath(each)).startswith(("python", "pypy"))]
        paths += [str(each / "node_modules") for each in Path(self._trees[0]).parents]
        return [path for path in paths if os.path.isabs(path) and os.path.exists(path)]

    def _project_at(self, place: str) -> str | None:
        """An agent can forge a link to anywhere, so only a project counts."""
        real = Path(os.path.realpath(place))
        folders = [each for each in map(str, (real, *real.parents)) if self._is_narrow(each)]
        checkouts = [each for each in folders if os.path.exists(os.path.join(each, ".git"))]
        return next(iter(checkouts or filter(_manifests_in, folders)), None)

    def _is_narrow(self, folder: str) -> bool:
        return not any(is_inside(path, [folder]) for path in self._never_whole)


def _linked(installed: Iterable[str]) -> Iterator[str]:
    """Yield where editable installs and `npm link` lead."""
    for folder in installed:
        for file in (each for site in site_folders(folder) for name in EDITABLE for each in Path(site).glob(name)):
            yield from re.findall(r"""(?:^|(?<=['"]))/[^'"\n]+""", file.read_text(errors="replace"), re.MULTILINE)
        if os.path.basename(folder) == "node_modules":
            packages = (each for pattern in ("*", "@*/*") for each in Path(folder).glob(pattern))
            yield from (str(each) for each in packages if each.is_symlink())


def _installed_with(tool: str) -> list[str]:
    """A program needs the rest of its installation. But `~/Dropbox/bin` does not make Dropbox one."""
    real = os.path.realpath(tool)
    prefix = re.sub(r"/bin(?:/[^/]+)?$", "", real)
    return [real, prefix] if any(os.path.exists(os.path.join(prefix, name)) for name in ("lib", ".git")) else [real]


def _links_on_the_way(place: Path) -> Iterator[str]:
    """Yield each symbolic link that is followed to reach a place that exists."""
    for each in filter(os.path.islink, (place, *place.parents)):
        link = each.parent.resolve() / each.name
        yield str(link)
        yield from _links_on_the_way(link.parent / link.readlink())
