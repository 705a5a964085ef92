"""`safepark night` reads its list, tries in the evening all that could fail at night, and then supervises."""

import asyncio
import itertools
import os
import re
import shutil
import string
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from safepark import markers
from safepark.checks.caller import Caller, storable_path
from safepark.clients.command import AgentCommand
from safepark.clients.failures import MISREAD
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.loop import LoopTerms
from safepark.core.model.night import ListedTask, Night, relocated
from safepark.core.model.run import SUPERVISOR, Progress, Run
from safepark.core.rules.next_step import Policy
from safepark.core.rules.roll_call import with_status
from safepark.core.rules.terms import PersonsTerms, terms_in
from safepark.engine import Engine
from safepark.entry.begin import Placement, find_placement, said_at_the_start
from safepark.errors import Refusal, invalid
from safepark.gates.pythons import BIN, environment_elsewhere, environments_in
from safepark.home.commands import save_origin
from safepark.home.locks import locked
from safepark.host.files.git import Git
from safepark.host.paths import is_inside, path_within
from safepark.host.snapshots.checkout import checkout_of
from safepark.host.snapshots.compare import is_work
from safepark.loop.evening import check_agents, take_own_cap, terms_in_words
from safepark.loop.handover import save_launch, supervisor_of, this_process
from safepark.night.repository import Repository
from safepark.night.supervisor import NightSupervisor
from safepark.night.task_list import TaskList
from safepark.night.work import TaskWork
from safepark.proof.prove import try_gates, with_gates
from safepark.records.written_list import masked, save_list
from safepark.remedies import Remedy
from safepark.store.log import MAX_CHILDREN
from safepark.text import clip, command_line, counted, mask, name_some, shown, within

_LIST_BYTES = 1 << 20
_TASK_CHARACTERS = 30_000
_ID_CHARACTERS = 80  # Its tasks' ids are longer.
_OF_PYTHON = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
Tell = Callable[[str], None]


async def work_through(
    engine: Engine,
    run_id: str | None,
    tasks: str,
    jobs: int,
    command: AgentCommand,
    policy: Policy,
    loop: LoopTerms,
    terms: PersonsTerms | None,
    tell: Tell,
) -> Run:
    """Return the night as it was left. The id of an earlier one follows that one instead."""
    git = _repository_of(command.folder)
    async with locked(engine.home, f"start-{run_id or 'night'}"):
        run = await engine.log.find(run_id or "")
        if run is None:
            night, objective = await _plan(engine, git, run_id or await _new_id(engine, git), tasks, jobs)
            run = await _Evening(engine, night, loop, tell).open(objective, command, policy, terms)
        elif run.night is None:
            raise invalid("--id", f"there is another run {run_id}")
        else:
            tell(f"Night {run.id} was started before, with its own list and terms. A new one needs a new --id.")
            run = await _take_up(engine, run)
    if run.owner and run.owner.process == this_process():
        return await NightSupervisor(engine, run).see_through()
    while run.running_loop and run.state != "finished":
        await engine.revive_watcher()
        await asyncio.sleep(0.5)
        run = await engine.log.load(run.id)
    return run


async def _take_up(engine: Engine, run: Run) -> Run:
    while run.successor:
        run = await engine.log.load(run.successor)
    async with engine.change(run.id) as draft:
        if (
            draft.run.running_loop
            and draft.run.state != "finished"
            and not engine.workspace_of(draft.run).owner_is_present()
        ):
            draft.observe(events.SupervisorReplaced(owner=supervisor_of(run.id, this_process())))
    return draft.run


# The list


def _repository_of(folder: str) -> Git:
    git = Git.opened(folder)
    if git is None or checkout_of(folder).top is None:
        message = f"{folder} is in no git repository of its own, and a night needs one for its branch."
        raise Refusal("invalid_input", message, Remedy("use_a_loop_instead"))
    if git.resolve("HEAD") is None:
        raise Refusal(
            "invalid_input",
            "A night starts from HEAD, and there is no commit yet.",
            Remedy("commit_the_project"),
        )
    return git


async def _new_id(engine: Engine, git: Git) -> str:
    stem = f"night-{engine.clock.now().astimezone():%m%d}"
    for ending in itertools.chain(["", *string.ascii_lowercase[1:]], (f"z{number}" for number in itertools.count())):
        if not await _is_taken(engine, git, stem + ending):
            return stem + ending
    raise AssertionError


