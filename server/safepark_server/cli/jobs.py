"""Running commands that a run provably owns."""

import os
import select
import shlex
import stat
import sys
from typing import Annotated, Any

import typer

from safepark import markers
from safepark.canonical import plain
from safepark.checks.guard import require_person
from safepark.clock import parse_deadline, parse_span
from safepark.core.model.run import Run
from safepark.core.rules.host_tasks import pending_on_its_host
from safepark.core.rules.terms import PersonsTerms
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.operations.work import check_run_id, new_run_id
from safepark.records.words import status_line
from safepark.text import counted, shown, within
from safepark_server.cli.common import AsJson, Note, RunId, complete_run, with_engine
from safepark_server.cli.output import print_json, say, warn
from safepark_server.cli.proving import Gates, Network, terms_with_gates

MAX_ATTEMPTS = 50
_PIPE_SECONDS = 5
_TERM_CHARACTERS = 2000
_TASK_BYTES = 16 << 20

Timeout = Annotated[str | None, typer.Option(help="End a launch that takes longer: seconds, or such as 8h.")]
MaxAttempts = Annotated[
    int | None, typer.Option(min=1, help=f"Park a task or loop after this many rounds. Default: {MAX_ATTEMPTS}.")
]
Deadline = Annotated[
    str | None, typer.Option(metavar="T", help="When the night or loop must park. Such as 8h, 07:00, or an instant.")
]
MaxCost = Annotated[float | None, typer.Option(metavar="USD", help="Park once the whole night or loop has cost this.")]
MaxTokens = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Park once the whole night or loop has used this many.")
]
RestartLimit = Annotated[
    int | None, typer.Option(min=1, help="Park at this many crashes in a row. Default: the setting.")
]
Mandate = Annotated[
    list[str] | None, typer.Option(metavar="TEXT", help="What the agent may and may not do. It can be repeated.")
]
DoneWhen = Annotated[list[str] | None, typer.Option(metavar="TEXT", help="What counts as done. It can be repeated.")]
Fallbacks = Annotated[
    list[str] | None,
    typer.Option(
        "--fallback",
        metavar="COMMAND",
        help="The agent to hand over to at a usage limit. It can be repeated.",
    ),
]
Command = Annotated[list[str], typer.Argument(metavar="CMD", help="The command and its arguments, after `--`.")]


@with_engine
async def exec_command(
    engine: Engine,
    run_id: Annotated[
        str,
        typer.Option("--run", envvar="SAFEPARK_RUN", help="The run that owns the job.", autocompletion=complete_run),
    ],
    command: Command,
) -> int:
    """Run a job that the run provably owns: a park stops it and all that it starts. Exits as the job does."""
    from safepark.loop.execute import execute

    return await execute(engine, run_id, command)


