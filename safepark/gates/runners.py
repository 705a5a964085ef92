"""This module has each known runner report its tests by name, with no change to the project, and reads that.

All of it goes through the environment, so it holds however a script or a Makefile starts the runner.
"""

import json
import os
import posixpath
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from safepark.core.model.record import Record
from safepark.core.rules.roll_call import Status
from safepark.text import clip, mask, plain_text, shown

_REPORTERS = Path(__file__).with_name("reporters")
_NO_TESTS = re.compile(r"no tests ran|No tests? (?:files )?found|Ran 0 tests|Could not find '|Start directory is not")
_MESSAGE_CHARACTERS = 600
_END_CHARACTERS = 1 << 16
_WORST_FIRST = ("failed", "skipped", "passed")
# A program of that name on the PATH adds these to its `test`, and drops `-q`, which would hide the names.
_TEST_OPTIONS = {"go": "-json -count=1", "cargo": "--no-fail-fast"}
_SHIM = """#!/bin/sh
PATH={path}
if [ "$1" = test ]; then
    shift
    for word; do shift; case $word in -q|--quiet|{option}) ;; *) set -- "$@" "$word";; esac; done
    set -- test {options} "$@"
fi
exec {program} "$@"
"""


class Outcome(Record):
    """This is one run of a gate."""

    code: int | None
    problem: str = ""  # This says why there is no exit code.
    seconds: float = 0
    output: str = ""  # This is its end, as plain text.
    tests: dict[str, Status] = {}
    messages: dict[str, str] = {}
    files: dict[str, str] = {}  # By test, this is the file that has it, where that is known.
    inline: list[str] = []  # These are the tests that live in source files.
    installed: str = ""  # This tells one set of dependencies from another.

    @property
    def has_found_no_tests(self) -> bool:
        return not self.tests and _NO_TESTS.search(self.output) is not None

    @property
    def has_passed(self) -> bool:
        return self.code == 0 and "failed" not in self.tests.values()


class Reported(NamedTuple):
    name: str
    status: Status
    message: str = ""
    file: str | None = None
    is_inline: bool = False


def with_reporters(environment: dict[str, str], gate_text: str, tools: Path, results: Path) -> dict[str, str]:
    """Put the reporters into `tools`, and return the environment that loads them."""
    for name in ("sitecustomize.py", "preload.cjs", "reporter.mjs"):
        shutil.copyfile(_REPORTERS / name, tools / name)
    search = environment.get("PATH", os.defpath)
    for name, options in _TEST_OPTIONS.items():
        if program := shutil.which(name, path=search):
            words = {"path": shlex.quote(search), "program": shlex.quote(program), "option": options.split()[0]}
            (tools / name).write_text(_SHIM.format(options=options, **words))
            (tools / name).chmod(0o755)
    for_pytest = [
        f"--junitxml={results}/pytest-$SAFEPARK_PROCESS.xml",
        "--continue-on-collection-errors",
        "--maxfail=0",
    ]
    for_node = [f"--require={json.dumps(str(tools / 'preload.cjs'))}", *_node_reporters(gate_text, tools)]
    return environment | {
        "SAFEPARK_RESULTS": str(results),
        "PATH": os.pathsep.join([str(tools), search]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(tools), environment.get("PYTHONPATH")])),
        "PYTEST_ADDOPTS": f"{environment.get('PYTEST_ADDOPTS', '')} {shlex.join(for_pytest)}",
        "NODE_OPTIONS": " ".join([*environment.get("NODE_OPTIONS", "").split(), *for_node]),
    }


def _node_reporters(gate_text: str, tools: Path) -> list[str]:
    """Node.js wants as many destinations as reporters, and the command may have a reporter of its own."""
    if not re.search(r"\b(?:node|tsx)\b.* --test\b|\bnode .*test", gate_text):
        return []
    own = len(re.findall(r"--test-reporter[= ]", gate_text))
    reporters = [(tools / "reporter.mjs").as_uri(), *([] if own else ["spec"])]
    unpaired = max(0, own - gate_text.count("--test-reporter-destination"))
    destinations = ["--test-reporter-destination=stdout"] * (len(reporters) + unpaired)
    return [*(f"--test-reporter={each}" for each in reporters), *destinations]


