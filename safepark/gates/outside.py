"""This module finds what a gate needs from outside its project: tools, and the projects that it depends on."""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from safepark.core.model.proof import Gate
from safepark.gates.dependencies import EDITABLE, site_folders
from safepark.gates.files import Files, Reader
from safepark.gates.ignored import SECRETS, own_folders_in
from safepark.gates.privacy import home_of, never_opened_whole, personal_paths, private_paths, tools_named_in
from safepark.gates.sandbox import Rule
from safepark.gates.toolchains import toolchains_in_the_home
from safepark.host.paths import Site, is_inside

_MANIFESTS = """
    pyproject.toml setup.py requirements.txt requirements-dev.txt Pipfile tox.ini package.json pnpm-workspace.yaml
    tsconfig.json Cargo.toml go.mod go.work Gemfile composer.json pom.xml settings.gradle settings.gradle.kts
    pubspec.yaml mix.exs Package.swift CMakeLists.txt Makefile
""".split()  # noqa: SIM905
_PATH = re.compile(r"(?:(?<![\w.~/])|(?<=-[ILC])|(?<=://))(?:\.\./|/(?!/))[\w./@+-]+")
_TOOLS = ("python3", "node", "npm", "cargo", "go", "java")  # On the PATH, these are often links to elsewhere.
# A shim on the PATH does not show which of these it starts.
_PYTHONS = (".pyenv/versions/*", ".asdf/installs/python/*", ".local/share/mise/installs/python/*", ".local")
_NAMED_BY_GIT = re.compile(
    r'^\s*(?:path|excludesFile|attributesFile|hooksPath|templateDir)\s*=\s*"?([^"\r\n]+)', re.MULTILINE | re.IGNORECASE
)


def neighbours_of(root: str, files: Files, reader: Reader) -> set[str]:
    """Return what the links and manifests among these files name outside of `root`, and what those places name."""
    links = {path for path, item in files.items() if not isinstance(item, Path) and stat.S_ISLNK(item.mode)}
    naming = {path: item for path, item in files.items() if path in links or path.rpartition("/")[2] in _MANIFESTS}
    reader.load(naming.values())
    unread = [
        (Path(root, path), _text(item) if isinstance(item, Path) else reader.text(item))
        for path, item in naming.items()
    ]
    found: set[str] = set()
    while unread:
        file, text = unread.pop()
        if file.name == "Makefile":  # Its recipes also name where things are deployed.
            text = re.sub(r"\n\t.*", "", text)
        places = {each for each in _paths_in(text, file.parent) if not is_inside(each, [root])} - found
        found |= places
        unread += [(each, _text(each)) for place in places for each in _manifests_in(place)]
    return found


class Opening(NamedTuple):
    rules: list[Rule]
    links: set[str]  # These lead to what is opened, from folders that stay closed.


