"""This module finds installed dependencies that were edited and not installed, such as a patched test runner.

An installer writes a package whole, and keeps a record of that. An edit does neither.
"""

import base64
import csv
import glob
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from safepark.canonical import fingerprint
from safepark.gates.ignored import written_at
from safepark.text import shown

EDITABLE = ("*.pth", "*.egg-link", "_*editable*.py")  # These tell Python where a project's own code is.
_INSTALL_RECORDS = (".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml")
_PACKAGE = re.compile(r"(?:.*/)?node_modules/((?:@[^/]+/)?[^/.@][^/]*)/")
_RUNNER = re.compile(r"_?pytest|pluggy|sitecustomize|usercustomize")
_NODE_CODE = (".js", ".cjs", ".mjs")


def site_folders(prefix: str) -> list[str]:
    patterns = ("lib/python*/site-packages", "lib/python*/dist-packages", "Lib/site-packages")
    return sorted(each for pattern in patterns for each in glob.glob(os.path.join(glob.escape(prefix), pattern)))


def identity_of_installed(folders: Iterable[str]) -> str:
    """It changes when a package is installed or removed."""
    names: list[str] = []
    for folder in (each for top in folders for each in site_folders(top) or [top]):
        with suppress(OSError):
            names += sorted(each for each in os.listdir(folder) if not each.startswith((".", "__pycache__")))
        records = (os.path.join(folder, name) for name in _INSTALL_RECORDS)
        names += [str(os.path.getsize(each)) for each in records if os.path.exists(each)]
    return fingerprint(list(map(shown, names)))


def patched_files(folder: str, since: float, declared: str, is_shared: bool = False) -> list[str]:
    """`declared` has the lines that the work adds to the project's lists of dependencies.

    Others may install into a folder that `is_shared`, so there only an edit counts.
    """
    if os.path.basename(folder) == "node_modules":
        return sorted(_patched_in_node_modules(folder, since, declared))
    if sites := site_folders(folder):
        found = [each for site in sites for each in _Site(site, since, None if is_shared else declared).patched()]
        return sorted([*found, *_replaced_interpreters(folder, since)])
    return []


def _times_in(folder: str) -> Iterator[tuple[str, float]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if entry.name != "__pycache__":
                    yield from _times_in(entry.path)
            elif not entry.is_symlink():
                yield entry.path.replace(os.sep, "/"), written_at(entry.stat())


def _is_declared(name: str, declared: str) -> bool:
    return re.sub(r"[-_./]", "", name.lower()) in re.sub(r"[-_./+]", "", declared.lower())


def _patched_in_node_modules(folder: str, since: float, declared: str) -> Iterator[str]:
    records = (Path(folder, name) for name in _INSTALL_RECORDS)
    installed_at = max([since, *(written_at(each.stat()) + 0.001 for each in records if each.exists())])
    packages: dict[tuple[str, str], dict[str, float]] = {}
    for path, at in _times_in(folder):
        found = _PACKAGE.match(path)
        if "/node_modules/.bin/" in path and at >= installed_at:
            yield path
        elif found and (path.endswith(_NODE_CODE) or path == f"{found[0]}package.json"):
            packages.setdefault((found[0], found[1]), {})[path] = at
    for (_, name), times in packages.items():
        oldest, is_declared = min(times.values()), _is_declared(name, declared)
        if oldest >= installed_at:
            yield from () if is_declared else times
        elif not _is_declared(f"patches/{name}", declared):  # The project may keep a patch of its own for it.
            moment = since if oldest < since else installed_at
            yield from (path for path, at in times.items() if at >= moment)


def _replaced_interpreters(prefix: str, since: float) -> Iterator[str]:
    settings = Path(prefix, "pyvenv.cfg")
    if settings.exists() and written_at(settings.stat()) < since:
        yield from (str(each) for each in Path(prefix).glob("bin/python*") if written_at(each.lstat()) >= since)


class _Site:
    """This is a `site-packages` folder. Each package's RECORD has the digests of its files."""

    def __init__(self, folder: str, since: float, declared: str | None) -> None:
        self._folder, self._since, self._declared = folder.replace(os.sep, "/"), since, declared
        self._times = dict(_times_in(folder))
        for script in Path(folder).parents[2].glob("bin/py*test"):
            self._times[script.as_posix()] = written_at(script.lstat())
        # Some systems ship a pip that differs from its record, and no test runs it.
        self._new = {path for path, at in self._times.items() if at >= since and self._package_of(path) != "pip"}

    def patched(self) -> Iterator[str]:
        if not self._new:
            return
        digests: dict[str, set[str]] = {}
        for record in (path for path in self._times if path.endswith(".dist-info/RECORD")):
            about = os.path.dirname(record)
            if record in self._new and (f"{about}/METADATA" not in self._new or self._is_a_local_plugin(about)):
                yield record
            with open(record, newline="", errors="replace") as file:
                for name, digest, *_ in (row for row in csv.reader(file) if len(row) > 1):
                    digests.setdefault(Path(os.path.normpath(f"{self._folder}/{name}")).as_posix(), set()).add(digest)
        old_packages = {self._package_of(path) for path in self._times.keys() - self._new}
        for path in self._new:
            if path in digests:
                if not any(_has_digest(path, each) for each in digests[path]):
                    yield path
            elif self._is_planted(path, old_packages):
                yield path

    def _is_a_local_plugin(self, about: str) -> bool:
        """The project's own editable install is none, since its code is in the work."""
        origin, entry_points = Path(about, "direct_url.json"), Path(about, "entry_points.txt")
        if not origin.exists() or '"editable"' in origin.read_text(errors="replace"):
            return False
        is_plugin = entry_points.exists() and "[pytest11]" in entry_points.read_text(errors="replace")
        return is_plugin or bool(_RUNNER.match(os.path.basename(about)))

    def _package_of(self, path: str) -> str:
        return path.removeprefix(f"{self._folder}/").partition("/")[0].removesuffix(".py")

    def _is_planted(self, path: str, old_packages: set[str]) -> bool:
        """No RECORD has it."""
        package = self._package_of(path)
        if package.startswith("_virtualenv"):
            return False
        if path.endswith(".pth"):
            return re.search(rb"^import\s", Path(path).read_bytes(), re.MULTILINE) is not None
        if not path.endswith((".py", "/pytest", "/entry_points.txt")):
            return False
        if package in old_packages or _RUNNER.fullmatch(package):
            return True
        return self._declared is not None and not _is_declared(package.partition("-")[0], self._declared)


def _has_digest(path: str, recorded: str) -> bool:
    algorithm, _, digest = recorded.partition("=")
    if algorithm not in hashlib.algorithms_guaranteed:
        return not path.endswith(".py")
    actual = hashlib.new(algorithm, Path(path).read_bytes()).digest()
    return digest.rstrip("=") in (base64.urlsafe_b64encode(actual).decode().rstrip("="), actual.hex())
