"""Each Python that a gate starts runs this first, in any version from 3.7 on."""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False  # The typing module is slow to load.
if TYPE_CHECKING:
    from typing import Any

_IN_A_TEST = "SAFEPARK_IN_A_TEST"
_OUTCOMES = {
    **dict.fromkeys(["addSuccess"], "passed"),
    **dict.fromkeys(["addFailure", "addError", "addUnexpectedSuccess", "addSubTest"], "failed"),
    **dict.fromkeys(["addSkip", "addExpectedFailure"], "skipped"),
}


def _point_at_the_copy(copy: str, trees: list[str]) -> None:
    """An editable install names the live tree."""

    def moved(path: str) -> str:
        for tree in (copy, *trees):  # A worktree may lie within the main checkout.
            if os.path.join(path, "").startswith(os.path.join(tree, "")) and "site-packages" not in path:
                return copy + path[len(tree) :]
        return path

    # Python has left out a line of a .pth file whose folder is hidden.
    for folder in [each for each in sys.path if each.endswith("site-packages") and os.path.isdir(each)]:
        for name in sorted(each for each in os.listdir(folder) if each.endswith(".pth")):
            with open(os.path.join(folder, name), errors="replace") as lines:
                sys.path += [line for line in map(str.strip, lines) if moved(line) != line]
    sys.path[:] = dict.fromkeys(map(moved, sys.path))
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            module.MAPPING.update({package: moved(path) for package, path in module.MAPPING.items()})
            module.NAMESPACES.update({package: list(map(moved, paths)) for package, paths in module.NAMESPACES.items()})
        elif name == "editables.redirector":
            redirections = module.RedirectingFinder._redirections
            redirections.update({package: moved(path) for package, path in redirections.items()})


def _record_results_of(result_class: Any, file: str) -> None:
    """A test that runs other tests does not have those recorded."""
    import json

    running: list[object] = []

    def record(result: Any, method: str, test: Any, *more: Any) -> None:
        if method == "startTest":
            running.append(test)
            os.environ[_IN_A_TEST] = "1"
        elif method == "stopTest":
            del running[-1:]
            if not running:
                os.environ.pop(_IN_A_TEST, None)
        elif len(running) < 2 and not (method == "addSubTest" and more[-1] is None):
            error = more[-1] if more and isinstance(more[-1], tuple) else None
            name = test.id().replace("__main__", os.path.splitext(os.path.basename(sys.argv[0]))[0])
            message = f"{error[0].__name__}: {error[1]}" if error else ""
            with open(file, "a") as lines:
                print(json.dumps({"name": name, "status": _OUTCOMES[method], "message": message}), file=lines)

    def wrap(method: str) -> None:
        original = getattr(result_class, method)

        def wrapped(result: Any, test: Any, *more: Any) -> Any:
            record(result, method, test, *more)
            return original(result, test, *more)

        setattr(result_class, method, wrapped)

    for method in ("startTest", "stopTest", *_OUTCOMES):
        wrap(method)


class _WhenUnittestLoads:
    """Importing unittest here would slow every Python down."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, *_: object) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name == "unittest.runner" else None
        if spec:
            load = spec.loader.exec_module

            def load_and_record(module: Any) -> None:
                load(module)
                _record_results_of(module.TextTestResult, os.path.join(_RESULTS, f"unittest-{os.getpid()}.jsonl"))

            spec.loader.exec_module = load_and_record
        return spec


def _run_the_systems_own() -> None:
    from importlib.util import module_from_spec

    spec = PathFinder.find_spec("sitecustomize", [each for each in sys.path if each != os.path.dirname(__file__)])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _RESULTS = os.environ.get("SAFEPARK_RESULTS", "")
    if os.environ.get("SAFEPARK_MOVED"):
        _copy, *_trees = os.environ["SAFEPARK_MOVED"].split(os.pathsep)
        _point_at_the_copy(_copy, _trees)
    _is_nested = "PYTEST_CURRENT_TEST" in os.environ or _IN_A_TEST in os.environ
    # pytest fills this into the name of its file, so that each run of it has its own.
    os.environ["SAFEPARK_PROCESS"] = f"{os.getpid()}/nested" if _is_nested else str(os.getpid())
    if _RESULTS and not _is_nested:
        sys.meta_path.insert(0, _WhenUnittestLoads)
    _run_the_systems_own()
