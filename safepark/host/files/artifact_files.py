"""Which files make up an artifact."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property

from safepark.host.files.listing import Part, survey


class FileList:
    def __init__(self, path: str, without: Sequence[str], earlier: "FileList | None" = None) -> None:
        """Where git answers just as it did for the `earlier` list, its answer is not taken apart again."""
        self._path, self._without = path, without
        self._parts: list[Part] | None = None
        if os.path.isdir(path) and not os.path.islink(path):
            self._parts = list(survey(path, honour_ignores=True))
        if earlier and earlier._answers() == self._answers():
            self._listed, self._folders = earlier._listed, earlier._folders

    def names(self) -> list[str]:
        """What may be its files. A lone file has the name ""."""
        # A tracked folder may have been replaced by a link out of the tree.
        links = tuple(f"{each}/" for each in self._folders if os.path.islink(f"{self._path}/{each}"))
        if not links:
            return self._listed
        return [name for name in self._listed if not name.startswith(links)]

    def _answers(self) -> list[tuple[str, str, list[str]]] | None:
        return None if self._parts is None else [(each.prefix, each.index, each.untracked) for each in self._parts]

    @cached_property
    def _listed(self) -> list[str]:
        if self._parts is None:
            return [""]
        names: dict[str, None] = {}
        for part in self._parts:
            names |= dict.fromkeys(part.tracked())
            # Python writes these beside any code that a gate imports, ignored or not.
            names |= {part.prefix + name: None for name in part.untracked if "__pycache__/" not in name}
        for name in self._without:
            names.pop(name, None)
        return list(names)

    @cached_property
    def _folders(self) -> set[str]:
        folders: set[str] = set()
        names: Iterable[str] = self._listed
        while names := {name.rpartition("/")[0] for name in names} - folders - {""}:
            folders |= names
        return folders
