"""These functions say which folders can be a workspace, and which paths lie in one."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class Site(NamedTuple):
    """This is where the work lives."""

    workspace: str
    main_checkout: str | None  # It has one if it is a linked worktree.
    home: Path  # This is safepark's.
    environment: Mapping[str, str]
    pythons: Sequence[str] = ()  # A night's task has a Python environment of its own, which rests on the person's.
    of_other_agents: Sequence[str] = ()  # These are their workspaces.


def is_inside(path: str, folders: Sequence[str]) -> bool:
    return any(Path(path).is_relative_to(folder) for folder in folders)


def usable_workspace(folder: str) -> str | None:
    """Clients start servers in `/` or the home folder when they have no project; neither is a workspace."""
    real = os.path.realpath(folder)
    if real in (os.path.dirname(real), os.path.realpath(os.path.expanduser("~"))):
        return None
    return real


def path_within(root: str, folder: str) -> str | None:
    """Return the folder's path from a root above it, with slashes. Returns None for the root itself."""
    return "/".join(Path(folder).relative_to(root).parts) or None


def prefix_in(root: str, folder: str) -> str:
    path = path_within(root, folder)
    return f"{path}/" if path else ""


def folder_above(workspace: str, within: str | None) -> str:
    return workspace.removesuffix(os.sep + os.path.normpath(within)) if within else workspace


def overlap(one: str, other: str) -> bool:
    return is_inside(one, [other]) or is_inside(other, [one])
