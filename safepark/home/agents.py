"""Which of a conversation's agents did what. Its sub-agents share its server, its id and the marker on its jobs."""

from __future__ import annotations

from safepark.home.lines import add_line, read_lines

NEVER = 1 << 62


def sub_agents_id(conversation_id: str, agent_id: str) -> str:
    """A sub-agent counts as a conversation of its own."""
    return f"{conversation_id}~{agent_id}"


def note_call(home: str, conversation_id: str, agent: str, call_id: str) -> None:
    add_line(home, "calls", conversation_id, [call_id, agent])


def caller_of(home: str, conversation_id: str, call_id: str) -> str | None:
    """The sub-agent that made this call of a safepark tool, if one did."""
    return next(
        (agent for each, agent in reversed(read_lines(home, "calls", conversation_id)) if each == call_id), None
    )


def note_shell(home: str, conversation_id: str, agent: str, ticks: int, is_busy: bool) -> None:
    add_line(home, "shells", conversation_id, [agent, ticks, is_busy])


def shell_times(home: str, conversation_id: str) -> list[tuple[str, int, int]]:
    """Each agent with a span in which it had a command running, on the scale of process start times."""
    spans = []
    began: dict[str, int] = {}
    for agent, ticks, is_busy in read_lines(home, "shells", conversation_id):
        if is_busy:
            began.setdefault(agent, ticks)
        elif agent in began:
            spans.append((agent, began.pop(agent), ticks))
    return spans + [(agent, ticks, NEVER) for agent, ticks in began.items()]