async def _is_taken(engine: Engine, git: Git, name: str) -> str | None:
    """Say by what: a run or a branch of that name, or of one that its tasks would have."""
    branches = git.text("for-each-ref", "--format=%(refname:lstrip=3)", "refs/heads/safepark/") or ""
    runs = await engine.log.ids_starting("run", name, limit=10 * MAX_CHILDREN)
    for what, names in (("a run ", runs), ("a branch safepark/", branches.splitlines())):
        if found := next((each for each in names if re.fullmatch(rf"{re.escape(name)}(?:-\d+)?(?:/.*)?", each)), None):
            return what + found
    return None


async def _plan(engine: Engine, git: Git, name: str, given: str, jobs: int) -> tuple[Night, str]:
    """Return it with its objective."""
    if len(name) > _ID_CHARACTERS or git.text("check-ref-format", f"refs/heads/safepark/{name}") is None:
        raise invalid(
            "--id", f"it names a branch, so git must allow it, and it has {_ID_CHARACTERS} characters at most"
        )
    if taken := await _is_taken(engine, git, name):
        raise invalid("--id", f"there is already {taken}")
    folder = storable_path(os.path.realpath(git.folder), "workspace") or ""
    top, head = checkout_of(folder).top or "", git.resolve("HEAD") or ""
    night = Night(name=name, checkout=top, base=head, tip=head, jobs=jobs, tasks=[], within=path_within(top, folder))
    night.base_branch = shown(git.branch() or "") or None
    file = os.path.expanduser(given)
    if os.path.exists(file):
        _read_list(night, file)
        return night, f"Work through {shown(given)}"
    if len(given.split()) < 2:  # One word is a mistyped name sooner than a task.
        raise invalid("TASKS", f"there is no file {shown(given)!r}; give a Markdown list, or a task in several words")
    night.tasks = [task_in_words(night, given)]
    return night, mask(night.tasks[0].title)


def task_in_words(night: Night, words: str) -> ListedTask:
    text, number = shown(words.strip()), len(night.tasks) + 1
    if len(text) > _TASK_CHARACTERS:
        raise invalid("TASKS", f"task {number} has more than {_TASK_CHARACTERS:,} characters")
    return ListedTask(number=number, title=clip(text.splitlines()[0], 500), text=text, run_id=f"{night.name}-{number}")


def _read_list(night: Night, file: str) -> None:
    if os.path.isdir(file):
        raise invalid("TASKS", f"{shown(file)} is a folder")
    with open(file, "rb") as opened:
        content = opened.read(_LIST_BYTES + 1)
    if len(content) > _LIST_BYTES:
        raise invalid("TASKS", f"{shown(file)} is larger than 1 MiB")
    try:
        found = TaskList(content)
    except UnicodeDecodeError as error:
        raise invalid("TASKS", f"{shown(file)} is not UTF-8, at byte {error.start}; save it as that") from None
    if not found.tasks:
        why = "no box that is open and has a text" if found.has_boxes else "no list; begin each task's line with `- `"
        raise invalid("TASKS", f"{shown(file)} has no task: it has {why}")
    if len(found.tasks) > MAX_CHILDREN:
        raise invalid("TASKS", f"{shown(file)} has {len(found.tasks):,} tasks, and a night takes {MAX_CHILDREN:,}")
    for item in found.tasks:
        task = task_in_words(night, item.text.replace("\0", ""))
        task.title, task.heading = item.title, item.heading
        night.tasks.append(task)
    night.context, real = found.context, os.path.realpath(file)
    path = path_within(night.checkout, real) if is_inside(real, [night.checkout]) else None
    committed = Repository(night.checkout).file_at(night.base, path) if path and path == shown(path) else b""
    if committed and found.has_boxes:
        night.list_file = path
    # git would refuse to merge a tick into a list that has uncommitted changes.
    if night.list_file and committed.splitlines() == content.splitlines():
        for task, item in zip(night.tasks, found.tasks, strict=True):
            task.box = item.box and item.box[1]


# The evening


