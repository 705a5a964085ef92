"""A run's changes, file by file, with their lines numbered and highlighted."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_for_filename
from pygments.token import Token
from pygments.util import ClassNotFound

from safepark.canonical import fingerprint
from safepark.core.model.run import Run
from safepark.core.model.scene import FileChange
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.host.files.diffstat import hunks_in
from safepark.host.snapshots.diff import Diff, is_generated
from safepark.text import printable

FILES_A_PAGE = 100
_LINES_A_PAGE = 3000
_LINES_OF_A_FILE = 500  # a longer one has a page of its own
_OPEN_LINES = 300
_HIGHLIGHTED_LINES = 3000
_HIGHLIGHTED_WIDTH = 400
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_KINDS = {"+": "add", "-": "cut", " ": "same"}
_STYLES = {
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.String: "string",
    Token.Number: "number",
    Token.Name.Function: "name",
    Token.Name.Class: "name",
    Token.Name.Tag: "name",
}

# An `older` file was uncommitted at the park, but is not known as the run's work.
Part = Literal["changed", "committed", "not committed", "older"]
Word = tuple[str, str]  # a style, and its text


class Changed(NamedTuple):
    change: FileChange
    hunks: str
    part: Part = "changed"

    @property
    def id(self) -> str:
        return f"{'commit' if self.part == 'committed' else 'file'}-{fingerprint(self.change.path)[:12]}"

    @property
    def is_generated(self) -> bool:
        return is_generated(self.change.path)


class DiffLine(NamedTuple):
    kind: str
    number: int | None
    words: list[Word]


class Shown(NamedTuple):
    file: Changed
    lines: list[DiffLine]  # none where they would make the page too long
    is_open: bool


def files_in(diff: Diff, part: Part = "changed") -> list[Changed]:
    committed = files_in(diff.committed, "committed") if diff.committed else []
    rest: Part = "not committed" if diff.committed else part
    return committed + [Changed(each, diff.hunks.get(each.path, ""), rest) for each in diff.files]


async def changed_files(engine: Engine, run: Run, diff: Diff | None) -> list[Changed]:
    """Those that the run changed, and then any others that its latest park saved."""
    files = [Changed(each, "") for each in run.tally.files] if run.tally and diff is None else []
    files += files_in(diff) if diff else []
    work = run.park.work if run.park and (run.live_park or run.outcome == "safe_stop" or not run.tally) else None
    if work:
        hunks, known = dict[str, str](), {name for each in files for name in (each.change.path, each.change.was)}
        with suppress(Refusal):  # `gc` may have dropped it
            hunks = hunks_in((await engine.snapshots.get(work.patch)).decode()) if work.patch else {}
        older = [Changed(each, hunks.get(each.path, ""), "older") for each in work.diffstat if each.path not in known]
        files += sorted(older, key=lambda each: each.is_generated)
    return files


def shown_together(files: list[Changed]) -> list[Shown]:
    shown, room, room_to_open = [], _LINES_A_PAGE, _OPEN_LINES
    for file in files:
        length = file.hunks.count("\n") + len(file.hunks) // _HIGHLIGHTED_WIDTH
        fits = length <= min(room, _LINES_OF_A_FILE)
        is_open = fits and 0 < length <= room_to_open and not file.is_generated
        shown.append(Shown(file, lines_of(file) if fits else [], is_open))
        room -= length * fits
        room_to_open -= length * is_open
    return shown


def lines_of(file: Changed) -> list[DiffLine]:
    lexer = None if file.hunks.count("\n") > _HIGHLIGHTED_LINES else _lexer_for(file.change.path.rpartition("/")[2])
    hunks = re.split(r"(?m)^(?=@@ )", file.hunks)
    return [line for hunk in filter(None, hunks) for line in _lines_in(hunk, lexer)]


def _lines_in(hunk: str, lexer: Lexer | None) -> Iterator[DiffLine]:
    header, *lines = hunk.removesuffix("\n").split("\n")
    starts = _HUNK.match(header)
    old, new = map(int, starts.groups()) if starts else (1, 1)
    yield DiffLine("hunk", None, [("", header)])
    texts = [printable(line[1:].expandtabs(4)) for line in lines]
    for line, words in zip(lines, _highlighted(texts, lexer), strict=True):
        kind = _KINDS.get(line[:1], "hunk")
        yield DiffLine(kind, {"cut": old, "hunk": None}.get(kind, new), [("", line[:1]), *words])
        old += kind in ("cut", "same")
        new += kind in ("add", "same")


def _highlighted(texts: list[str], lexer: Lexer | None) -> list[list[Word]]:
    plain = [[("", text)] for text in texts]
    if lexer is None or max(map(len, texts), default=0) > _HIGHLIGHTED_WIDTH:
        return plain
    lines: list[list[Word]] = [[]]
    for token, text in lexer.get_tokens("\n".join(texts) + "\n"):
        first, *rest = text.split("\n")
        lines[-1].append((_style_of(token), first))
        lines += [[(_style_of(token), each)] for each in rest]
    lines = lines[: len(texts)]
    is_faithful = ["".join(text for _, text in line) for line in lines] == texts
    return lines if is_faithful else plain


@lru_cache(1024)
def _style_of(token: Any) -> str:
    return next((style for kind, style in _STYLES.items() if token in kind), "")


@lru_cache(1024)
def _lexer_for(name: str) -> Lexer | None:
    try:
        return get_lexer_for_filename(name, stripnl=False)
    except ClassNotFound:
        return None
