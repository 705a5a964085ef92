"""This module words a report as the sections of a document."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from safepark.canonical import canonical
from safepark.clock import spell
from safepark.core.model.run import Message, Request
from safepark.core.model.scene import ChangeSummary, FileChange, Occasion
from safepark.core.model.spending import LIST_PRICE
from safepark.records.checkpoints import ListedCheckpoint
from safepark.records.document import Quoting, Section
from safepark.records.history import GateResult, last_lines
from safepark.records.night import headline_of, sections_of_a_night
from safepark.records.report import Line, Overview, Report
from safepark.records.words import credentials_in, size_of_the_work, where
from safepark.text import clip, counted, name_some, within

AUTHORS = {"agent": "The agent's summary, as reported", "person": "The person's reason"}
MOVED_ON = "the workspace has moved on"
_BASIS = {
    "files": "",
    "commit": "Its files were not noted at the start, so older uncommitted work counts too.",
    "time": "Its start was not seen, so this goes by commit times, and older uncommitted work counts too.",
}
OCCASIONS: dict[Occasion, str] = {
    "start": "the start",
    "round": "after a round",
    "wait": "at a wait",
    "park": "at a park",
    "interruption": "at an interruption",
    "end": "the end",
    "resume": "changed while it was stopped",
    "undo": "before an undo",
}
_LISTED_ATTEMPTS = 30


def local(moment: datetime) -> str:
    here = moment.astimezone()
    return f"{here:%b %d %H:%M}" if here.year == datetime.now().year else f"{here:%b %d %Y %H:%M}"


def lengths(line: Line) -> dict[str, str]:
    return {
        spent: spell(timedelta(seconds=seconds if seconds < 600 else round(seconds / 60) * 60))
        for spent, seconds in line.seconds.items()
        if seconds >= 1 or spent == "working"
    }


def time_spent(line: Line) -> str:
    return ", ".join(f"{length} {spent}" for spent, length in lengths(line).items())


def verdict_of(report: Report) -> str:
    if report.morning:
        return headline_of(report.morning, report.branch) + " It was aborted." * (report.outcome == "aborted")
    if report.standing == "unproven":
        claim = "The agent says that it is done." if report.summary_by == "agent" else "It ended without an error."
        return f"{claim} It is not proven{within(': ', report.verdict_reason)}."
    if report.standing not in ("proven", "unbroken"):
        return f"It is {report.in_words}." if report.standing != "failed" else "It did not succeed."
    if any(gate_status(each) == "broken" for each in report.gates):
        return f"It was {report.verdict} when it finished, but a seal no longer verifies."
    if report.standing == "unbroken":
        return "It is unbroken: the work changed and its gate passes, but no test shows the change."
    return f"It is proven: {report.shown_by or 'it passed a gate that you stand behind'}."


def warnings_of(line: Line) -> list[str]:
    """Say what a person must know before they merge, or rely on the work."""
    changes, lines = line.changes, [within("Its work is not saved: ", line.unsaved, ".")]
    if changes is None:
        return list(filter(None, lines))
    undo = f"`safepark undo {line.run_id}`"
    lines.append(credentials_in(changes.with_credentials))
    if changes.discarded:
        how = "discarded or stashed" if changes.has_stashed else "discarded"
        lines.append(
            f"The agent {how} your uncommitted changes to {_named(changes.discarded, changes.discarded_count)}. Until "
            f"`gc` drops its checkpoints, {undo} brings them back, and `restore --at start` makes a copy."
        )
    if changes.discarded_later:
        paths = _named(changes.discarded_later, changes.discarded_later_count)
        lines.append(
            f"The agent discarded what was changed in {paths} while it was stopped. A checkpoint from before it went "
            f"on has that: `safepark report {line.run_id}` lists them, and `restore --at` makes a copy."
        )
    if changes.not_as_judged and changes.commit_count and line.outcome == "succeeded":
        state = "proven" if line.verdict == "proven" else "judged"
        differing = _named(changes.not_as_judged, changes.not_as_judged_count)
        how = "That also had your own uncommitted changes to" if changes.lacks_only_older_changes else "They differ in"
        lines.append(f"The last commit is not the state that was {state}. {how} {differing}.")
    if changes.dropped_commits:
        dropped = counted(changes.dropped_commits, "commit")
        lines.append(
            f"It began with {dropped} that no branch has now, as after a reset or an amend. {undo} mends that."
        )
    if changes.only_in_history:
        paths = name_some(changes.only_in_history)
        lines.append(f"Its commits changed these and changed them back, so that stays in its history: {paths}.")
    lines.append(within("It has also committed on other branches: ", name_some(changes.other_branches or []), "."))
    return list(filter(None, lines))


def _named(paths: list[str], count: int | None) -> str:
    return ", ".join(paths[:5]) + within(" and ", (count or 0) - len(paths[:5]), " more")


def moved_on_of(line: Line) -> str:
    return within("The workspace has moved on since the verdict: ", line.moved_on, ".")


def checkpoint_in_words(checkpoint: ListedCheckpoint) -> str:
    return f"checkpoint {checkpoint.number} ({OCCASIONS[checkpoint.occasion]}, {local(checkpoint.at)})"


def state_at(checkpoint: ListedCheckpoint) -> str:
    changed = checkpoint.files_changed
    facts = [
        within("in ", checkpoint.elsewhere),
        within("on ", checkpoint.branch) + within(" at ", (checkpoint.commit or "")[:8]),
        "" if changed is None else f"{counted(changed, 'file') if changed else 'no file'} changed",
        within("saved without ", name_some([each.partition(" (")[0] for each in checkpoint.not_copied], 3)),
    ]
    return "; ".join(each.strip() for each in facts if each)


def caveat_of(changes: ChangeSummary) -> str:
    moved = within(
        "Its work now rests on commit ",
        (changes.moved_to or "")[:8],
        ", as after a pull or a switch of branch. What that brought does not count.",
    )
    return f"{_BASIS[changes.basis]} {moved}".strip()


def gate_status(result: GateResult) -> str:
    if not result.passed:
        return "failed" if result.is_latest else "failed earlier"
    return "broken" if result.differences and not result.moved_on else "passed"


def action_status(request: Request) -> str:
    if request.kind != "action" or request.status != "approved":
        return ""
    if request.confirmed:
        return "The agent claimed it, and reports it done."
    return "The agent claimed it, and has not reported it done." if request.claimed_at else "It has not been used."


def headline(report: Report) -> list[str]:
    facts = [
        f"Run {report.run_id}",
        where(report.repository, report.branch),
        f"began {local(report.began)} {report.began.astimezone():%Z}",
    ]
    lines = [verdict_of(report), moved_on_of(report), ", ".join(filter(None, facts)) + f". Time: {time_spent(report)}."]
    lines += [report.spent.as_a_sentence(), within("It goes on with the work of run ", report.follows, ".")]
    return list(filter(None, [*lines, within("It was sent back, and goes on as run ", report.successor, ".")]))


def delivery_of(message: Message) -> str:
    return f"delivered {local(message.delivered_at)}" if message.delivered_at else "not delivered"


def sections_of(report: Report) -> list[Section]:
    needs = [each.what + within(" \u2192 ", each.command) for each in report.needs]
    if report.morning:
        return sections_of_a_night(report.morning, needs)
    waits = [f"It awaits {each}." for each in report.awaits] + [
        within("Last progress, as reported: ", report.last_progress)
    ]
    return [
        Section("Needed from you", needs),
        Section("Evidence", report.evidence),
        Section("Not checked", report.not_checked),
        Section("Before you merge", warnings_of(report)),
        Section("Pending", report.pending),
        Section("Now", waits if report.state != "finished" else []),
        Section(AUTHORS.get(report.summary_by or "", "How it ended"), [report.summary]),
        Section(
            "Its last words, as reported",
            [report.last_words, within("Its output is in ", report.last_words and report.log, ".")],
        ),
        Section("What the evidence contradicts", report.contradictions),
        *_changes(report),
        Section("Gates", list(gates_in_words(report))),
        Section("Decisions and answers", [decision_in_words(each) for each in report.decisions]),
        Section("Messages", [f"{each.by.describe()} ({delivery_of(each)}): {each.text}" for each in report.messages]),
        Section("Attempts", [*_attempts(report), *report.handovers]),
        Section("Checkpoints", _checkpoints(report)),
        Section("Children", [one_line(each) for each in report.children]),
        Section("Still running", report.still_running or ["Nothing was found."]),
    ]


def _rest(listed: Sequence[object], total: int, where: str) -> str:
    return within("\u2026 and ", total - len(listed), f" more; {where}.")


def _changes(report: Report) -> list[Section]:
    changes = report.changes
    if changes is None:
        return [Section("Changes", [report.repository and "What it changed is not known."])]
    commits = [f"{each.id[:8]} {each.subject}{within(' (in ', each.repository, ')')}" for each in changes.commits]
    commits += [
        _rest(changes.commits, changes.commit_count, "`git log` has them"),
        within("Not pushed: ", changes.unpushed, "."),
    ]
    tests = files_in_words(changes.tests, changes.test_count)
    tests.append(within("Protected by a gate, and changed: ", name_some(changes.protected, 20)))
    # A plain folder has neither part, and nor has a summary from before format 3.
    committed, loose = changes.committed or [], changes.not_committed or []
    apart = {name for each in committed + loose for name in (each.path, each.was)}
    is_cut = len(committed + loose) < (changes.committed_count or 0) + changes.uncommitted
    others = [] if apart and is_cut else [each for each in changes.files if each.path not in apart]
    files = files_in_words(others, 0 if apart else changes.file_count)
    if not apart:
        files.append(within("Not committed: ", changes.uncommitted and counted(changes.uncommitted, "file"), "."))
    size = f"Changes: {size_of_the_work(changes)}"
    return [
        Section(
            size,
            [*files, caveat_of(changes), in_parts(changes)] if changes.file_count else ["None.", caveat_of(changes)],
        ),
        Section("Commits", commits),
        Section("What a merge would bring", files_in_words(committed, changes.committed_count or 0)),
        Section("Not committed", files_in_words(loose, changes.uncommitted if apart else 0)),
        Section("Changed tests", tests),
    ]


def in_parts(changes: ChangeSummary) -> str:
    if not (changes.committed or changes.not_committed):
        return ""
    if not changes.commit_count:
        return "None of it is committed, so a merge would bring nothing."
    committed = counted(changes.committed_count or 0, "file")
    if not changes.uncommitted:
        return f"Its commits change {committed}, and it has left nothing uncommitted."
    return f"Its commits change {committed}, and it has left {counted(changes.uncommitted, 'file')} uncommitted."


def files_in_words(listed: Sequence[FileChange], total: int) -> list[str]:
    return [*(each.describe() for each in listed), _rest(listed, max(total, len(listed)), "the inbox has every file")]


def gates_in_words(report: Report) -> Iterator[Quoting]:
    for each in report.gates:
        text = f"{each.gate}{within(' on ', each.path != '.' and each.path)}: {gate_status(each)}, {local(each.at)}"
        text += f" ({within('', each.command, '; ')}{each.how})."
        text += within(" Since it passed: ", name_some(each.differences, 10), ".")
        text += within(" Not checked again: ", name_some(each.unchecked), ".")
        if not each.passed and each.failures > 1:
            text += f" It failed {each.failures} times."
        yield Quoting(text, each.last_lines)
    if test := report.last_test:
        yield Quoting(
            f"The agent's own last run of tests: {test.command} (exit {test.exit_code}).", last_lines(test.output)
        )
    if report.gates_never_run:
        yield Quoting(f"Never run: {name_some(report.gates_never_run, 20)}.")


def decision_in_words(request: Request) -> str:
    exact = within(" ", request.subject and request.kind not in ("question", "change") and canonical(request.subject))
    when = within(", ", request.decided_at and local(request.decided_at))
    status = request.describe_status(request.asked_at)
    return f"{request.question}{exact}: {status}{when}.{request.their_words} {action_status(request)}".strip()


def _attempts(report: Report) -> list[str]:
    shown = report.attempts[-_LISTED_ATTEMPTS:]
    lines = [within("", len(report.attempts) - len(shown), " earlier ones are in --json.")]
    for each in shown:
        span = local(each.began) + within(" to ", each.ended and local(each.ended))
        ending = " ".join([*each.ending, *([] if each.ended else ["It goes on."])])
        lines.append(f"Attempt {each.number}, {span}: {ending}")
    return lines


def _checkpoints(report: Report) -> list[str]:
    listed = report.checkpoints
    if len(listed) > _LISTED_ATTEMPTS:
        listed = [listed[0], *listed[1 - _LISTED_ATTEMPTS :]]
    lines = [
        f"{each.number}, {local(each.at)}, {OCCASIONS[each.occasion]}{within(': ', state_at(each))}." for each in listed
    ]
    return [*lines, within("", len(report.checkpoints) - len(listed), " others are in --json.")]


def outlook(line: Line) -> str:
    """The one thing to know of a run."""
    if line.needs:
        return clip(line.needs[0].what, 200)
    if line.children_needing_a_person:
        return f"You are needed by {name_some(line.children_needing_a_person)}, which is part of it."
    if line.pending:
        return " ".join(line.pending)
    if line.contradictions:
        return line.contradictions[0]
    if warnings := warnings_of(line):
        return warnings[0]
    if line.state == "finished":
        return within("Says: " if line.summary_by == "agent" else "", clip(line.summary or "", 160))
    return within("Awaits ", clip("; ".join(line.awaits), 160)) or clip(line.last_progress or "", 160)


def one_line(line: Line) -> str:
    facts = [
        line.in_words,
        line.moved_on and MOVED_ON,
        where(line.repository, line.branch),
        size_of_the_work(line.changes),
        line.spent.describe(),
        within("sent back as ", line.successor),
    ]
    told = f"{line.run_id} ({'; '.join(filter(None, facts))}): {clip(line.objective, 80).rstrip('.')}. {outlook(line)}"
    if line.needs:
        told += within(" \u2192 ", line.needs[0].command)
    return told.strip()


def overview_headline(overview: Overview) -> list[str]:
    others = Counter(each.in_words for each in overview.runs if not each.needs)
    counts = [f"{overview.needing_a_person} need{'s' * (overview.needing_a_person == 1)} you"]
    counts += [f"{number} {words}" for words, number in others.most_common()]
    lines = [
        f"{counted(overview.total, 'run')}: {'; '.join(counts)}." if overview.total else "No runs.",
        LIST_PRICE.replace("that is", "a cost is") * any(each.spent.priced_usd for each in overview.runs),
        within(
            "Not listed here: ",
            overview.total - len(overview.runs) - len(overview.needs_upgrade),
            "; `safepark list` has all.",
        ),
        within(
            "Earlier runs that also need you: ", overview.earlier_needing_a_person, "; see `safepark list --needs-me`."
        ),
        within("Hosts that have gone silent, and do nothing for their runs: ", name_some(overview.silent_hosts), "."),
        within("Upgrade safepark to see: ", name_some(overview.needs_upgrade), "."),
    ]
    return list(filter(None, lines))


def overview_sections(overview: Overview) -> list[Section]:
    groups: dict[str, list[str]] = {"Needs you": [], "Still going": [], "Finished": []}
    nights = {each.run_id for each in overview.nights}  # Each has a screen of its own.
    for each in (each for each in overview.runs if nights.isdisjoint([each.run_id, each.parent])):
        group = "Needs you" if each.needs else "Finished" if each.state == "finished" else "Still going"
        groups[group].append(one_line(each))
    return [Section(title, lines) for title, lines in groups.items() if lines]
