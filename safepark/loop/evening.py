"""What would fail at night is refused while the person is still there, and they are told the loop's terms."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from datetime import timedelta

from safepark.clients import CLIENTS
from safepark.clients.command import AgentCommand
from safepark.clock import spell
from safepark.core.model.loop import LoopTerms
from safepark.core.model.spending import LIST_PRICE, dollars
from safepark.core.rules.next_step import Policy
from safepark.engine import Engine
from safepark.entry.program import this_program
from safepark.entry.spending import list_price
from safepark.errors import invalid
from safepark.loop.next_command import kit_for
from safepark.text import command_line, counted, within


def take_own_cap(agents: Sequence[AgentCommand], terms: LoopTerms) -> None:
    """The lowest cap in their own flags counts for the whole run."""
    for agent in agents:
        option = agent.client.budget_option if agent.client else ""
        if agent.client and (given := agent.value_of(option)):
            try:
                cap = float(given) * agent.client.budget_unit
            except ValueError:
                raise invalid(option, f"{given!r} is no number") from None
            if not 0 < cap < float("inf"):
                raise invalid(option, "a cap must be more than 0")
            terms.max_cost = min(cap, terms.max_cost or cap)
        for client in () if agent.client else CLIENTS.values():
            if client.keeps_to_a_budget and client.budget_option in " ".join(agent.argv):
                why = f"behind a wrapper, each round would get it anew; start {client.program} directly"
                raise invalid(client.budget_option, why)


def check_agents(command: AgentCommand, terms: LoopTerms, is_handed_over: bool = False) -> None:
    for index, agent in enumerate(command.agents):
        flag, client = "--fallback" if index else "CMD", agent.client
        if index and not shutil.which(agent.argv[0], path=agent.environment.get("PATH")):
            raise invalid(flag, f"there is no program {agent.argv[0]}")
        if index and agent.worktree:
            raise invalid(flag, "it must work where the first agent does, so leave out --worktree")
        gets_a_brief = bool(index) or is_handed_over
        may_stay_open = client and not client.is_headless(agent.argv) and not (gets_a_brief and client.prompt_option)
        if client and may_stay_open and (gets_a_brief or (sys.stdin and sys.stdin.isatty())):
            raise invalid(flag, f"{client.program} would stay open after its turn; give its headless form")
        if terms.has_a_cap:
            _check_cap(agent, terms)


def _check_cap(agent: AgentCommand, terms: LoopTerms) -> None:
    flag, client = "--max-cost" if terms.max_cost else "--max-tokens", agent.client
    if client is None or not client.counts_spending:
        why = "safepark reads that from Claude Code, Codex, Gemini CLI, opencode and Copilot CLI, started directly"
        raise invalid(flag, f"what `{command_line(agent.argv[:1])}` spends cannot be measured; {why}")
    if agent.option(client.unrecorded_option):
        raise invalid(flag, f"with {client.unrecorded_option}, {client.program} keeps no record of what it spends")
    try:
        model = client.model_of(agent)
    except (OSError, ValueError) as error:
        raise invalid(flag, f"{client.program}'s settings cannot be read: {error}") from None
    if terms.max_cost and model and not client.prices_its_requests and list_price(model) is None:
        raise invalid(flag, f"no price is known for the model {model}; use --max-tokens")


def terms_in_words(
    engine: Engine, command: AgentCommand, policy: Policy, terms: LoopTerms, rounds_of: str = ""
) -> Iterator[str]:
    limits = [
        counted(terms.max_attempts, "round") + within(" for each ", rounds_of),
        terms.deadline and f"until {terms.deadline.astimezone():%b %d %H:%M}",
        policy.timeout and f"{spell(timedelta(seconds=policy.timeout))} for each launch",
        terms.max_tokens and f"{terms.max_tokens:,} tokens",
        terms.max_cost and dollars(terms.max_cost),
    ]
    spending = LIST_PRICE if terms.max_cost else "" if terms.max_tokens else "Its spending has no cap."
    yield f"Limits: {', '.join(each for each in limits if each)}. {spending}".strip()
    if not terms.gate:
        yield "It has no gate, so an exit with 0 ends it, and proves nothing."
    if terms.fallbacks:
        others = ", then ".join(f"`{each}`" for each in terms.fallbacks)
        yield f"At a usage limit or a long outage, it goes to {others}."
    for agent in command.agents:
        for name in (each.name for each in agent.options if each.may_take_more):
            yield (
                f"safepark does not know whether {name} takes a value, so each round starts a new conversation. "
                f"To continue one, write {name}=VALUE, or put it last."
            )
        kit = agent.client and kit_for(engine, agent)
        is_bare = kit and not (kit.options or kit.environment)
        if agent.client and is_bare and not agent.client.has_our_hooks(this_program(), agent.folder):
            yield (
                f"{agent.client.program} takes a server and hooks only from its settings. Without `safepark install "
                f"{agent.client.name}` it has no safepark tools, and gets a message only with its next round."
            )
