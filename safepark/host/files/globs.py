"""Patterns for paths follow the rules of .gitignore, and may have braces."""

import os
import posixpath
from collections.abc import Callable
from functools import lru_cache

import bracex
from wcmatch import glob

from safepark.errors import invalid

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX


def relative_pattern(pattern: str, folder: str) -> str:
    """An absolute one is anchored in the folder."""
    if os.path.isabs(pattern):
        pattern = os.path.join(os.curdir, os.path.relpath(os.path.realpath(pattern), folder))
    return pattern.replace(os.sep, "/")


def covers(pattern: str, path: str) -> bool:
    """A pattern covers what it matches, and all below that. With no slash before its end, it matches at any depth."""
    return matcher(pattern)(path)


@lru_cache(1024)
def matcher(pattern: str) -> Callable[[str], bool]:
    try:
        alternatives = {pattern, *bracex.expand(pattern, keep_escapes=True)}
    except bracex.ExpansionLimitException:
        raise invalid("pattern", f"the braces of {pattern[:80]!r} give too many alternatives") from None
    forms = []
    for each in filter(None, alternatives):
        depth = "" if "/" in each.rstrip("/") else "**/"
        path = posixpath.normpath(each).removesuffix("/**")
        # A name such as `app/[id]` is also taken as it is written.
        for form in ("**",) if path == "." else {path, glob.escape(path, unix=True)}:
            forms += [depth + form, f"{depth}{form}/**"]
    return glob.compile(forms, flags=_FLAGS, limit=0).match