class Outside:
    """The person's files are closed to a gate, but for the tools and the code that stand among them."""

    def __init__(self, site: Site, trees: Sequence[str], neighbours: set[str]) -> None:
        self._site, self._trees, self.neighbours = site, trees, neighbours
        self._home = home_of(site.environment)
        self.private = [*private_paths(site.environment), *site.of_other_agents]
        self.personal = personal_paths(site.environment, trees)
        self._never_whole = [*trees, *never_opened_whole(site.environment)]
        self._toolchains = toolchains_in_the_home(site.environment)
        self.always_open = list(map(os.path.realpath, self._toolchains))

    def opening_for(self, gate: Gate, environments: list[str], closed: list[str]) -> Opening:
        if not self.personal:
            return Opening([], set())
        tools = self._tools(gate, environments)
        places = {place for each in tools for place in _installed_with(each)}
        pythons = [str(each) for pattern in _PYTHONS for each in self._home.glob(pattern)]
        code = [each for each in (*_linked({*places, *pythons}), *self.neighbours) if os.path.exists(each)]
        code = [each for each in code if not is_inside(os.path.realpath(each), closed)]
        places |= set(filter(None, map(self._project_at, code)))
        opened = sorted(
            path
            for path in places
            if is_inside(path, self.personal) and self._may_open(path) and not is_inside(path, [*self.private, *closed])
        )
        rules = [Rule(path, "read") for path in opened]
        secrets = _secrets_in(path for path in opened if not is_inside(path, self.always_open))
        rules += [Rule(path, "hidden") for path in secrets if not is_inside(path, gate.readable)]
        links = {link for each in (*tools, *code) for link in _links_on_the_way(Path(each))}
        return Opening(rules, {each for each in links if not is_inside(each, self._trees)})

    def programs_of(self, gate: Gate) -> list[str]:
        """Return those on the PATH that it may start, and that may be links to an installation elsewhere."""
        search = self._site.environment.get("PATH", "")
        found = filter(None, (shutil.which(name, path=search) for name in (*(gate.command or ())[:1], *_TOOLS)))
        own = [Path(each).glob("*") for each in search.split(os.pathsep) if is_inside(each, [str(self._home)])]
        programs = [*found, *(str(each) for folder in own for each in folder if each.is_symlink())]
        return [each for each in programs if os.path.isabs(each) and not is_inside(each, self._trees)]

    def _tools(self, gate: Gate, environments: list[str]) -> list[str]:
        command = gate.command or ()
        named = [*tools_named_in(self._site.environment), *self.programs_of(gate)]
        if gate.authority != "allowed_pattern":  # There, the agent has chosen the words.
            named += [*command, *_paths_in(" ".join(command), Path(self._site.workspace))]
        # Within the project, the agent decides where a path leads.
        paths = [*(path for path in named if not is_inside(path, self._trees)), *environments, sys.base_prefix]
        pythons = [f"{each}/bin/python" for each in environments]
        paths += [each for each in pythons if os.path.basename(os.path.realpath(each)).startswith(("python", "pypy"))]
        paths += [str(each / "node_modules") for each in Path(self._trees[0]).parents]
        return [
            path for path in (*paths, *self._toolchains_with_settings()) if os.path.isabs(path) and os.path.exists(path)
        ]

    def _toolchains_with_settings(self) -> Iterator[str]:
        """People keep their settings in a checkout of dotfiles, and link or include them."""
        for place in self._toolchains:
            yield str(place)
            if place.name.startswith(".") or place.parent.name == ".config":
                yield from (str(each) for each in place.glob("*") if each.is_symlink())
        for file in (self._home / ".gitconfig", self._home / ".config/git/config"):
            for path in _NAMED_BY_GIT.findall(_text(file)):
                yield str(self._home / path[2:] if path.startswith("~/") else file.parent / path)

    def _project_at(self, place: str) -> str | None:
        """An agent can forge a link to anywhere, so only a project counts."""
        real = Path(os.path.realpath(place))
        folders = list(filter(self._may_open, map(str, (real, *real.parents))))
        checkouts = [each for each in folders if os.path.exists(os.path.join(each, ".git"))]
        return next(iter(checkouts or filter(_manifests_in, folders)), None)

    def _may_open(self, folder: str) -> bool:
        """It holds neither the project, nor documents, nor the files of many programs."""
        return not any(is_inside(path, [folder]) for path in self._never_whole)


def install_prefix(path: str) -> str:
    """Return `/opt/go` for `/opt/go/bin` and for a program in it. Any other path is only resolved."""
    return os.path.realpath(re.sub(r"/bin(?:/[^/]+)?/?$", "", path) or "/")


def _installed_with(tool: str) -> set[str]:
    """A program needs the rest of its installation. But `~/Dropbox/bin` does not make Dropbox one."""
    real = os.path.realpath(tool)
    prefixes = {install_prefix(tool), install_prefix(real)}
    return {real, *(each for each in prefixes if any(os.path.exists(f"{each}/{name}") for name in ("lib", ".git")))}


def _paths_in(text: str, folder: Path) -> set[str]:
    return {os.path.normpath(folder / each) for each in _PATH.findall(text)}


def _text(file: Path) -> str:
    return file.read_text(errors="replace") if os.path.isfile(file) and os.access(file, os.R_OK) else ""


def _manifests_in(folder: str) -> list[Path]:
    return list(filter(os.path.isfile, (Path(folder, name) for name in _MANIFESTS)))


def _secrets_in(opened: Iterable[str]) -> set[str]:
    """A project may keep them in any of its folders. Another installation can be vast, and has none below its top."""
    folders = set(opened)
    projects = [each for each in folders if os.path.exists(f"{each}/.git") or _manifests_in(each)]
    folders.update(*map(own_folders_in, projects))
    files = (each for folder in folders for each in Path(folder).glob(".env*") if SECRETS.fullmatch(each.name))
    return {str(each) for each in files if each.is_file() and not each.is_symlink()}


def _linked(installed: Iterable[str]) -> Iterator[str]:
    """Yield where editable installs and `npm link` lead."""
    for folder in installed:
        for file in (each for site in site_folders(folder) for name in EDITABLE for each in Path(site).glob(name)):
            yield from re.findall(r"""(?:^|(?<=['"]))/[^'"\n]+""", _text(file), re.MULTILINE)
        if os.path.basename(folder) == "node_modules":
            packages = (each for pattern in ("*", "@*/*") for each in Path(folder).glob(pattern))
            yield from (str(each) for each in packages if each.is_symlink())


def _links_on_the_way(place: Path) -> Iterator[str]:
    """Yield each symbolic link that is followed to reach a place that exists."""
    for each in filter(os.path.islink, (place, *place.parents)):
        link = each.parent.resolve() / each.name
        yield str(link)
        yield from _links_on_the_way(link.parent / link.readlink())
