"""Reading a client's command line, so that its conversation can be continued as it was started."""

from __future__ import annotations

import shlex

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import Literal

    # `keep` is for models, plugins and restrictions. `drop` chose the conversation, or how it is shown.
    Role = Literal["keep", "grant", "drop"]
    # Each option as in a usage line, such as `-m|--model NAME`, `--resume [ID]` or `--add-dir DIR...`.
    OptionTable = Mapping[Role, Sequence[str]]


class Option:
    def __init__(self, name: str, role: Role | None, values: Sequence[str] = (), written: Sequence[str] = ()) -> None:
        self.name = name  # the last of its spellings in the table
        self.role = role  # None for one that this release does not know
        self.values = values
        self.written = written or [name, *values]
        self.may_take_more = False  # It is not known, and the word after it may be its value or the prompt.


class Carried:
    """What a continued conversation gets of its options, and what it does not."""

    def __init__(self, with_grants: bool) -> None:
        self.with_grants = with_grants
        self.options: list[str] = []
        self.withheld: list[str] = []
        self.obstacle: str | None = None  # why it cannot be continued at all

    def add(self, option: Option) -> None:
        if option.role is None:
            self._add_unknown(option)
        elif option.role == "grant" and not self.with_grants:
            self.withheld.append(shlex.join(option.written))
        elif option.role != "drop":
            self.options += option.written

    def _add_unknown(self, option: Option) -> None:
        """It may restrict, so it is never left out. It may grant, so it returns only with the grants."""
        unknown = f"safepark does not know its {option.name}"
        if not self.with_grants:
            self.obstacle = f'{unknown}, which may be a grant, and so returns only with wake.permissions = "same"'
        elif option.may_take_more:
            self.obstacle = (
                f"{unknown}, nor whether the next word is its value; write {option.name}=VALUE, or put it last"
            )
        self.options += option.written

    def add_rules(self, option: Option, grants: bool) -> None:
        """Rules that grant may also restrict, so they can be neither left out nor passed on unasked."""
        if grants and not self.with_grants:
            self.obstacle = f'its {option.name} holds grants, which return only with wake.permissions = "same"'
        self.options += option.written


def read_options(arguments: Sequence[str], table: OptionTable) -> Iterator[Option]:
    """A subcommand or a prompt has no name."""
    known = _by_spelling(table)
    rest = list(arguments)
    while rest and rest[0] != "--":
        word = rest.pop(0)
        if not word.startswith("-") or word == "-":
            yield Option("", "drop", [word], [word])
            continue
        spelling, attached = _split(word)
        if spelling not in known:
            unknown = Option(spelling, None, written=[word])
            unknown.may_take_more = "=" not in word and bool(rest) and not rest[0].startswith("-")
            yield unknown
            continue
        name, role, takes = known[spelling]
        if attached and not takes and not word.startswith("--"):  # as in -yd
            rest.insert(0, f"-{attached}")
            yield Option(name, role, written=[spelling])
        elif attached is not None:
            yield Option(name, role, [attached], [word])
        else:
            values = _take_values(rest, takes)
            yield Option(name, role, values, [word, *values])
    yield from (Option("", "drop", [word], [word]) for word in rest[1:])


def _by_spelling(table: OptionTable) -> dict[str, tuple[str, Role, str]]:
    known = {}
    for role, usages in table.items():
        for usage in usages:
            names, _, takes = usage.partition(" ")
            spellings = names.split("|")
            known.update(dict.fromkeys(spellings, (spellings[-1], role, takes)))
    return known


def _split(word: str) -> tuple[str, str | None]:
    """An option's spelling, and any value in the same word."""
    if not word.startswith("--"):
        return word[:2], word[2:].removeprefix("=") or None
    spelling, equals, value = word.partition("=")
    if equals:
        return spelling, value
    return spelling, None


def _take_values(rest: list[str], takes: str) -> list[str]:
    values = []
    if rest and takes and not (takes.startswith("[") and rest[0].startswith("-")):
        values.append(rest.pop(0))
    while rest and takes.endswith("...") and not rest[0].startswith("-"):
        values.append(rest.pop(0))
    return values
