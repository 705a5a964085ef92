"""This module tells the code from the tests and their harness.

The harness is what decides how tests run: a runner's settings, plugins and set-up files, the scripts that the gate
names, and a file that shadows the runner. Some files have a part of each kind, and are taken apart.
"""

import configparser
import io
import json
import posixpath
import re
import shlex
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, MutableMapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import tomlkit

from safepark.gates.files import Changes, Files, Item, Made, Reader
from safepark.host.snapshots.diff import is_test

_TEST_DATA = re.compile(
    r"(?:^|/)(?:testdata|__snapshots__|__mocks__|__fixtures__)/|\.snap$"
    r"|(?:^|/)(?:tests\.(?:py|rs)|(?:test|test-[^/]*|[^/]*-test)\.[cm]?[jt]s)$"
).search
_SETTINGS = re.compile(
    r"(?:^|/)(?:conftest\.py|\.?pytest\.(?:ini|toml)|tox\.ini|noxfile\.py|(?:site|user)customize\.py|[^/]*\.pth"
    r"|(?:jest|vitest|vite|ava|playwright)\.(?:config|setup|workspace|projects)[^/]*|setupTests\.\w+|\.mocharc[^/]*"
    r"|\.babelrc[^/]*|babel\.config\.\w+|\.npmrc|\.yarnrc(?:\.yml)?|\.pnpmfile\.cjs|node\.config\.json"
    r"|\.cargo/config(?:\.toml)?|\.rspec|phpunit\.xml[^/]*|[^/]*\.(?:dist|egg)-info/entry_points\.txt)$"
).search
_RUNNERS = {"pytest", "_pytest", "pluggy", "iniconfig", "py"}
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_INTERPRETER = r"(?:(?:ba|z|da)?sh|python[\d.]*|node|tsx|ts-node|bun|ruby|perl|php|source|\.)"
_SCRIPT = re.compile(
    rf"""(?:^|[\s;&|(/@'"]){_INTERPRETER}\s+(?:-[^\scm]\S*\s+)*['"]?([\w./-]+)"""
    r"""|(?:^|[;&|(]|\bexec|-c ['"])\s*[@-]?(?:\w+=\S*\s+)*([\w.-]*/[\w./-]+)"""
    r"""|\s(?:--config|--require|--import|--loader|--test-reporter|-c|-r)[= ]([\w./-]+)""",
    re.MULTILINE,
)
_PYTHON_MODULE = re.compile(r"(?:^|[\s'\"=])-[pm]\s*([\w.]+)")
_PLUGINS = re.compile(r"^pytest_plugins\s*=\s*(\[[^\]]*\]|\([^)]*\)|.*)", re.MULTILINE)
_SET_UP = re.compile(
    r"(?:setupFiles\w*|global(?:Setup|Teardown)|testEnvironment|testRunner|testResultsProcessor|reporters)"
    r"""["']?\s*:\s*(\[[^\]]*\]|["'][^"']+["'])"""
)
_QUOTED = re.compile(r"""["'](?:<rootDir>/)?([^"']+)["']""")
_NPM_SCRIPT = re.compile(r"\b(?:npm|pnpm|yarn|bun)\s+(?:-\S+\s+)*(?:run(?:-script)?\s+)?(?:-\S+\s+)*([\w:.-]+)")
_MAKE = re.compile(r"(?:\bmake|\$\(MAKE\))((?: +[\w./=-]+)*)")
_RUST_TESTS = re.compile(rb"^#\[cfg\(test\)\]\s*(?:pub )?mod \w+ \{(?:[^\n]*\}$|.*?^\})", re.MULTILINE | re.DOTALL)