@with_engine
async def run_command(
    engine: Engine,
    command: Command,
    run_id: Annotated[
        str | None,
        typer.Option("--id", help="The run's id. One that is running or over runs nothing. Default: a new one."),
    ] = None,
    restart_limit: RestartLimit = None,
    timeout: Timeout = None,
    objective: Annotated[str | None, typer.Option(help="What the run is for.")] = None,
    mandate: Mandate = None,
    done_when: DoneWhen = None,
    until_done: Annotated[
        bool, typer.Option("--until-done", help="Stay through waits, parks and outages, and continue the agent.")
    ] = False,
    gate: Gates = None,
    network: Network = False,
    max_attempts: MaxAttempts = None,
    deadline: Deadline = None,
    max_cost: MaxCost = None,
    max_tokens: MaxTokens = None,
    fallback: Fallbacks = None,
) -> int:
    """Supervise a whole unattended agent. Exits 0 if it succeeded, and 75 if it is parked, waiting or running."""
    from safepark.clients.command import AgentCommand
    from safepark.core.rules.next_step import Policy
    from safepark.loop.start import supervise

    run_id = check_run_id(new_run_id() if run_id is None else run_id)
    seconds = parse_span(timeout, "--timeout").total_seconds() if timeout else None
    policy = Policy("loop" if until_done else "command", restart_limit or engine.settings.restart_limit, seconds)
    before, terms = await engine.log.find(run_id), await persons_terms(engine, mandate or [], done_when or [])
    loop, limits = None, limits_of(engine, max_attempts, deadline, max_cost, max_tokens)
    if until_done:
        loop = await terms_with_gates(engine, gate or [], network)
        loop = loop.model_copy(update={"max_attempts": MAX_ATTEMPTS, **limits})
    elif gate or network or limits or fallback:
        raise invalid("--until-done", "--gate, --network, --fallback and a loop's limits need it")
    fallbacks, task = [words_of(each) for each in fallback or ()], _task_on_stdin() if loop else None
    agent = AgentCommand(command, os.getcwd(), markers.unmarked(), task if gate else task or None, fallbacks)
    run, status = await supervise(
        engine,
        run_id,
        agent,
        policy,
        loop=loop,
        objective=objective,
        terms=terms,
        warn=lambda line: warn(f"safepark: {line}"),
    )
    if before and (before.supervision, before.owner, before.state) == (run.supervision, run.owner, run.state):
        warn(f"safepark: nothing was run, since the id {run.id} is in use. A new run needs a new --id.")
    unheard = within("Its agent has not had ", run.unheard and counted(len(run.unheard), "message"), " of yours.")
    lines = [run.spent.as_a_sentence(), unheard, run.how_it_left if status and run.loop else "", _how_it_ended(run)]
    warn(*(f"safepark: {each.strip()}" for each in lines if each))
    return status


def limits_of(
    engine: Engine, max_attempts: int | None, deadline: str | None, max_cost: float | None, max_tokens: int | None
) -> dict[str, Any]:
    if max_cost is not None and not 0 < max_cost < float("inf"):
        raise invalid("--max-cost", "a cap must be more than 0")
    ends_at = parse_deadline(deadline, engine.clock.now(), "--deadline") if deadline else None
    if ends_at and ends_at <= engine.clock.now():
        raise invalid("--deadline", "it has already passed")
    given = {"max_attempts": max_attempts, "deadline": ends_at, "max_cost": max_cost, "max_tokens": max_tokens}
    return {name: value for name, value in given.items() if value}


def words_of(line: str) -> list[str]:
    try:
        words = shlex.split(line, posix=os.name == "posix")
    except ValueError as error:
        raise invalid("--fallback", f"it is no command line: {str(error).lower()}") from None
    if not words:
        raise invalid("--fallback", "it is empty")
    return [os.path.expanduser(words[0]), *words[1:]]


async def persons_terms(engine: Engine, mandate: list[str], done_when: list[str]) -> PersonsTerms | None:
    if not (mandate or done_when):
        return None
    if not all(0 < len(each.strip()) <= _TERM_CHARACTERS for each in mandate + done_when):
        raise invalid("--mandate, --done-when", f"each takes a text of 1 to {_TERM_CHARACTERS} characters")
    person = await require_person(engine, "run --mandate" if mandate else "run --done-when")
    return PersonsTerms(person, *([shown(each.strip()) for each in texts] for texts in (mandate, done_when)))


def _task_on_stdin() -> str | None:
    """A command that is launched again must get it again. Returns None where some may still come."""
    mode = os.fstat(0).st_mode if sys.stdin else 0
    if not (stat.S_ISREG(mode) or stat.S_ISFIFO(mode)):
        return ""
    # A pipe may also be one that nobody writes to or closes, as under ssh.
    if os.name == "posix" and not select.select([0], [], [], _PIPE_SECONDS)[0]:
        warn(f"safepark: standard input was silent for {_PIPE_SECONDS} s, so only the first launch gets it.")
        return None
    task = sys.stdin.buffer.read(_TASK_BYTES + 1)
    if len(task) > _TASK_BYTES:
        raise Refusal("too_large", "Standard input has more than 16 MiB.", "Name a file in the prompt instead.")
    return os.fsdecode(task)