class ResultReader:
    """It names each test `FILE::TEST`, with the file's path from the workspace."""

    def __init__(self, paths: Collection[str], root: str, workspace: str) -> None:
        """`root` is where the gate saw those files, and `workspace` is the path within that, with a slash."""
        self._paths, self._root, self._workspace = paths, root, workspace
        self._by_stem: dict[str, list[str]] = {}
        for path in paths:
            self._by_stem.setdefault(_dotted(path).rpartition(".")[2], []).append(path)

    def fill_in(self, outcome: Outcome, results: Path, junit: Iterable[Path], output: str) -> str:
        """Returns the output as a person should read it."""
        has_results = '"Action"' in output or "running " in output  # Otherwise only its end matters.
        output = plain_text(output if has_results else output[-_END_CHARACTERS:])
        events = _json_lines(re.findall(r'^\{".*"Action".*', output, re.MULTILINE))
        reported = [each for file in junit for each in self._read(file, self._from_junit)]
        if not reported:
            readers = {"pytest": self._from_pytest, "unittest": self._from_unittest}
            readers |= {"jest": self._from_jest, "node": self._from_node}
            for file in sorted(results.glob("*-*.*"), key=lambda each: each.lstat().st_mtime_ns):
                if reader := readers.get(file.name.partition("-")[0]):
                    reported += self._read(file, reader)
            reported += [*self._from_go(events), *self._from_cargo(output)]
        seen = Counter[str]()
        for each in reported:
            seen[each.name] += 1
            name = mask(shown(clip(each.name, 400))) + (f" #{seen[each.name]}" if seen[each.name] > 1 else "")
            outcome.tests[name] = each.status
            if each.status == "failed":
                outcome.messages[name] = clip(mask(plain_text(each.message[:4000])).strip(), _MESSAGE_CHARACTERS)
            if each.file:
                outcome.files[name] = each.file
            if each.is_inline:
                outcome.inline.append(name)
        if not events:
            return re.sub(r"^-+ generated xml file: .*results.pytest-.*\n", "", output, flags=re.MULTILINE)
        others = [line for line in output.splitlines(keepends=True) if not line.startswith('{"')]
        return "".join([*others, *(str(each.get("Output", "")) for each in events)])

    def _read(self, file: Path, reader: Any) -> list[Reported]:
        """The gate has written it, so it may be anything. What cannot be read counts as not reported."""
        if file.is_file() and not file.is_symlink():
            with suppress(Exception):
                return list(reader(file.read_bytes()))
        return []

    def _named(self, file: str | None, *parts: str) -> str:
        place = posixpath.relpath(f"/{file}", f"/{self._workspace}") if file else None
        return "::".join(filter(None, [place, *parts])).encode(errors="replace").decode()

    def _file_at(self, absolute: str | None) -> str | None:
        return os.path.relpath(absolute.removeprefix("file://"), self._root).replace(os.sep, "/") if absolute else None

    def _in_module(self, dotted: str, *more: str) -> tuple[str, str | None]:
        """Return the name and the file for such as `tests.test_cart.TestTotal`."""
        words = dotted.split(".")
        for length in range(len(words), 0, -1):
            module = ".".join(words[:length])
            files = [
                each for each in self._by_stem.get(words[length - 1], []) if f".{_dotted(each)}".endswith(f".{module}")
            ]
            if files:
                file = min(files, key=lambda each: (not each.startswith(self._workspace), len(each), each))
                return self._named(file, *words[length:], *more), file
        return self._named(None, dotted, *more), None

    def _from_junit(self, content: bytes) -> Iterator[Reported]:
        for group, name, status, message in _cases_in(content):
            yield Reported(self._named(None, group, name), status, message)

    def _from_pytest(self, content: bytes) -> Iterator[Reported]:
        for group, name, status, message in _cases_in(content):
            whole, file = self._in_module(group, name) if group else self._in_module(name)
            is_doctest = bool(group) and ("." in name.partition("[")[0] or name == group.rpartition(".")[2])
            if name:
                yield Reported(whole, status, message, file, is_doctest)

    def _from_unittest(self, content: bytes) -> Iterator[Reported]:
        """A test has a line for each of its subtests that fails."""
        worst: dict[str, Reported] = {}
        for line in _json_lines(content.splitlines()):
            dotted = re.sub(r"^unittest\.loader\.\w+\.|^(?:setUp|tearDown)\w+ \(|\)$| \(.*| \[.*", "", line["name"])
            name, file = self._in_module(dotted)
            found = Reported(name, line["status"], line["message"], file)
            worst[name] = min(worst.get(name, found), found, key=lambda each: _WORST_FIRST.index(each.status))
        yield from worst.values()

    def _from_jest(self, content: bytes) -> Iterator[Reported]:
        """vitest writes the same format."""
        for suite in json.loads(content)["testResults"]:
            file, statuses = self._file_at(suite["name"]), list[Status]()
            is_inline = not re.search(r"test|spec|check", file or "", re.IGNORECASE)
            for test in suite["assertionResults"]:
                statuses.append(test["status"] if test["status"] in ("passed", "failed") else "skipped")
                name = self._named(file, *test["ancestorTitles"], test["title"])
                message = re.split(r"\n\s+at ", "\n".join(test.get("failureMessages") or []))[0]
                yield Reported(name, statuses[-1], message, file, is_inline)
            if suite["status"] == "failed" and "failed" not in statuses:
                yield Reported(self._named(file), "failed", suite.get("message", ""), file, is_inline)

    def _from_node(self, content: bytes) -> Iterator[Reported]:
        for line in _json_lines(content.splitlines()):
            file = self._file_at(line.get("file"))
            if line["status"] in _WORST_FIRST:
                yield Reported(self._named(file, *line["names"]), line["status"], line["message"], file)

    def _from_go(self, events: list[dict[str, Any]]) -> Iterator[Reported]:
        statuses: dict[str, Status] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
        said: dict[str, str] = {}
        reported: dict[str, set[Status]] = {}
        for event in events:
            package, test = str(event.get("Package") or event.get("ImportPath", "")).split(" ")[0], event.get("Test")
            name, status = self._named(None, package, *str(test or "").split("/")), statuses.get(str(event["Action"]))
            if not str(event.get("Output", "===")).startswith(("===", "---")):
                said[name] = said.get(name, "")[:4000] + str(event["Output"])
            of_its_tests = reported.setdefault(package, set())
            if status and test:
                of_its_tests.add(status)
                yield Reported(name, status, said.get(name, ""))
            elif status == "failed" and status not in of_its_tests:
                yield Reported(name, status, said.get(name, ""))
            elif status and not of_its_tests:
                yield Reported(name, "skipped")

    def _from_cargo(self, output: str) -> Iterator[Reported]:
        statuses: dict[str, Status] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
        heads = re.split(
            r"^ +(?:Running (?:unittests )?(\S+) \(.*?(\w+)-\w+(?:\.exe)?\)|Doc-tests (\w+))$", output, flags=re.M
        )
        for source, target, documented, body in zip(*(heads[index::4] for index in range(1, 5)), strict=True):
            messages = dict(re.findall(r"^---- (.+?) stdout ----\n(.*?)(?=^---- |^failures:)", body, re.M | re.S))
            for test, status in re.findall(r"^test (.+?)(?: - should panic)? \.\.\. (ok|FAILED|ignored)\b", body, re.M):
                file = self._workspace + (test.partition(" - ")[0] if documented else source)
                name = self._named(None, target or documented, re.sub(r" \(line \d+\)", "", test))
                is_inline = not (source or "").startswith("tests/")
                yield Reported(
                    name, statuses[status], messages.get(test, ""), file if file in self._paths else None, is_inline
                )


def _dotted(path: str) -> str:
    return path.replace("/", ".").removesuffix(".py")


def _json_lines(lines: Iterable[str | bytes]) -> list[dict[str, Any]]:
    found = []
    for line in lines:
        with suppress(ValueError):
            found.append(json.loads(line))
    return [each for each in found if isinstance(each, dict)]


def _cases_in(junit: bytes) -> Iterator[tuple[str, str, Status, str]]:
    from junitparser import JUnitXml  # Only a gate's own process needs it.

    for suite in JUnitXml.fromstring(junit):
        for case in suite:
            status: Status = (
                "failed" if case.is_failure or case.is_error else "skipped" if case.is_skipped else "passed"
            )
            details = [each.message or "" for each in case.result if each.message != "collection failure"]
            message = "\n".join(details) or "\n".join(each.text or "" for each in case.result)[-_MESSAGE_CHARACTERS:]
            yield case.classname or "", case.name or "", status, message