class GateText:
    """This is a gate's command with all the scripts that it leads to, as a set of files has them."""

    def __init__(self, command: Sequence[str], files: Files, reader: Reader, workspace: str) -> None:
        """`workspace` is the path of the folder that it runs in, with a slash."""
        self._files, self._reader, self._workspace = files, reader, workspace
        self._texts: dict[str, None] = {}
        self.scripts: set[str] = set()
        self._follow(shlex.join(command))
        self.text = "\n".join(self._texts)

    def _follow(self, text: str) -> None:
        if text in self._texts:
            return
        self._texts[text] = None
        for found in _SCRIPT.finditer(text):
            for path in self._existing([found[1] or found[2] or found[3]]):
                self.scripts.add(path)
                if not re.search(r"\.(?:py|[cm]?[jt]s|rb|pl|php)$", path):
                    self._follow(self._reader.text(self._files[path]))
        self.scripts.update(self._existing(_module_files(_PYTHON_MODULE.findall(text))))
        for name in _NPM_SCRIPT.findall(text):
            self._follow_script("test" if name == "t" else name)
        for arguments in _MAKE.findall(text):
            for path in list(self._existing(_MAKEFILES))[:1]:
                self.scripts.add(path)
                self._follow(recipes_of(self._reader.text(self._files[path]), arguments.split()))

    def _follow_script(self, name: str) -> None:
        scripts = scripts_of(self._reader.text(self._files.get(f"{self._workspace}package.json")))
        for each in (f"pre{name}", name, f"post{name}"):
            self._follow(str(scripts.get(each, "")))

    def _existing(self, paths: Iterable[str]) -> Iterator[str]:
        return filter(self._files.__contains__, (posixpath.normpath(self._workspace + path) for path in paths))


def _module_files(modules: Iterable[str]) -> list[str]:
    return [module.replace(".", "/") + ending for module in modules for ending in (".py", "/__main__.py")]


def scripts_of(package_json: str) -> dict[str, Any]:
    with suppress(ValueError, AttributeError, TypeError):
        return dict(json.loads(package_json).get("scripts", {}))
    return {}


def recipes_of(makefile: str, targets: Sequence[str]) -> str:
    """Return the commands of those targets and of all that they need, with plain variables filled in."""
    makefile = makefile.replace("\r\n", "\n").replace("\\\n", " ")
    rules = re.findall(r"^([\w./ -]+):(?!=)(.*)\n((?:\t.*\n?|#.*\n|\n)*)", makefile + "\n", re.MULTILINE)
    wanted, recipes = list(targets), []
    for target in wanted:
        for _, needs, recipe in (each for each in rules if target in each[0].split()):
            needs, _, inline = needs.partition(";")
            wanted += [each for each in needs.split() if each not in wanted]
            recipes += [inline, recipe]
    values = dict(re.findall(r"^(\w+)\s*[:?]?=\s*(.*)", makefile, re.MULTILINE))
    return re.sub(r"\$[({](\w+)[)}]", lambda found: values.get(found[1], found[0]), "\n".join(recipes))


class Parts(NamedTuple):
    """These are the changes to the code alone, and to the tests and harness alone."""

    code: dict[str, Item | None]
    tests: dict[str, Item | None]
    harness: set[str]  # These are among the paths of `tests`.