def _how_it_ended(run: Run) -> str:
    if run.loop:
        return status_line(run)
    why = "."
    if run.live_park:
        why = f": {run.live_park.recovery.blocker.summary}"
    return (
        f"{run.id} is {run.state}"
        + within(" (", run.outcome, ")")
        + why
        + within(" Its work is not saved: ", run.unsaved, ".")
    )


@with_engine
async def retry_command(
    engine: Engine,
    run_id: RunId,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[COMMAND]", help="Another agent to hand it to, after `--`.")
    ] = None,
    note: Note = None,
    timeout: Timeout = None,
    max_attempts: MaxAttempts = None,
    deadline: Deadline = None,
    max_cost: MaxCost = None,
    max_tokens: MaxTokens = None,
    as_json: AsJson = False,
) -> None:
    """Let a stopped night, task or run go on, in the background. With --note, send finished work back."""
    from safepark.control.relaunch import Changes
    from safepark.control.retry import retry_run
    from safepark_server.cli.operating import report

    person = await require_person(engine, "retry")
    before = await engine.log.load(await engine.log.expand("run", run_id))
    seconds = parse_span(timeout, "--timeout").total_seconds() if timeout else None
    changes = Changes(command or (), seconds, limits_of(engine, max_attempts, deadline, max_cost, max_tokens))
    run = await retry_run(engine, before.id, person, note, changes=changes)
    line = f"{run.id} is running again; its output goes to {engine.home}/logs/run-{run.id}.log."
    if run.live_park and run.running_loop:
        line = f"{run.id} is released, and its supervisor goes on with it."
    elif run.live_park and run.outage and run.outage.kind == "sign_in":  # a client may then ignore all but a person
        line = f"{run.id} is released. Its conversation is still open: sign in there, and tell it to go on."
    elif run.live_park:
        line = f"{run.id} is released. Its conversation is still open: unless that is woken, tell it to go on."
    if run.task:
        line = f"{run.id} goes on, on top of the night's branch. `safepark report {run.parent}` tells how that goes."
    if any(task.kind == "retry" for task in run.errands):
        line = " ".join(pending_on_its_host(run, is_here=False))
    if run.id != before.id:
        judged = "" if run.task or run.night else ", which is judged from the same start"
        line = f"{before.id} goes on as {run.id}{judged}. {line}"
    if before.loop and before.loop.deadline and run.loop and not run.loop.deadline:
        line += " Its deadline had passed, so it now has none."
    report(engine, run, line, as_json)


@with_engine
async def sweep_command(
    engine: Engine,
    run_id: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="Default: every such run.", autocompletion=complete_run)
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Stop what finished or interrupted runs left running. Exits 1 if a process would not end."""
    from safepark.upkeep.sweep import sweep_all, sweep_run

    await require_person(engine, "sweep")
    if run_id is None:
        swept = await sweep_all(engine)
    else:
        run_id = await engine.log.expand("run", run_id)
        swept = {run_id: await sweep_run(engine, run_id)}
    stopped = [(run_id, process) for run_id, processes in swept.items() for process in processes]
    pending = [
        f"{run_id}: {line}" for run_id in swept for line in pending_on_its_host(await engine.log.load(run_id), True)
    ]
    if as_json:
        listed = [{"run_id": run_id, **plain(process)} for run_id, process in stopped]
        print_json({"stopped": listed, "pending": pending} if pending else {"stopped": listed})
    else:
        lines = [f"{run_id}: {each.label} {each.ended}: {each.command}" for run_id, each in stopped]
        say(*lines + pending or ["Nothing was left running."])
    return int(any(process.survived for _, process in stopped))
