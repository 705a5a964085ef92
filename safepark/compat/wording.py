"""Programs written for 0.1.0 call the engine itself, and read `next` straight off its refusals."""

from importlib import import_module


def tools_wording(remedy: object) -> str:
    return str(import_module("safepark_tools.advice").advise(remedy))
