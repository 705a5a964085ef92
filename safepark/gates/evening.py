"""A gate runs once before the first launch, so that what would fail all night is refused while the person is there."""

import asyncio
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from safepark.core.model.proof import Gate
from safepark.core.rules.roll_call import has_failed, with_status
from safepark.errors import Refusal
from safepark.gates.privacy import environment_for, private_paths
from safepark.gates.runners import Outcome
from safepark.gates.steps import Prover
from safepark.host.paths import is_inside, overlap
from safepark.remedies import Remedy
from safepark.text import clip, command_line, counted, name_some, within

_CANNOT_START = re.compile(
    r"^.*(?:bwrap: execvp|No module named '?pytest\b|Missing script|No rule to make target|no such command"
    r"|: (?:command )?not found$|could not be started|^make.*: No such file or directory$|error: unrecognized arguments"
    r"|can't open file|cannot open \S+: No such file|file or directory not found:|Command \S+ not found).*",
    re.MULTILINE,
)
_NO_NETWORK = re.compile(
    r"network is unreachable|ENETUNREACH|name resolution|service not known|nor servname|ENOTFOUND|EAI_AGAIN|getaddrinfo"
    r"|connection refused|ECONNREFUSED|(?:not|n't|failed to) (?:resolve host|connect)"
    r"|fetch failed|dial (?:tcp|udp)|offline",
    re.IGNORECASE,
)
_CANNOT_FIND = re.compile(
    r"No module named|No such file|ENOENT|Permission denied|EACCES|Operation not permitted|not ?found|not installed"
    r"|(?:not|n't|unable to|failed to) (?:find|locate|open|exist)",
    re.IGNORECASE,
)
_USES_THE_NETWORK = re.compile(r"\b(?:curl|wget|nc)\b|https?://")
_CANNOT_WRITE = re.compile(
    r"Read-only file system|EROFS|Permission denied|EACCES|Operation not permitted", re.IGNORECASE
)


class _Relaxation(NamedTuple):
    needs: str  # This is in words.
    setting: str
    gate: Gate
    writes_its_home: bool = False


async def try_in_the_evening(prover: Prover, tell: Callable[[str], object]) -> Outcome:
    """Tell the person where the night starts from. The first line comes at once, since a gate may take long."""
    gate, command = prover.gate, command_line(prover.gate.command or ())
    how = "with no sandbox" if prover.bench.sandbox == "none" else f"in a {prover.bench.sandbox} sandbox"
    found = "the project's own test command, " if gate.authority == "project" else ""
    named = "" if gate.name == command else f" {gate.name}"
    tell(f"Gate{named} is {found}`{command}`. It is tried now, on a clean copy, {how}.")
    before = await prover.before()
    _require_its_neighbours(prover, before)
    why_not_started = _why_not_started(before)
    if not why_not_started:
        tell(f"It starts from {summary_of(before)}")
    if not before.has_passed and not before.problem and prover.bench.sandbox != "none":
        await _blame_the_sandbox(prover, before, tell)
    if why_not_started:
        message = f"Gate {gate.name} cannot start: {clip(why_not_started.rstrip('.'), 300)}."
        raise Refusal("gate_unusable", message, Remedy("correct_the_gate"), output=before.output)
    if gate.hidden:
        tell(await _try_hidden_tests(prover, before))
    return before


def _require_its_neighbours(prover: Prover, before: Outcome) -> None:
    """`../library` stands beside the checkout, and not beside a worktree."""
    bench = prover.bench
    if before.has_passed or not bench.site.main_checkout or with_status(before.tests, "passed"):
        return
    for place in sorted(bench.outside.neighbours):
        path = os.path.relpath(place, bench.live_root)
        is_lost = os.path.exists(os.path.join(bench.site.main_checkout, path)) and not os.path.exists(place)
        if is_lost and os.path.basename(place) in before.output:
            message = f"Gate {prover.gate.name} needs {path}, which is beside your checkout and not beside a worktree."
            raise Refusal("gate_unusable", message, Remedy("use_a_loop_instead"), output=before.output)


def _why_not_started(before: Outcome) -> str | None:
    if before.has_passed or before.tests:
        return None
    if said := _CANNOT_START.search(before.output):
        return said[0].strip()
    return f"it exited with {before.code}" if before.code in (126, 127) else None


def summary_of(before: Outcome) -> str:
    failed = with_status(before.tests, "failed")
    if before.has_found_no_tests:
        return "no tests. Only a new test that fails on today's code can prove the work."
    if not before.tests:
        ending = before.problem or ("passes" if before.code == 0 else f"exits with {before.code}")
        last = "" if before.code == 0 else clip((before.output.strip().splitlines() or [""])[-1], 200)
        return f"a gate that {ending}{within(' (', last, ')')}. It reports no tests by name, so its exit code counts."
    tests = counted(len(before.tests) - len(with_status(before.tests, "skipped")), "test")
    if failed:
        return f"{tests}, {len(failed)} fail{'s' * (len(failed) == 1)}: {name_some(failed, 3)}."
    if before.code != 0:
        return f"{tests}, 0 fail, but it {before.problem or f'exits with {before.code}'}."
    return f"{tests}, 0 fail. Only a new test that fails on today's code can prove the work."


async def _try_hidden_tests(prover: Prover, before: Outcome) -> str:
    hidden, files = await prover.hidden_before(), prover.hidden_files()
    own = {
        name: status
        for name, status in hidden.tests.items()
        if name not in before.tests or hidden.files.get(name) in files
    }
    if hidden.tests and not own:
        message = f"Gate {prover.gate.name} runs none of its hidden tests. Lay out their folder as the project is."
        raise Refusal("gate_unusable", message, Remedy("correct_the_gate"))
    if not own:
        return f"With its hidden tests, it {'passes' if hidden.code == 0 else 'fails'}."
    return f"It has {counted(len(own), 'hidden test')}, and {len(with_status(own, 'failed'))} of those fail."


