"""What an adapter can say about its client. The defaults describe one that only speaks MCP."""

from __future__ import annotations

import os
import re

from safepark.clients.options import Carried, read_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any, Literal

    from safepark.clients.command import AgentCommand
    from safepark.clients.config import ConfigFile, Kit, Program
    from safepark.clients.failures import ApiFailure, Denial, FailureKind
    from safepark.clients.options import Option, OptionTable
    from safepark.clients.usage import Records, Usage

    Moment = Literal[
        "start",
        "prompt",
        "before_tool",
        "after_tool",
        "asking",
        "refusal",
        "notice",
        "before_compaction",
        "failure",
        "retrying",
        "answered",
        "agent_start",
        "agent_stop",
        "stop",
        "end",
    ]

_INTERPRETERS = ("node", "bun", "python", "sh", "bash")
_PROGRAM_ENDINGS = ("", ".exe", ".cmd")
_OUR_HOOKS = rb'safepark\S* hook\b|"hook",\s*"--client"|"safepark@[^"]*":\s*true'


class Client:
    name = ""

    # Setting it up

    afterwards = "Restart the client, then check with `safepark doctor`."
    hooks_caveat = ""  # what `doctor` adds, since it cannot check it
    own_folders: Sequence[str] = ()  # that it writes in a workspace just by being open
    own_files: Sequence[str] = ()  # that it reads in a project, beside those folders
    main_tool_meta: Mapping[str, object] = {}  # for the definitions of the four main tools
    dialog_lines: int | None = None  # of a server's question, where it shows only the first few

    def files(self, program: Program) -> list[ConfigFile]:
        """What `install` writes, and where. The first file holds the server."""
        return []

    def further_examples(self, program: Program) -> dict[str, Any]:
        """JSON files for client-configs/, beyond `files`."""
        return {}

    def has_our_hooks(self, program: Program, folder: str) -> bool:
        """Whether the user's or the project's settings have them."""
        files = [each for each in self.files(program) if each.hooks or each.script]
        paths = [path for each in files for path in (each.user, os.path.join(folder, each.project or ""))]
        for path in filter(os.path.isfile, paths):
            with open(path, "rb") as file:
                if re.search(_OUR_HOOKS, file.read()):
                    return True
        return False

    def equip(self, kit: Kit, program: Program, command: AgentCommand) -> None:
        """Fill in what a loop brings to a launch, where the client can take that without its settings."""

    # Telling its processes and conversations

    conversation_variable = ""  # names the conversation to its servers and shell jobs
    conversation_meta = ""  # the key of a call's `_meta` that names the conversation
    marks_only_its_jobs = False  # its servers do not get that variable
    pid_variable = ""  # gives its own pid to its shell jobs
    shell_variable = ""  # marks shell jobs that carry no conversation id, and so are owned through a tag
    agent_variables: Sequence[str] = ()  # any others that show a process to be an agent's
    editor_variables: Sequence[str] = ()  # those of them that its editor extension also sets in a person's terminal
    session_variables: Sequence[str] = ()  # that must not leak from one conversation into a later one
    sandbox_renumbers_pids = False  # nor can safepark's commands work in it
    distrusts_advised_flags = False  # it denies a command whose flags it has seen in a tool's result

    @property
    def marks_its_jobs(self) -> bool:
        return bool(self.conversation_variable or self.shell_variable)

    def may_tag(self, argv: Sequence[str]) -> bool:
        """Whether the process with that command line should be tagged, for its shell jobs to inherit."""
        return False

    def is_headless(self, arguments: Sequence[str]) -> bool:
        """Whether those arguments make it work through one prompt, and exit."""
        return False

    def reads_text(self, arguments: Sequence[str]) -> bool:
        """Whether, with those arguments, words can be added to its standard input."""
        return True

    def is_attended(self, argv: Sequence[str], on_terminal: bool) -> bool:
        """Whether a person sits at the process with that command line."""
        return on_terminal and not self.is_headless(argv)

    # Hooks

    hook_events: dict[str, Moment] = {}
    held_tools: Sequence[str] = ()  # its shell and edit tools
    shell_tools: Sequence[str] = ()
    call_meta = ""  # the key of a call's `_meta` that gives the id which its hook saw; it tells sub-agents apart
    automatic_prompts: Sequence[str] = ()  # text that shows that nobody typed a prompt

    foretells_compaction = False  # its `auto` compaction event comes before every request, whether or not it compacts
    names_calls_to_hooks = False  # one server serves several conversations, and only the hook sees which is calling
    hooks_run_apart = False  # its hooks and its servers are started by two processes, which share a parent
    shares_a_process = False  # between projects, so a server's folder need not be its conversation's
    hooks_run_in_copilot: Sequence[str] = ()  # those of its `user` and `project` hooks that Copilot CLI runs
    hooks_need_no_shell = False  # a hook may be given as a program and its arguments

    def translate(self, event: dict[str, Any]) -> dict[str, Any]:
        """With the fields that Claude Code would send."""
        return event

    def is_safeparks(self, tool: str) -> bool:
        return "safepark" in tool

    def sent(self, event: Mapping[str, Any]) -> bool:
        """Whether a hook's event bears its signs, for a hook that was set up without `--client`."""
        return False

    def ran_as(self, other: Client, event: Mapping[str, Any]) -> bool:
        """Whether it is this client that has run a hook from the other's settings."""
        return False

    def question_in(self, event: Mapping[str, Any]) -> str | None:
        """What a person is asked, by an event of the moments `asking` and `notice`."""
        given = event.get("tool_input") or {}
        subject = given.get("command") or given.get("file_path") or ""
        return f"May it use {event['tool_name']}? {subject}".strip()

    def ending_in(self, event: Mapping[str, Any]) -> tuple[int | None, str]:
        """A shell command's exit code, if it is told, and its output. By an event of the moment `after_tool`."""
        response = event.get("tool_response")
        return None, response if isinstance(response, str) else ""

    def endings_in(self, transcript: str, since: float) -> dict[str, int | None]:
        """What no hook tells: exit codes, and None for a refusal. By a call's id or, with no ids, its command."""
        return {}

    def sub_agents_transcript(self, transcript: str, agent_id: str) -> str:
        return ""

    def failure_in(self, event: Mapping[str, Any]) -> FailureKind | None:
        """By an event of the moments `failure` and `retrying`."""
        return None

    def has_jobs(self, event: Mapping[str, Any]) -> bool:
        """Whether the event at the end of a turn lists jobs whose end will start another."""
        return False

    def scheduled_prompts(self, event: Mapping[str, Any]) -> list[str]:
        """The prompts that the agent has arranged to be sent later, as the event at the end of a turn lists them."""
        return []

    def deny_tool(self, reason: str) -> dict[str, Any]:
        decision = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": decision}

    def mark_command(self, event: Mapping[str, Any]) -> dict[str, Any] | None:
        """For a client that marks no shell job itself: the answer that gives it `conversation_variable`."""
        return None

    def add_context(self, event: Mapping[str, Any], text: str) -> dict[str, Any] | None:
        return {"hookSpecificOutput": {"hookEventName": event["hook_event_name"], "additionalContext": text}}

    def hold_stop(self, reason: str) -> dict[str, Any] | None:
        return {"decision": "block", "reason": reason}

    # Noticing how it ended

    continues_after_limit = False  # an open conversation does, by itself

    def conversations_since(self, command: AgentCommand, since: float) -> dict[str, str]:
        """The transcripts of the folder that were written since then, by conversation id, the latest first."""
        return {}

    def api_failure(self, command: AgentCommand, since: float) -> ApiFailure | None:
        """The failure in which the conversation's latest turn has ended, if that was since then."""
        return None

    def has_acted_since(self, transcript: str, moment: float) -> bool:
        # What led up to the moment may be written late.
        return os.path.exists(transcript) and os.path.getmtime(transcript) > moment + 2

    retrying = ""  # Its last line has this while it tries to reach its model API, and may never give up.

    def has_ended_unanswered(self, command: AgentCommand, since: float) -> bool:
        """Whether it has exited with 0 and made no request, because its conversation is full."""
        return False

    def last_words(self, command: AgentCommand, since: float) -> str | None:
        return None

    def last_denial(self, command: AgentCommand, since: float) -> Denial | None:
        """By its records, for a client that does not tell its hooks."""
        return None

    def grant_for(self, tool: str, command: str) -> list[str]:
        """The options that would allow what it has refused."""
        return []

    # Counting what it spends

    counts_spending = False
    prices_its_requests = False
    budget_option = ""
    budget_unit = 1.0  # This is what one of that option is, in dollars.
    keeps_to_a_budget = False  # That option takes any amount, and counts from each launch.
    unrecorded_option = ""  # With it, it keeps no records.

    def usage(self, command: AgentCommand, records: Records, since: float) -> Iterable[Usage]:
        """The requests of the conversation and of its sub-agents. Some may be older, or come twice."""
        return ()

    def model_of(self, command: AgentCommand) -> str | None:
        return command.value_of("--model")

    # Starting it again

    subcommands: Sequence[str] = ()
    prompt_option = ""  # With it, the client is headless.
    conversation_options: Sequence[str] = ()  # These choose an earlier conversation, or name a new one.
    folder_option = ""  # With it, it works in another folder.

    def add_options(self, arguments: Sequence[str], options: Sequence[str]) -> list[str]:
        """Add them to any of its command lines. Each must have its value in the same word."""
        end = arguments.index("--") if "--" in arguments else len(arguments)
        return [*arguments[:end], *options, *arguments[end:]]

    def headless(self, command: AgentCommand) -> AgentCommand:
        """The form of that command in which `told` gives it a prompt to work through."""
        return command

    def for_a_worktree(self, command: AgentCommand) -> dict[str, str]:
        """The variables with which it trusts a linked worktree just as it does the command's folder."""
        return {}

    def anew(self, command: AgentCommand) -> AgentCommand:
        return command.without(*self.conversation_options)

    def told(self, command: AgentCommand, text: str) -> AgentCommand:
        """The command with that text after its prompt."""
        return command.with_input(text) if self.reads_text(command.arguments) else command

    # Waking a conversation. These give the arguments for `program`.

    program = ""
    program_paths: Sequence[str] = ()  # parts of the paths under which it is installed with another name
    lists_open_conversations: Sequence[str] = ()
    checks_sign_in: Sequence[str] = ()  # exits 0 if it is signed in, and asks no model
    wakes_by_hook = False  # while it is open
    account_variables: tuple[str, ...] = ()  # the starts of their names
    folder_variable = ""  # moves its settings and records
    options: OptionTable = {}

    def split_command(self, argv: Sequence[str]) -> tuple[list[str], list[str]] | None:
        """A command line of this client as its program, with any interpreter, and its arguments."""
        script = next((index for index, word in enumerate(argv) if index and not word.startswith("-")), 0)
        if argv and self._is_program(argv[0]):
            return [argv[0]], list(argv[1:])
        if script and os.path.basename(argv[0]).startswith(_INTERPRETERS) and self._is_program(argv[script]):
            return [argv[0], argv[script]], list(argv[script + 1 :])
        return None

    def _is_program(self, path: str) -> bool:
        """A script of the user's own, such as `claude.sh`, may bear the client's name and take other arguments."""
        path = path.replace(os.sep, "/")
        name, ending = os.path.splitext(path.rpartition("/")[2])
        is_installed = ending.lower() in _PROGRAM_ENDINGS or (ending in (".js", ".mjs") and "node_modules/" in path)
        is_named_so = name == self.program and is_installed
        return bool(self.program) and (is_named_so or any(part in path for part in self.program_paths))

    def carry(self, command: AgentCommand, with_grants: bool) -> Carried:
        """The options with which to continue the conversation."""
        carried = Carried(with_grants)
        for option in read_options(command.arguments, self.options):
            self.carry_option(option, command, carried)
        return carried

    def carry_option(self, option: Option, command: AgentCommand, carried: Carried) -> None:
        """For those whose role depends on their value."""
        carried.add(option)

    def with_options(self, options: Sequence[str], arguments: Sequence[str]) -> list[str]:
        """Adds them to the arguments from `wake_closed`."""
        return [*options, *arguments]

    def wake_closed(self, conversation_id: str, text: str) -> list[str]:
        raise NotImplementedError

    def wake_open(self, conversation_id: str, text: str) -> list[str] | None:
        """Queues the text in a conversation that is open. None where that cannot be done from outside."""
        return None
