"""A launch runs an agent's command once under the keeper, and finds out how that has ended."""

import asyncio
import os
import shlex
import signal
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from safepark.clients.command import AgentCommand
from safepark.core.log import events
from safepark.core.model.run import SUPERVISOR, Run
from safepark.core.rules.next_step import TIMED_OUT, Exit, Policy
from safepark.core.rules.night import has_ended_its_turn, open_questions
from safepark.engine import Engine
from safepark.entry.resume_command import Agent
from safepark.entry.spending import Meter
from safepark.home import private_folder
from safepark.home.client_records import reading_records
from safepark.home.notes import session_of
from safepark.host.processes.identity import is_alive
from safepark.host.processes.job import LOG, Job
from safepark.loop.api_failure import failure_in_output, last_failure
from safepark.loop.display import Display
from safepark.loop.handover import attempt_log, this_process
from safepark.loop.overseer import Limit, Overseer, bind_conversation
from safepark.loop.worktrees import WorktreeSearch
from safepark.text import clip, mask, outside_text, plain_text, shown, within

_FATAL_SIGNALS = {getattr(signal, name, None) for name in ("SIGKILL", "SIGSEGV", "SIGABRT", "SIGBUS")}
_WINDOWS_FAULTS = 0xC0000000
_LAST_WORDS = 600