async def _blame_the_sandbox(prover: Prover, before: Outcome, tell: Callable[[str], object]) -> None:
    """Where the failure looks like the sandbox's doing, the person's own code is run with that one limit lifted."""
    work, failing, doubts = prover.work, prover.results_of(before), []
    text = (await asyncio.to_thread(work.gate_text, prover.gate.command or (), {})).text

    async def is_mended_by(gate: Gate, home: Path | None = None) -> list[str]:
        results = prover.results_of(await prover.bench.run(gate, work.start, text, home))
        return [name or "it" for name in with_status(results, "passed") if has_failed(failing, name)]

    for relaxation in await asyncio.to_thread(lambda: list(_relaxations(prover, before, text))):
        with tempfile.TemporaryDirectory() as scratch:
            home = _stand_in_home(Path(scratch).resolve()) if relaxation.writes_its_home else None
            mended = await is_mended_by(relaxation.gate, home)
        if set(mended) - set(mended and await is_mended_by(prover.gate)):
            message = f"Gate {prover.gate.name} fails only because it needs {relaxation.needs}: {name_some(mended, 3)}."
            raise Refusal("gate_unusable", message.replace(": it.", "."), _how_to_set(prover.gate, relaxation.setting))
        doubts.append(relaxation.setting)
    # Two limits together may be the cause, or a write to another place.
    if len(doubts) > 1 or (doubts and "Read-only file system" in before.output):
        tell(f"If that is the sandbox's doing, the gate may need {' and '.join(doubts)}.")


def _relaxations(prover: Prover, before: Outcome, gate_text: str) -> Iterator[_Relaxation]:
    gate, site, work = prover.gate, prover.bench.site, prover.work
    said = "\n".join([before.output, *before.messages.values()])
    sources = {before.files.get(name, "") for name in with_status(before.tests, "failed")}
    context = "\n".join([said, gate_text, *(work.reader.text(work.start.get(path)) for path in sources)])
    words = set(re.findall(r"[\w.-]*\w", context)) | set(re.findall(r"\w+", context))

    withheld = site.environment.keys() - environment_for(gate, site.environment).keys()
    if names := sorted(name for name in withheld & words if name.isupper() and name not in ("PWD", "CI", "TMPDIR")):
        relaxed = gate.model_copy(update={"pass_env": gate.pass_env + names})
        yield _Relaxation(f"the variable {', '.join(names)}", f"pass_env = {json.dumps(relaxed.pass_env)}", relaxed)
    personal = prover.bench.outside.personal
    stores = (path for path in private_paths(site.environment) if path != str(site.home))
    paths = [
        path for path in stores if path in context or (is_inside(path, personal) and os.path.basename(path) in words)
    ]
    temporary = {
        path
        for path in re.findall(r"/tmp/[\w./-]*\w", f"{said}\n{gate_text}")
        if os.path.exists(path) and not prover.bench.holds(path)
    }
    paths += [path for path in sorted(temporary) if not is_inside(path, [prover.bench.live_root, str(site.home)])]
    complaints = "\n".join(filter(_CANNOT_FIND.search, said.splitlines()))
    missed = {os.path.normpath(path) for path in re.findall(r"/[\w./-]*\w", complaints) if os.path.exists(path)}
    settled = [*paths, *prover.bench.outside.always_open, prover.bench.live_root, str(site.home)]
    paths += [
        path
        for path in sorted(missed)
        if is_inside(path, personal) and not any(overlap(path, each) for each in settled)
    ]
    for path in prover.bench.ignored.secrets:
        file = Path(prover.bench.live_root, path)
        if words & {file.name, "dotenv", *re.findall(r"(\w+)=", file.read_text(errors="replace"))}:
            paths.append(str(file))
    if paths := list(dict.fromkeys(paths)):
        relaxed = gate.model_copy(update={"readable": gate.readable + paths})
        yield _Relaxation(f"to read {', '.join(paths)}", f"readable = {json.dumps(relaxed.readable)}", relaxed)
    if personal and _CANNOT_FIND.search(said):  # A failed import does not say where it has looked.
        relaxed = gate.model_copy(update={"readable": gate.readable + personal})
        yield _Relaxation("to read a folder in your home", 'readable = ["~/THAT-FOLDER"]', relaxed)
    if not gate.network and (_NO_NETWORK.search(said) or _USES_THE_NETWORK.search(gate_text)):
        yield _Relaxation("the network", "--network", gate.model_copy(update={"network": True}))
    if _CANNOT_WRITE.search(said):
        yield _Relaxation("to write to your home folder", "sandbox = false", gate, writes_its_home=True)


def _stand_in_home(folder: Path) -> Path:
    for entry in Path.home().iterdir():
        if entry.name in (".config", ".cache", ".local"):
            (folder / entry.name).mkdir()
        elif entry.is_dir():
            (folder / entry.name).symlink_to(entry)
    return folder


def _how_to_set(gate: Gate, setting: str) -> Remedy:
    if setting == "--network":
        return Remedy("allow_the_network")
    if gate.authority in ("settings", "project"):
        return Remedy("add_to_the_gate", gate=gate.name, setting=setting)
    return Remedy("name_the_gate_in_the_settings", command=json.dumps(gate.command), setting=setting)
