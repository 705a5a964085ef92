"""This module finds how a folder really spells a path, where case or the Unicode form may differ."""

import os
import unicodedata
from contextlib import suppress


class Spellings:
    """It goes by the listings, since such a file system opens a file by any of its spellings."""

    def __init__(self, root: str, ignores_case: bool) -> None:
        self._root, self._ignores_case = os.path.join(root, ""), ignores_case
        self._folders: dict[str, dict[str, list[str]]] = {}

    def has(self, path: str) -> bool:
        return path in self._of(path)

    def other_than(self, path: str) -> list[str]:
        if path.isascii() and not self._ignores_case:
            return []
        return [each for each in self._of(path) if each != path]

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self._root + path) and not os.path.islink(self._root + path)

    def _of(self, path: str) -> list[str]:
        folder, _, name = path.rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = self._entries([f"{each}/" for each in self._of(folder)] if folder else [""])
        return self._folders[folder].get(self._folded(name), [])

    def _entries(self, prefixes: list[str]) -> dict[str, list[str]]:
        entries: dict[str, list[str]] = {}
        for prefix in prefixes:
            with suppress(OSError):
                for name in os.listdir(self._root + prefix):
                    entries.setdefault(self._folded(name), []).append(prefix + name)
        return entries

    def _folded(self, name: str) -> str:
        return unicodedata.normalize("NFC", name.casefold() if self._ignores_case else name)
