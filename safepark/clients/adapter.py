"""What an adapter can say about its client. The defaults describe one that only speaks MCP."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, Literal

    from safepark.clients.config import ConfigFile, Program
    from safepark.clients.failures import ApiFailure

    Moment = Literal["start", "prompt", "before_tool", "before_compaction", "stop", "end"]


class Client:
    name = ""

    # Setting it up

    afterwards = "Restart the client, then check with `safepark doctor`."
    hooks_caveat = ""  # what `doctor` adds, since it cannot check it
    own_folders: Sequence[str] = ()  # that it writes in a workspace just by being open
    main_tool_meta: Mapping[str, object] = {}  # for the definitions of the four main tools

    def files(self, program: Program) -> list[ConfigFile]:
        """What `install` writes, and where. The first file holds the server."""
        return []

    def further_examples(self, program: Program) -> dict[str, Any]:
        """JSON files for client-configs/, beyond `files`."""
        return {}

    # Telling its processes and conversations

    conversation_variable = ""  # names the conversation to its servers and shell jobs
    conversation_meta = ""  # the key of a call's `_meta` that names the conversation
    pid_variable = ""  # gives its own pid to its shell jobs
    shell_variable = ""  # marks shell jobs that carry no conversation id, and so are owned through a tag
    agent_variables: Sequence[str] = ()  # any others that show a process to be an agent's
    session_variables: Sequence[str] = ()  # that must not leak from one conversation into a later one
    sandbox_renumbers_pids = False

    def may_tag(self, argv: Sequence[str]) -> bool:
        """Whether the process with that command line should be tagged, for its shell jobs to inherit."""
        return False

    def is_attended(self, argv: Sequence[str], on_terminal: bool) -> bool:
        """Whether a person sits at the process with that command line."""
        return on_terminal

    # Hooks

    hook_events: Mapping[str, Moment] = {}
    held_tools: Sequence[str] = ()  # its shell and edit tools
    automatic_prompts: Sequence[str] = ()  # text that shows that nobody typed a prompt

    def sent(self, event: Mapping[str, Any]) -> bool:
        """Whether a hook's event bears its signs, for a hook that was set up without `--client`."""
        return False

    def scheduled_prompts(self, event: Mapping[str, Any]) -> list[str]:
        """The prompts that the agent has arranged to be sent later, as the event at the end of a turn lists them."""
        return []

    def deny_tool(self, reason: str) -> dict[str, Any]:
        decision = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": decision}

    def add_context(self, event: Mapping[str, Any], text: str) -> dict[str, Any]:
        return {"hookSpecificOutput": {"hookEventName": event["hook_event_name"], "additionalContext": text}}

    def hold_stop(self, reason: str) -> dict[str, Any]:
        return {"decision": "block", "reason": reason}

    # Noticing how it ended

    def api_failure(self, folder: str, since: float, transcript: str | None) -> ApiFailure | None:
        """The failure in which a conversation has ended since then. Without a transcript, the folder's latest."""
        return None

    # Waking a conversation. These give the arguments for `program`.

    program = ""
    lists_open_conversations: Sequence[str] = ()

    def wake_closed(self, conversation_id: str, text: str) -> list[str]:
        raise NotImplementedError

    def wake_open(self, conversation_id: str, text: str) -> list[str] | None:
        """Queues the text in a conversation that is open. None where that cannot be done from outside."""
        return None