class Launcher:
    """`tell` is shown the run each second, and `limit` is asked whether it may go on."""

    def __init__(
        self, engine: Engine, policy: Policy, display: Display, tell: Callable[[Run], None], limit: Limit
    ) -> None:
        self._limit = limit
        self._engine, self._policy, self._display, self._tell = engine, policy, display, tell
        self.meter = Meter(engine)

    async def launch(self, run: Run, command: AgentCommand, variables: Mapping[str, str]) -> tuple[Run, Exit]:
        """Return the run as the agent has left it, and how that ended."""
        engine, log = self._engine, self._log_for(run, command)
        search, spent = WorktreeSearch(engine, command), run.spent
        run = await search.follow(run)  # It may name one that is there already.
        with ExitStack() as files:
            stdin = None
            if command.stdin is not None:
                stdin = files.enter_context(tempfile.TemporaryFile(buffering=0))
                stdin.write(os.fsencode(command.stdin))
                stdin.seek(0)
            variables = {**variables, **({LOG: str(log)} if log else {})}
            folder, is_quiet = command.folder or None, self._display.shows_the_output
            job = Job(engine.home, run.id, command.argv, variables, stdin, folder, is_quiet)
            running = asyncio.ensure_future(job.run())
            overseer = Overseer(engine, run, command, self._policy, self.meter, self._limit, log)
            ended = await overseer.until_exit(job, running, search, self._tell)
            code = await running
        self._display.pass_on_output(has_ended=True)
        run = await search.follow(await engine.log.load(run.id), has_exited=True)
        run = await self.meter.record(await bind_conversation(engine, run, command, job.created_at))
        exit = ended._replace(code=code) if ended else self._exit_of(run, job, code)
        if self._policy.stays and code == 0 and not exit.failure:
            run = await search.require_found(run)
        exit = exit._replace(
            left_an_agent=run.conversation is not None and is_alive(run.conversation.process),
            last_words=self._last_words(run, job, exit),
            is_uncounted=bool(run.loop and run.loop.has_a_cap and (self.meter.unread or run.spent == spent)),
            at=time.time(),
            seconds=time.time() - job.created_at,
        )
        return await self._record(run, exit, log), self._with_its_denial(run, exit, job.created_at)

    def _log_for(self, run: Run, command: AgentCommand) -> Path | None:
        """A full-screen program needs the terminal itself. So there is none where a person may be at it."""
        is_headless = command.client and command.client.is_headless(command.arguments)
        may_be_attended = self._policy.duty == "command" and os.isatty(0) and os.isatty(1) and not is_headless
        if os.name != "posix" or (may_be_attended and not self._engine.settings.limits):
            return None
        log = attempt_log(self._engine.home, run)
        private_folder(log.parent)
        self._display.follow(log)
        return log

    def _exit_of(self, run: Run, job: Job, code: int | None) -> Exit:
        exit = Exit(this_process(), code, _crash(code))
        if exit.crash:
            return exit
        failure = last_failure(self._engine, run, job.created_at, with_refusals=True)
        if failure and failure.kind == "refused":
            return exit._replace(
                refusal=f"The model API has refused its conversation: {clip(outside_text(failure.said) or '', 300)}"
            )
        by_pattern = failure_in_output(self._engine.settings, job.output) if code and not failure else None
        if code == TIMED_OUT and not failure and (by_pattern or self._policy.stays):
            return exit._replace(hang="The command hung: `timeout` has ended it.")
        if code == 0 and not failure and run.conversation:
            with reading_records(self._engine.home, run.conversation.client):
                agent = Agent(self._engine, run)
                if agent.client.has_ended_unanswered(agent.command, job.created_at):
                    return exit._replace(refusal="Its client has asked no model, as when its conversation is full.")
        return exit._replace(failure=failure or by_pattern)

    def _last_words(self, run: Run, job: Job, exit: Exit) -> str | None:
        """A client's record has them without its own remarks. Any other command's are the end of its output."""
        said = None
        if run.conversation:
            with reading_records(self._engine.home, run.conversation.client):
                agent = Agent(self._engine, run)
                said = agent.client.last_words(agent.command, job.created_at)
        has_died = (exit.code or 0) > 0 and not (exit.failure or exit.refusal or exit.was_cut_off)
        said = said or (job.output if has_died or not run.conversation else "")
        words = " ".join(mask(shown(plain_text(said))).split())
        return (words if len(words) <= _LAST_WORDS else f"\u2026{words[-_LAST_WORDS:]}") or None

    def _denial_since(self, run: Run, since: float) -> tuple[str, str]:
        """Return what its client has refused, and the options that would allow that."""
        if run.conversation is None or self._policy.duty == "command":
            return "", ""
        session = session_of(self._engine.home, run.conversation.id)
        if session.denied and session.started >= since:
            return session.denied, session.grant
        with reading_records(self._engine.home, run.conversation.client):
            agent = Agent(self._engine, run)
            if denial := agent.client.last_denial(agent.command, since):
                return denial.question, shlex.join(denial.grant)
        return "", ""

    def _with_its_denial(self, run: Run, exit: Exit, since: float) -> Exit:
        denied, options = self._denial_since(run, since)
        if not denied:
            return exit
        asked = clip(outside_text(denied) or "", 200)
        if self._policy.stays and run.supervision:
            line = "COMMAND" if "***" in run.supervision.command else run.supervision.command  # It has a secret.
            grant = within(f"{line} ", outside_text(options))
            return exit._replace(denial=f"Its client refused it a tool, with nobody to ask: {asked}", grant=grant)
        text = f"The woken agent's client refused it a tool, with nobody to ask: {asked}."
        if self._engine.settings.wake.permissions != "same":
            text += ' With wake.permissions = "same" it would have the grants that it was started with.'
        return exit._replace(denial=text)

    async def _record(self, run: Run, exit: Exit, log: Path | None) -> Run:
        path = shown(str(log)) if log and log.exists() else None
        awaits_proof = bool(run.task and has_ended_its_turn(run, exit) and not open_questions(run))
        if (exit.last_words, path) == (run.last_words, run.log) and not awaits_proof:
            return run
        async with self._engine.change(run.id, SUPERVISOR) as draft:
            draft.emit(events.LaunchEnded(last_words=exit.last_words, log=path, awaits_proof=awaits_proof or None))
        return draft.run


def _crash(code: int | None) -> str | None:
    if code is None:
        return "its keeper died, and its exit code is not known"
    if code >= _WINDOWS_FAULTS:
        return f"it ended with the fault {code:#x}"
    if code < 0:
        number = -code
    elif code - 128 in _FATAL_SIGNALS:  # A shell around the agent reports a signal as 128 plus its number.
        number = code - 128
    else:
        return None
    return f"it was killed by signal {number} ({signal.strsignal(number)})"
