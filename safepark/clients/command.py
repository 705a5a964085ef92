"""This is an agent's command as it was started, with the two forms in which it is started again."""

import hashlib
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from safepark.clients import CLIENTS
from safepark.clients.adapter import Client
from safepark.clients.failures import MISREAD
from safepark.clients.options import Carried, Option, read_options
from safepark.text import command_line, mask, name_some

_HARMLESS = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ", "TMPDIR", "TMP", "TEMP", "VIRTUAL_ENV"),
    *("SYSTEMROOT", "COMSPEC", "PATHEXT", "USERPROFILE", "APPDATA", "LOCALAPPDATA"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "GIT_CONFIG_GLOBAL"),
    *(client.folder_variable for client in CLIENTS.values()),
)


@dataclass(frozen=True)
class AgentCommand:
    argv: Sequence[str]  # It is empty where no client's command line was seen.
    folder: str = ""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    stdin: str | None = None  # With None, it reads its supervisor's own.
    fallbacks: Sequence[Sequence[str]] = ()
    task: str = ""  # This is the prompt of the run's first command, for any other.
    # These are known once it has a conversation.
    conversation: str | None = None
    transcript: str | None = None
    mode: str | None = None  # The permission mode that its hooks last reported.
    # A variable whose value was not kept leaves a salted digest.
    unkept: Mapping[str, str] = field(default_factory=dict)
    salt: str = ""
    # A continued command says why it cannot run, or what its conversation will lack.
    obstacle: str | None = None
    caveats: Sequence[str] = ()

    @cached_property
    def client(self) -> Client | None:
        """A script around a client is none, since it may do what only running it again would repeat."""
        return next((each for each in CLIENTS.values() if each.split_command(self.argv)), None)

    @cached_property
    def _parts(self) -> tuple[list[str], list[str]]:
        return (self.client and self.client.split_command(self.argv)) or ([], [])

    @property
    def program(self) -> list[str]:
        """This is its client's program, with any interpreter."""
        return self._parts[0]

    @property
    def arguments(self) -> list[str]:
        return self._parts[1]

    @property
    def reproduction(self) -> str:
        return f"{command_line(['cd', self.folder])} && {command_line(self.argv)}"

    @cached_property
    def options(self) -> list[Option]:
        return list(read_options(self.arguments, self.client.options)) if self.client else []

    def option(self, name: str) -> Option | None:
        return next((each for each in reversed(self.options) if name and each.name == name), None)

    def value_of(self, name: str) -> str | None:
        option = self.option(name)
        return option.values[0] if option and option.values else None

    @property
    def worktree(self) -> Option | None:
        """This is the option with which its client makes a worktree of its own, and works there."""
        return self.option("--worktree")

    @property
    def prompt(self) -> str:
        if self.client is None:
            return ""
        words = [
            each.values[0] for each in self.options if each.name in ("", self.client.prompt_option) and each.values
        ]
        return " ".join(each for each in words if each not in (*self.client.subcommands, "-"))

    def with_arguments(self, arguments: Sequence[str]) -> "AgentCommand":
        return replace(self, argv=[*self.program, *arguments])

    def with_options(self, *options: str) -> "AgentCommand":
        assert self.client is not None
        return self.with_arguments(self.client.add_options(self.arguments, options))

    def with_input(self, text: str) -> "AgentCommand":
        return replace(self, stdin="\n\n".join(filter(None, [self.stdin, text])))

    def without(self, *names: str) -> "AgentCommand":
        rest = self.arguments[:]
        for words in (each.written for each in self.options if each.name in filter(None, names)):
            at = next((index for index in range(len(rest)) if rest[index : index + len(words)] == words), len(rest))
            del rest[at : at + len(words)]
        return self.with_arguments(rest) if self.client else self

    def in_its_worktree(self, folder: str) -> "AgentCommand":
        """Return it for the worktree that it has made, so that it makes no other."""
        program = self._installed(self.program) or self.program
        return replace(self, argv=[*program, *self.without("--worktree").arguments], folder=folder)

    @property
    def agents(self) -> list["AgentCommand"]:
        """Return it and its fallbacks."""
        return [self, *(replace(self, argv=argv) for argv in self.fallbacks)]

    def headless(self) -> "AgentCommand":
        """Return it and its fallbacks as they work through a task that they are `told`, in a new conversation."""
        first, *others = (each.client.headless(each.client.anew(each)) if each.client else each for each in self.agents)
        return replace(first, fallbacks=[each.argv for each in others])

    def user_folder(self, variable: str, default: str) -> str:
        home = self.environment.get("HOME") or os.path.expanduser("~")
        return self.environment.get(variable) or os.path.join(home, default)

    def told(self, text: str) -> "AgentCommand":
        """Return it with that text after its task."""
        return self.client.told(self, text) if self.client else self.with_input(text)

    def continued(self, client: Client, text: str, with_grants: bool) -> "AgentCommand":
        """Go on with its closed conversation, under the same model, plugins and restrictions."""
        assert self.conversation is not None
        try:
            carried = client.carry(self, with_grants)
        except (OSError, *MISREAD) as error:
            carried = Carried(with_grants)
            carried.obstacle = f"the rules that it was started with cannot be read ({error})"
        program = self._installed(self.program) or self._installed([client.program])
        obstacle = carried.obstacle
        if not os.path.isdir(self.folder):
            obstacle = f"its folder {self.folder} is gone"
        elif not program:
            obstacle = f"{client.program} is not on its PATH"
        arguments = client.with_options(carried.options, client.wake_closed(self.conversation, text))
        argv = [*program, *arguments] if program else []
        return replace(self, argv=argv, stdin="", obstacle=obstacle, caveats=_caveats(carried))

    def _installed(self, program: list[str]) -> list[str]:
        """Return it with whole paths, or nothing if a part of it is gone, as after an upgrade."""
        if not program:
            return []
        executable, *scripts = program
        if os.sep in executable:
            executable = os.path.join(self.folder, executable)
        found = shutil.which(executable, path=self.environment.get("PATH"))
        scripts = [os.path.join(self.folder, script) for script in scripts]
        return [found, *scripts] if found and all(map(os.path.exists, scripts)) else []

    def without_secrets(self, salt: str) -> "AgentCommand":
        kept = {name: value for name, value in self.environment.items() if name in _HARMLESS}
        unkept = {name: _digest(salt, value) for name, value in self.environment.items() if name not in kept}
        return replace(self, environment=kept, unkept=unkept, salt=salt)

    def environment_given(self, other: Mapping[str, str]) -> dict[str, str]:
        """A variable that was not kept comes back if the other environment has the very same value."""
        same = {name: value for name, value in other.items() if self.unkept.get(name) == _digest(self.salt, value)}
        return {**self.environment, **same}


def _caveats(carried: Carried) -> list[str]:
    if not carried.withheld:
        return []
    return [
        f"Once closed, it comes back without {mask(name_some(carried.withheld))}, so its tools may be "
        'denied; wake.permissions = "same" would bring that back.'
    ]


def _digest(salt: str, value: str) -> str:
    return hashlib.sha256(salt.encode() + os.fsencode(value)).hexdigest()
