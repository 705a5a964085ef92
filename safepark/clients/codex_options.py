"""What a continued Codex conversation gets of its options. Its sandbox is a grant or a restriction by comparison."""

from __future__ import annotations

import json
import os
from contextlib import suppress

from safepark.clients.options import Carried, Option, read_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any

    from safepark.clients.command import AgentCommand
    from safepark.clients.options import OptionTable

_SANDBOXES = ("read-only", "workspace-write", "danger-full-access")  # the narrowest first
_BYPASS = "--dangerously-bypass-approvals-and-sandbox"
_KEYS_THAT_GRANT = ("sandbox_", "permissions", "default_permissions", "projects", "approvals_reviewer")
# fmt: off
OPTIONS: OptionTable = {
    "grant": ("--add-dir DIR", "--approve-for-me", "--dangerously-bypass-hook-trust", "--ignore-rules", "--trust"),
    "keep": (
        "--color WHEN", "-c|--config SETTING", "--disable FEATURE", "--enable FEATURE", "--ignore-user-config",
        "--json", "--local-provider NAME", "-m|--model NAME", "--oss", "-o|--output-last-message FILE",
        "--output-schema FILE", "-p|--profile NAME", "--strict-config",
    ),
    "drop": (
        "--all", "--analytics-default-enabled", "-a|--ask-for-approval POLICY", "-C|--cd DIR", f"--yolo|{_BYPASS}",
        "--ephemeral", "--full-auto", "-i|--image FILE...", "--last", "--listen ADDRESS", "--managed-daemon",
        "--no-alt-screen", "--no-daemon", "-s|--sandbox MODE", "--search", "--skip-git-repo-check",
        "--thread-source SOURCE", "--worktree",
    ),
}
# fmt: on


def carry(command: AgentCommand, with_grants: bool, is_headless: bool) -> Carried:
    carried, turn = Carried(with_grants), _latest_turn(command.transcript)
    options = list(read_options(command.arguments, OPTIONS))
    given = {option.name: option for option in options}
    for option in options:
        if option.name == "--config":
            _weigh_setting(option)
        carried.add(option)
    _carry_turn(turn, "--model" in given, carried)
    asked = [*filter(None, map(_sandbox_by, options))][-1:]
    observed = _narrowest(*asked, *_sandbox_of(turn))
    if asked and is_headless:  # nobody has changed that since, though an earlier wake may have had less
        observed = _narrowest(*asked)
    if observed == "danger-full-access" and with_grants and _BYPASS in given:
        carried.options += given[_BYPASS].written
    elif observed:
        _carry_sandbox(observed, _configured_sandbox(command), bool(asked) or "--profile" in given, carried)
    if "--ephemeral" in given:
        carried.obstacle = "it was started with --ephemeral"
    return carried


def _carry_turn(turn: dict[str, Any], has_model: bool, carried: Carried) -> None:
    if turn.get("model") and not has_model:  # an open conversation runs in a daemon, which has none of its options
        carried.add(Option("--model", "keep", [turn["model"]]))
    if not carried.with_grants and turn.get("approvals_reviewer", "user") != "user":  # Codex would remember it
        carried.add(Option("--config", "keep", ['approvals_reviewer="user"']))


def _carry_sandbox(observed: str, configured: str, was_chosen: bool, carried: Carried) -> None:
    sandbox = observed
    if not carried.with_grants and _narrowest(observed, configured) != observed:
        carried.withheld.append(f"--sandbox {observed}")
        sandbox = configured
    if was_chosen or sandbox != configured:  # otherwise the option would override finer rules in its settings
        carried.options += ["--sandbox", sandbox]


def _narrowest(*sandboxes: str) -> str | None:
    return next((each for each in _SANDBOXES if each in sandboxes), None)


def _setting(option: Option) -> tuple[str, str]:
    key, _, value = option.values[0].partition("=")
    return key.strip(), value.strip(" \"'")


def _weigh_setting(option: Option) -> None:
    key, value = _setting(option)
    if key == "sandbox_mode":
        option.role = "drop"
    elif key.startswith(_KEYS_THAT_GRANT) and not _restricts(key, value):
        option.role = "grant"


def _restricts(key: str, value: str) -> bool:
    if ".exclude_" in key:
        return value == "true"
    return value in ("false", "deny", "none", "untrusted", ":read-only", "[]")


def _sandbox_by(option: Option) -> str | None:
    if option.name == "--sandbox":
        return option.values[0]
    if option.name == "--config" and _setting(option)[0] == "sandbox_mode":
        return _setting(option)[1]
    return {_BYPASS: "danger-full-access", "--full-auto": "workspace-write"}.get(option.name)


def _sandbox_of(turn: dict[str, Any]) -> list[str]:
    if turn.get("approval_policy") == "untrusted":  # a person was asked for each command, and now nobody can be
        return ["read-only"]
    return [turn.get("sandbox_policy", {}).get("type", "")]


def _latest_turn(transcript: str | None) -> dict[str, Any]:
    turn: dict[str, Any] = {}
    with suppress(FileNotFoundError), open(transcript or "", "rb") as file:
        for line in file:
            if b'"turn_context"' in line[:200]:
                turn = json.loads(line)["payload"]
    return turn


def settings_in(folder: str) -> dict[str, Any]:
    import tomllib
    from pathlib import Path

    with suppress(FileNotFoundError):
        return tomllib.loads(Path(folder, "config.toml").read_text("utf-8-sig"))
    return {}


def _configured_sandbox(command: AgentCommand) -> str:
    """The one that it has with no options. Its folder's trust counts, then its repository's, and no other above it."""
    from pathlib import Path

    config = settings_in(command.user_folder("CODEX_HOME", ".codex"))
    trust = {Path(folder): each.get("trust_level") for folder, each in config.get("projects", {}).items()}
    folder = Path(os.path.realpath(command.folder))
    level = next((trust[each] for each in (folder, _main_checkout(folder)) if each in trust), None)
    return str(config.get("sandbox_mode", "workspace-write" if level == "trusted" else "read-only"))


def _main_checkout(folder: Path) -> Path:
    """Codex finds that of a linked worktree by the worktree's `.git` file."""
    pointer = next((each / ".git" for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    if pointer is None or pointer.is_dir():
        return pointer.parent if pointer else folder
    git_dir = (pointer.parent / os.fsdecode(pointer.read_bytes()).removeprefix("gitdir:").strip()).resolve()
    return git_dir.parents[2] if git_dir.parent.name == "worktrees" else folder
