"""Serves the table of moves to Python's import system. Hooks load this too, so it imports next to nothing."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from safepark.compat.moves import MOVES, RENAMED_METHODS

_BEFORE_PATCHING: dict[tuple[ModuleType, str], object] = {}


class _OldPath(ModuleType):
    """A module that passes on whatever is done to a moved name, so that patching one still has its effect."""

    def __getattr__(self, name: str) -> object:
        if name == "__all__" and self.__spec__ and not self.__spec__.origin:
            return [each for each in dir(self) if not each.startswith("_")]
        place = _new_place(self.__name__, name)
        if place is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(*place)

    def __setattr__(self, name: str, value: object) -> None:
        place = _new_place(self.__name__, name)
        if place is None:
            super().__setattr__(name, value)
        else:
            _BEFORE_PATCHING.setdefault(place, getattr(*place, None))
            setattr(*place, value)

    def __delattr__(self, name: str) -> None:
        place = _new_place(self.__name__, name)
        if place is None:
            super().__delattr__(name)
        else:  # a patcher finds no such name in this module itself, and so undoes its patch by deleting it
            setattr(*place, _BEFORE_PATCHING.pop(place, getattr(*place)))

    def __dir__(self) -> list[str]:
        row = MOVES[self.__name__]
        names = {*super().__dir__(), *row} - {"*"}
        if "*" in row:
            names.update(dir(import_module(row["*"])))
        return sorted(names)


def _new_place(old_module: str, name: str) -> tuple[ModuleType, str] | None:
    row = MOVES[old_module]
    place = row.get(name) or row.get("*")
    if place is None or name.startswith("__"):
        return None
    module, _, new_name = place.partition(":")
    return import_module(module), new_name or name


class _LoadsRemaining(SourceFileLoader):
    """For a module that is still there, but has lost a name or renamed a method."""

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        if spec.name in MOVES:
            return _OldPath(spec.name)
        return None

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for class_name, renamed in RENAMED_METHODS.get(module.__name__, {}).items():
            owner = getattr(module, class_name)
            for old_name, new_name in renamed.items():
                setattr(owner, old_name, getattr(owner, new_name))


class _LoadsGone:
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldPath(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """It has no code of its own."""


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in MOVES and name not in RENAMED_METHODS:
            return None
        spec = PathFinder.find_spec(name, path)  # type: ignore[arg-type]
        if spec is None or spec.origin is None:  # a folder with only stale caches in it has no origin
            return ModuleSpec(name, _LoadsGone(), is_package=not MOVES[name])  # type: ignore[arg-type]
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _LoadsRemaining(name, spec.origin)
        return spec


def serve_old_paths() -> None:
    sys.meta_path.insert(0, _Finder())