class _Evening:
    def __init__(self, engine: Engine, night: Night, loop: LoopTerms, tell: Tell) -> None:
        self._engine, self._night, self._loop, self._tell = engine, night, loop, tell
        self._folder = os.path.normpath(os.path.join(night.checkout, night.within or ""))

    async def open(self, objective: str, command: AgentCommand, policy: Policy, terms: PersonsTerms | None) -> Run:
        engine, night, loop = self._engine, self._night, self._loop
        command = for_a_night(command, night)
        engine.keys.require_private()
        loop.fallbacks = [command_line(each) for each in command.fallbacks] or None
        take_own_cap(command.agents, loop)
        check_agents(command, loop, is_handed_over=True)
        await asyncio.to_thread(self._try_a_commit)
        await with_gates(engine, self._in_the_checkout(), loop)
        night.python = await self._outside_python()
        self._tell(
            f"{counted(len(night.tasks), 'task')}, on the branch {night.branch} from "
            f"{night.base_branch or 'HEAD'} at {night.base[:8]}. Your checkout is left as it is."
        )
        if night.list_file and night.tasks[0].box is None:
            self._tell(f"{night.list_file} has uncommitted changes. Its tasks are all taken, but no box is ticked.")
        await self._try_a_worktree()
        for line in terms_in_words(engine, command, policy, loop, rounds_of="task"):
            self._tell(line)
        placement = await self._placement(terms)
        save_launch(engine, night.name, command, policy)
        save_origin(engine.home, night.name, command)
        save_list(engine.home, night)
        async with engine.change(night.name, SUPERVISOR) as draft:
            if draft.exists:
                raise invalid("--id", f"there is already a run {night.name}")
            placement.open(draft, events.RunStarted(objective=objective, host=engine.host))
            draft.emit(events.NightPlanned(night=masked(night)))
            draft.emit(events.LoopStarted(terms=loop, owner=supervisor_of(night.name, this_process())))
        await asyncio.to_thread(Repository(night.checkout).move, night.branch, night.base, None)
        return draft.run

    def _try_a_commit(self) -> None:
        """It needs the person's identity, and any key that signs for them. Nothing names it, so git drops it."""
        night, repository = self._night, Repository(self._night.checkout)
        try:
            if repository.tip_of("safepark"):
                raise OSError("a branch named safepark leaves no room for safepark/ID")
            repository.commit(repository.tree_of(night.base), night.base, "Try a commit\n", may_sign=True)
        except OSError as error:
            raise Refusal("invalid_input", f"No task could be committed: {error}.", Remedy("set_up_git")) from None

    def _in_the_checkout(self) -> Run:
        """Its gates are found as for a run that began there."""
        checkout, now = checkout_of(self._folder), self._engine.clock.now()
        return Run(
            id=self._night.name,
            objective="",
            workspace=self._folder,
            root=self._night.checkout,
            project=checkout.project,
            repository=checkout.repository,
            host=self._engine.host,
            progress=Progress(),
            created_at=now,
            updated_at=now,
        )

    async def _outside_python(self) -> str | None:
        """Return the interpreter of a Python project whose packages are not in the checkout."""
        places, active = [self._folder, self._night.checkout], os.environ.get("VIRTUAL_ENV")
        gates = self._engine.settings_for(self._in_the_checkout()).gates
        commands = [each.command or gates[each.name].command or [] for each in self._loop.all_gates]
        named = [each[0] for each in commands if os.path.isabs(each[0]) and "python" in os.path.basename(each[0])]
        if elsewhere := await environment_elsewhere(places, os.environ):
            named.append(os.path.join(elsewhere, BIN, "python"))
        is_python = any(re.search(r"python|pytest", " ".join(each)) for each in commands)
        is_python |= any(Path(place, name).exists() for place in places for name in _OF_PYTHON)
        if not (named or active) and (environments_in(places) or not is_python):
            return None
        scripts = os.path.dirname(shutil.which("pytest") or "") if any(each[0] == "pytest" for each in commands) else ""
        found = [*named, shutil.which("python3", path=scripts), shutil.which("python3"), shutil.which("python")]
        python = next(filter(None, found), None)
        return (
            None
            if python is None or is_inside(os.path.abspath(python), [self._night.checkout])
            else os.path.abspath(python)
        )

    async def _try_a_worktree(self) -> None:
        """Its gates run as they will at night, and show which tests are red already."""
        engine, night = self._engine, self._night
        work = TaskWork(engine, night)
        try:
            await asyncio.to_thread(work.folders.clear_the_rest)
            checkout = await work.look_at_the_checkout()
            loan = await asyncio.to_thread(work.folders.borrow, checkout)
            left = sorted(shown(each) for each in checkout.uncommitted if is_work(each) and each not in loan.settings)
            left = [each for each in left if not f"{each}/".startswith(tuple(f"{path}/" for path in loan.installed))]
            for line in _of_the_loan(left, loan.settings, list(loan.lent)):
                self._tell(line)
            placement, task = await work.prepare(night, 0, "")
            draft = Draft(night.name, None, SUPERVISOR, engine.clock.now())
            placement.came_from = self._folder
            placement.open(
                draft, events.RunStarted(objective="", workspace=work.folders.workspace_of(0), host=engine.host)
            )
            draft.emit(events.TaskAssigned(task=task))
            draft.emit(events.LoopStarted(terms=self._loop, owner=supervisor_of(night.name, None)))
            theirs = {stand_in: folder for folder, stand_in in task.moved.items()}
            outcomes = await try_gates(engine, draft.run, lambda line: self._tell(relocated(line, theirs)))
            for line in await said_at_the_start(engine, draft.run):
                self._tell(line)
        except BaseException:
            work.folders.clear(0)
            work.folders.clear_the_rest()
            raise
        await asyncio.to_thread(work.folders.clear, 0, list(loan.installed))
        night.red = {gate: red for gate, each in outcomes.items() if (red := with_status(each.tests, "failed"))}
        if night.red:
            self._tell("Tests that are red now hold up no task, unless that task is to mend them.")
        for gate in (gate for gate, each in outcomes.items() if not each.has_passed and gate not in night.red):
            self._tell(f"No task lands until gate {gate} passes, since it names no test that could be excused.")

    async def _placement(self, terms: PersonsTerms | None) -> Placement:
        """A night has no workspace of its own, so no stop or undo of it can reach the checkout."""
        engine, checkout = self._engine, checkout_of(self._folder)
        placement = await find_placement(
            engine, Caller(SUPERVISOR, run_id=os.environ.get(markers.RUN)), None, declared=True
        )
        placement.project, placement.repository, placement.branch = (
            self._folder,
            checkout.repository,
            self._night.branch,
        )
        placement.terms = [
            terms_in(engine.settings.for_folders(self._folder, checkout.project)),
            *filter(None, [terms]),
        ]
        if placement.ancestors and placement.ancestors[0].state != "finished":
            placement.parent = placement.ancestors[0].id
        return placement


