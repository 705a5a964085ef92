"""This module reads a command line for the containers that it would start."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

from safepark.home.activity import ContainerStart
from safepark.text import masked_arguments

_PROGRAMS = ("docker", "podman", "docker-compose", "podman-compose")
_SEPARATORS = "();<>|&\n"
_TAKE_A_VALUE = ("-H", "--host", "-c", "--context", "--config", "-l", "--log-level", "--url", "--connection")
_HERE_DOCUMENT = re.compile(r"""(?s)<<-?[ \t]*["'\\]?(\w+)["']?([^\n]*)\n.*?(?:(?<=\n)[ \t]*\1(?=\n|$)|$)""")
_QUOTE_COMMENT_OR_SUBSTITUTION = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|((?<!\S)#.*)|\$\(([^()]*)\)""")


def starts_in(line: str, folder: str) -> Iterator[ContainerStart]:
    for words in _commands(line):
        if words[0] == "cd" and len(words) > 1:
            folder = os.path.join(folder, os.path.expanduser(words[-1]))
        yield from starts_of(words, folder)


def starts_of(argv: Sequence[str], folder: str) -> Iterator[ContainerStart]:
    for index, word in enumerate(argv):
        program = os.path.basename(word).removesuffix(".exe")
        if program in _PROGRAMS:
            yield from _read([*program.split("-")[1:], *argv[index + 1 :]], folder)
            return
        if index and re.fullmatch(r"-\w*c", argv[index - 1]):  # as in `bash -lc`
            yield from starts_in(word, folder)


def goes_to_the_background(line: str) -> bool:
    return any(word.strip("()\n") == "&" for word in _words(line))


def _only_commands(line: str) -> str:
    """Leave out here-documents and comments. What is substituted moves to the end, and leaves a variable."""
    substituted = []

    def replace(found: re.Match[str]) -> str:
        if found[2] is not None:
            substituted.append(found[2])
            return "$_"
        return "" if found[1] else found[0]

    line = _HERE_DOCUMENT.sub(r"\2", line.replace("\\\n", " "))
    return "\n".join([_QUOTE_COMMENT_OR_SUBSTITUTION.sub(replace, line), *substituted])


def _words(line: str) -> Iterator[str]:
    lexer = shlex.shlex(_only_commands(line), posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    with suppress(ValueError):  # a quote that is left open
        yield from lexer


def _commands(line: str) -> Iterator[list[str]]:
    words: list[str] = []
    for word in (*_words(line), ";"):
        if word.strip(_SEPARATORS):
            words.append(word)
        elif words:
            ends_in_a_descriptor = ">" in word and len(words) > 1 and words[-1].isdecimal()
            yield words[:-1] if ends_in_a_descriptor else words
            words = []


def _read(arguments: list[str], folder: str) -> Iterator[ContainerStart]:
    while arguments and (arguments[0].startswith("-") or arguments[0] == "container"):
        arguments = arguments[2 if arguments[0] in _TAKE_A_VALUE else 1 :]
    verb, *rest = arguments or [""]
    if verb == "run":
        yield ContainerStart("run", _option(rest, "--name"), masked_arguments(rest))
    elif verb == "start":
        yield ContainerStart("start", words=rest)
    elif verb == "compose":
        acts_at = next((index for index, word in enumerate(rest) if word in ("up", "start", "run", "watch")), None)
        if acts_at is not None:
            yield _compose(rest[:acts_at], folder)


def _compose(options: list[str], folder: str) -> ContainerStart:
    place = _option(options, "--project-directory") or os.path.dirname(_option(options, "-f", "--file") or "")
    return ContainerStart(
        "compose", _option(options, "-p", "--project-name"), folder=os.path.realpath(os.path.join(folder, place))
    )


def _option(words: list[str], *names: str) -> str | None:
    for word, following in zip(words, [*words[1:], None], strict=False):
        name, has_value, value = word.partition("=")
        if name in names:
            return value if has_value else following
    return None