class Harness:
    def __init__(self, start: Files, gate: GateText, reader: Reader, workspace: str, tests: Collection[str]) -> None:
        """`tests` are the files in which the runner has found tests, whatever their names."""
        self._start, self._reader, self._workspace, self._tests = start, reader, workspace, tests
        self._named = gate.scripts | set(self._named_by_settings())

    def _named_by_settings(self) -> Iterator[str]:
        paths = [path for path in self._start if _SETTINGS(path) or posixpath.basename(path) in _MIXED]
        self._reader.load(self._start[path] for path in paths)
        for path in paths:
            text, folder = self._reader.text(self._start[path]), posixpath.dirname(path)
            modules = [name for each in _PLUGINS.findall(text) for name in _QUOTED.findall(each)]
            modules += re.findall(r"(?:^|[\s'\"=])-p\s*([\w.]+)", text)
            names = [name for each in _SET_UP.findall(text) for name in _QUOTED.findall(each)]
            for name in (*_module_files(modules), *(each + ending for each in names for ending in ("", ".js", ".ts"))):
                yield from (posixpath.normpath(posixpath.join(base, name)) for base in (folder, self._workspace))

    def is_test(self, path: str) -> bool:
        own = path.removeprefix(self._workspace)  # The workspace itself may lie in a folder named `tests`.
        return is_test(own) or bool(_TEST_DATA(own)) or path in self._tests

    def is_harness(self, path: str) -> bool:
        if path in self._named or _SETTINGS(path):
            return True
        if path in self._start or not path.startswith(self._workspace):
            return False
        own = path.removeprefix(self._workspace)
        module = re.fullmatch(r"(?:src/)?(\w+)(?:\.pyc?|/__(?:init|main)__\.py)", own)
        shadows = module is not None and (module[1] in _RUNNERS or module[1] in sys.stdlib_module_names)
        return (shadows and not self.is_test(path)) or (own in _MAKEFILES and self._runs_make)

    @property
    def _runs_make(self) -> bool:
        return any(self._workspace + name in self._named for name in _MAKEFILES)

    def split(self, changes: Changes) -> Parts:
        parts = Parts({}, {}, set())
        for path, item in changes.items():
            is_rust = path.endswith(".rs")
            mix = _swap_rust_tests if is_rust else _MIXED.get(posixpath.basename(path))
            if self.is_harness(path) or self.is_test(path):
                parts.tests[path] = item
            elif mix and item:
                self._split_file(path, item, mix, parts)
            else:
                parts.code[path] = item
            if path in parts.tests and (self.is_harness(path) or not (is_rust or self.is_test(path))):
                parts.harness.add(path)
        return parts

    def _split_file(self, path: str, item: Item, mix: "_Mix", parts: Parts) -> None:
        old, new = self._reader.bytes_of(self._start.get(path)), self._reader.bytes_of(item)
        try:
            with_old_tests, with_new_tests = mix(new, old), mix(old, new)
        except (ValueError, TypeError, AttributeError, configparser.Error):  # It cannot be read, so it is not trusted.
            parts.tests[path] = item
            return
        parts.code[path] = item if with_old_tests is None else Made(with_old_tests)
        if with_new_tests is not None:
            parts.tests[path] = Made(with_new_tests)


# Each of these returns the first file with the second's tests or harness, or None if that changes nothing.
_Mix = Callable[[bytes, bytes], bytes | None]


def _take_over(into: MutableMapping[str, Any], source: MutableMapping[str, Any], keys: Iterable[str]) -> bool:
    differing = [key for key in keys if into.get(key) != source.get(key)]
    for key in differing:
        into.pop(key, None)
        if key in source:
            into[key] = source[key]
    return bool(differing)


def _swap_in_package_json(code: bytes, tests: bytes) -> bytes | None:
    into, source = json.loads(code or "{}"), json.loads(tests or "{}")
    differs = _take_over(into, source, ("scripts", "jest", "vitest", "mocha", "ava", "tap", "babel", "c8", "nyc"))
    return json.dumps(into, indent=2).encode() + b"\n" if differs else None


def _swap_in_toml(table: str | None, *keys: str) -> _Mix:
    def swap(code: bytes, tests: bytes) -> bytes | None:
        into, source = (tomlkit.parse(each.decode("utf-8-sig")).unwrap() for each in (code, tests))
        own, other = (into.setdefault(table, {}), source.get(table, {})) if table else (into, source)
        return tomlkit.dumps(into).encode() if _take_over(own, other, keys) else None

    return swap


def _swap_in_setup_cfg(code: bytes, tests: bytes) -> bytes | None:
    into, source = configparser.RawConfigParser(), configparser.RawConfigParser()
    into.read_string(code.decode("utf-8-sig"))
    source.read_string(tests.decode("utf-8-sig"))
    if not _take_over(into, source, ["tool:pytest"]):
        return None
    into.write(text := io.StringIO())
    return text.getvalue().encode()


def _swap_rust_tests(code: bytes, tests: bytes) -> bytes | None:
    """A file that is new or gone has its tests to itself."""
    own, others = _RUST_TESTS.findall(code), _RUST_TESTS.findall(tests)
    if own == others or not code:
        return None
    return b"\n".join([_RUST_TESTS.sub(b"", code), *others, b""])


_MIXED: dict[str, _Mix] = {
    "package.json": _swap_in_package_json,
    "pyproject.toml": _swap_in_toml("tool", "pytest", "coverage", "tox"),
    "Cargo.toml": _swap_in_toml(None, "test", "profile"),
    "setup.cfg": _swap_in_setup_cfg,
}