def _of_the_loan(left: list[str], settings: list[str], lent: list[str]) -> Iterator[str]:
    lines = (
        within("It starts from HEAD, so your uncommitted changes are left behind: ", name_some(left), "."),
        within("Your agent's uncommitted settings come along, and are not committed: ", name_some(settings), "."),
        within("These ignored folders are too large to copy, so only the gates get them: ", name_some(lent), "."),
    )
    return filter(None, lines)


def for_a_night(command: AgentCommand, night: Night) -> AgentCommand:
    """Return it headless, and so that it works in any worktree: a file that only the checkout has is named whole."""
    git = Git(command.folder)

    def whole(word: str) -> str:
        option, value = re.match(r"(--[\w-]+=)?(.*)", word, re.DOTALL).groups("")  # type: ignore[union-attr]
        is_a_path = (
            re.search(r"[./]", value)
            and not os.path.isabs(value)
            and os.path.exists(os.path.join(command.folder, value))
        )
        if is_a_path and git.resolve(f"{night.base}:./{value}") is None:
            return option + os.path.normpath(os.path.join(command.folder, value))
        return word

    for agent in command.agents:
        if not shutil.which(os.path.join(command.folder, agent.argv[0]) if os.sep in agent.argv[0] else agent.argv[0]):
            raise invalid("CLIENT", f"there is no program {agent.argv[0]}")
        if elsewhere := agent.worktree or (agent.client and agent.option(agent.client.folder_option)):
            raise invalid("CLIENT", f"a night makes the worktrees that it works in, so leave out {elsewhere.name}")
        try:
            _ = agent.client and agent.client.for_a_worktree(agent)
        except MISREAD as error:
            raise invalid("CLIENT", f"{agent.argv[0]}'s list of trusted folders cannot be read: {error}") from None
    first, *others = (list(map(whole, each.argv)) for each in command.agents)
    return replace(command, argv=first, fallbacks=others).headless()
