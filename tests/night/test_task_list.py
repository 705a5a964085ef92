"""A list is read as people write it, however it was saved."""

import pytest

from lists import BRANCH, FIX, List
from safepark.core.rules.night import excused_for
from safepark.night.message import subject_of
from safepark.night.task_list import TaskList

pytestmark = pytest.mark.no_watcher
WRITTEN = """# Tonight

Keep the API as it is.

- [x] Done already
- [ ] Fix `add`, which
  subtracts.

  ```
  - [ ] this is code
  ```
  - [ ] also for floats
- A remark with no box

## Later

1. [ ] Größe → *size*
"""


@pytest.mark.parametrize(
    "saved",
    [
        WRITTEN.encode(),
        WRITTEN.encode("utf-8-sig"),
        WRITTEN.encode("utf-16"),
        b"\xfe\xff" + WRITTEN.encode("utf-16-be"),
        WRITTEN.replace("\n", "\r\n").encode(),
        WRITTEN.replace("\n", "\r").encode(),
        WRITTEN.rstrip().encode(),
        WRITTEN.replace("\n", " \n").encode(),
        WRITTEN.replace("\n- ", "\n* ").encode(),
        WRITTEN.replace("\n- ", "\n+ ").replace("1.", "1)").encode(),
        WRITTEN.replace("\n- ", "\n\u2022 ").encode(),
        WRITTEN.replace("\n- [", "\n-[").encode(),
        WRITTEN.replace("[ ] Fix", "[\xa0]\xa0Fix").replace("[x]", "[X]").encode(),
        f"---\ntags:\n- work\n---\n{WRITTEN}".encode(),
    ],
)
def test_it_is_the_same_however_it_was_saved_and_a_tick_changes_no_other_byte(saved):
    found = TaskList(saved)
    first, second = found.tasks
    assert (first.title, first.heading) == ("Fix `add`, which subtracts.", "Tonight")
    assert first.text == "Fix `add`, which\nsubtracts.\n\n```\n- [ ] this is code\n```\n- [ ] also for floats"
    assert (second.title, second.heading) == ("Größe → size", "Later")
    assert "Keep the API" in found.context and "A remark" in found.context and "Done already" not in found.context
    ticked = found.with_boxes({second.box: True})
    assert [each.title for each in TaskList(ticked).tasks] == [first.title]
    assert TaskList(ticked).with_boxes({second.box: False}) == saved


@pytest.mark.parametrize(
    ("written", "tasks"),
    [
        ("- one\n  - its detail\n- two\n", ["one\n- its detail", "two"]),
        ("1. one\n\tmore\n2. two", ["one\nmore", "two"]),
        ("    - one\n    - two\n", ["one", "two"]),
        ("- ~~dropped~~\n- two\n-\n", ["two"]),
        ("- Parser\n  - [ ] one\n  - [x] done\n  - [] two\n", ["one", "two"]),
        ("- [x] done\n  - [ ] one\n", ["one"]),
        ("<!--\n- [ ] hidden\n-->\n> - [ ] quoted\n\n- [ ] one\n", ["one"]),
        ("- [link](http://example.invalid) is dead\n", ["[link](http://example.invalid) is dead"]),
    ],
)
def test_what_counts_as_a_task(written, tasks):
    assert [each.text for each in TaskList(written.encode()).tasks] == tasks


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "has no task"),
        (b"Just prose.\n", "begin each task's line with `- `"),
        (b"- [x] all done\n- a remark\n", "no box that is open"),
        (b"- caf\xe9 au lait\n", "is not UTF-8, at byte 5"),
        (b"- x\n" * 1001, "1,001 tasks"),
        (b"- " + b"x" * 2**20, "larger than 1 MiB"),
        (None, "there is no file 'TODO.md'"),
    ],
    ids=range(7),
)
def test_a_list_that_cannot_be_used_is_refused_and_nothing_is_made(todo, world, content, words):
    world.write({} if content is None else {"TODO.md": content})
    assert words in todo.night(status=None).stderr
    assert (todo.branches, todo.worktrees, world.do(lambda engine: engine.log.runs())) == ([], [], [])


def test_outside_git_it_points_to_a_loop(world):
    world.write({"TODO.md": "- one thing\n"})
    assert "safepark run" in world.cli("night", "TODO.md", "--", "true", status=1).stderr


@pytest.mark.slow
def test_one_task_can_be_given_in_words_to_another_runner(world, program):
    program("npm")
    todo = List(world, runner="node")
    todo.agent = ["sh", "-c", 'test "$SAFEPARK_TASK" = "make add add" && ' + FIX.replace(".py", ".js")]
    todo.night(tasks="make add add")
    assert (todo.outcomes(), todo.subjects(), todo.changed(BRANCH)) == (["proven"], ["make add add"], ["calc.js"])


@pytest.mark.parametrize(
    ("title", "history", "subject"),
    [
        ("fix the parser. It drops the last line.", ["Add a parser"], "Fix the parser"),
        ("Add a flag", ["feat: parse", "fix(cli): exit"], "feat: add a flag"),
        ("Document the flag", ["feat: parse"], "docs: document the flag"),
        ("fix(cli): exit with 2", ["Add a parser"], "fix(cli): exit with 2"),
        ("parse_args drops a flag", ["Add a parser"], "parse_args drops a flag"),
        ("Say " + "very " * 20 + "much", [], "Say" + " very" * 13 + "..."),
    ],
)
def test_a_subject_follows_the_projects_history(title, history, subject):
    assert subject_of(title, history) == subject


@pytest.mark.parametrize(
    ("text", "excused"),
    [
        ("Add a flag", ["test_login", "test_add"]),
        ("Document `add`, with a test in test_db.py", ["test_login", "test_add"]),
        ("Fix the typo; we add a note later", ["test_login", "test_add"]),
        ("Look into test_login", ["test_add"]),
        ("Fix `add`", ["test_login"]),
        ("Make tests/test_db.py work again", ["test_login"]),
        ("Resolve the failing tests", []),
        ("Get the tests working", []),
    ],
)
def test_a_task_is_not_excused_the_red_tests_that_it_is_about(text, excused):
    red = {"tests": ["tests/test_web.py::test_login", "tests/test_db.py::test_add"]}
    assert [each.partition("::")[2] for each in excused_for(text, red)[0].get("tests", [])] == excused


@pytest.mark.slow
def test_words_that_look_like_a_secret_reach_the_agent_and_not_the_log(todo, world):
    todo.scripted({"Fix add, and reset password: sesame": FIX}).night()
    assert "password: sesame" in todo.brief(1) and b"sesame" not in world.stored_bytes()
    assert (todo.subjects(), todo.file("TODO.md")[:5]) == (["fix add, and reset password: sesame"], "- [x]")


@pytest.mark.slow
def test_a_list_with_uncommitted_changes_is_taken_whole_and_does_not_block_the_merge(todo, world):
    todo.scripted({"Fix add": f"{FIX}; sed -i 's/\\[ /[x/' TODO.md", "Explain it": "echo > README"}).of("Fix add")
    world.write({"TODO.md": "- [ ] Fix add\n- [ ] Explain the password: sesame\n"})
    assert "no box is ticked" in todo.night().stderr
    assert todo.subjects() == ["fix add", "explain the password: ***"]
    world.git("merge", BRANCH)
