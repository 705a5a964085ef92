"""A bench is a scratch folder on which a gate is run, each time on another set of files.

Under bubblewrap, the copy stands at the path of the live tree, so whatever names that tree finds the copy. Elsewhere it
stands aside, the live tree is hidden, and what names it is pointed at the copy.
"""

import asyncio
import glob
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from safepark.canonical import fingerprint
from safepark.core.model.proof import Gate, SandboxKind
from safepark.errors import Refusal
from safepark.gates.dependencies import identity_of_installed, site_folders
from safepark.gates.files import Copy, Files, Item, Made, link_to, make_link, remove_folder
from safepark.gates.ignored import Ignored
from safepark.gates.outside import Outside, install_prefix
from safepark.gates.privacy import environment_for
from safepark.gates.pythons import BIN
from safepark.gates.runners import Outcome, ResultReader, with_reporters
from safepark.gates.sandbox import Command, Rule, access_at, choose_sandbox, run_confined
from safepark.gates.toolchains import DOWNLOADS
from safepark.home import private_folder
from safepark.host.files.git import Git
from safepark.host.files.index import unquoted
from safepark.host.paths import Site, is_inside, prefix_in
from safepark.host.processes.commands import OUTPUT_TAIL
from safepark.host.snapshots.compare import Snapshot
from safepark.remedies import Remedy
from safepark.text import mask

_PREFIX = "safepark-gate-"
_NODE_CACHES = (".cache", ".vite", ".vite-temp")
_CACHES = {"GOCACHE": "go", "CARGO_TARGET_DIR": "cargo", "npm_config_cache": "npm", "UV_CACHE_DIR": "uv"}
_BUILDS = ("go", "cargo")
_UNATTENDED = {"CI": "true", "NO_COLOR": "1", "UV_NO_SYNC": "1", "npm_config_update_notifier": "false"}


@asynccontextmanager
async def open_bench(
    site: Site, work: Snapshot, ignored: Ignored, neighbours: set[str], gate: Gate
) -> AsyncIterator["Bench"]:
    await asyncio.to_thread(_clear_abandoned)
    scratch = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    try:
        with FileLock(scratch / "lock"):
            (scratch / "locked").touch()
            private_folder(private := site.home / "gates" / "probe")
            kind = await choose_sandbox(scratch, private) if gate.sandbox else "none"
            yield Bench(site, work, ignored, neighbours, kind, scratch)
    finally:
        remove_folder(scratch)


def _clear_abandoned() -> None:
    """A process that was killed has left its copy."""
    for marker in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/locked"):
        with suppress(Timeout, OSError), FileLock(marker.with_name("lock"), blocking=False):
            remove_folder(marker.parent)


class Bench:
    def __init__(
        self, site: Site, work: Snapshot, ignored: Ignored, neighbours: set[str], sandbox: SandboxKind, scratch: Path
    ) -> None:
        self.sandbox, self.ignored, self.live_root = sandbox, ignored, work.root
        self.site, self._work, self._scratch = site, work, scratch
        self._within = prefix_in(work.root, site.workspace)
        self._copy = Copy(scratch / "copy" / os.path.basename(work.root), work.contents, work.root)
        self._is_in_place = sandbox == "bubblewrap"
        self._root = work.root if self._is_in_place else str(self._copy.folder)  # The gate sees its copy there.
        self._git = Git.containing(work.root) if work.top and work.top.is_top and work.top.head else None
        self._trees = [work.root, *filter(None, [site.main_checkout])]
        self.outside = Outside(site, self._trees, neighbours)
        self._builds = site.home / "gates" / f"builds-{fingerprint(self._trees[-1])[:24]}"
        for name in ("tools", "cache"):
            (scratch / name).mkdir()

    # Running

    async def run(self, gate: Gate, files: Files, gate_text: str, home: Path | None = None) -> Outcome:
        """With a `home`, the gate gets that folder as its own, and can write there."""
        command = await asyncio.to_thread(self._prepare, gate, files, gate_text, home)
        ran = await run_confined(self.sandbox, command)
        outcome = Outcome(code=ran.code, problem=ran.problem, seconds=ran.seconds)

        def read() -> None:
            junit = [each for each in self._junit_files(gate) if each.resolve().is_relative_to(self._copy.folder)]
            reader = ResultReader(files.keys(), self._root, self._within)
            output = reader.fill_in(outcome, self._scratch / "results", junit, ran.output)
            outcome.output = mask(output[-4 * OUTPUT_TAIL :].replace(self._root, self._work.root))[-OUTPUT_TAIL:]
            outcome.installed = identity_of_installed(
                [*self.ignored.installed.values(), *self.shared_environments(gate)]
            )

        await asyncio.to_thread(read)
        return outcome

    def keep_builds(self) -> None:
        """Compiling all dependencies can take minutes. Only what the start's own code has built is used again."""
        for name in _BUILDS:
            if (built := self._scratch / "cache" / name).is_dir() and not built.is_symlink():
                remove_folder(self._builds / name)
                with suppress(OSError):
                    shutil.copytree(built, self._builds / name, symlinks=True)

    def _take_builds(self) -> None:
        for name in _BUILDS:
            with suppress(OSError):  # There are none, or they are here already.
                shutil.copytree(self._builds / name, self._scratch / "cache" / name, symlinks=True)

    def holds(self, path: str) -> bool:
        return is_inside(path, [str(self._scratch)])

    def _junit_files(self, gate: Gate) -> list[Path]:
        return sorted((self._copy.folder / self._within).glob(gate.junit)) if gate.junit else []

    def _prepare(self, gate: Gate, files: Files, gate_text: str, home: Path | None) -> Command:
        self._take_builds()
        links, rules = self._lent()
        empty = [unquoted(path) for path in self._work.manifest.header.folders]
        folders = [self._within.rstrip("/"), *(path for path in empty if not f"{path}/".startswith(self._not_copied))]
        wanted = {path: Path(self.live_root, path) for path in self.ignored.secrets}
        secrets = {path: file for path, file in wanted.items() if str(file) in gate.readable}
        self._copy.lay({**self.ignored.copied, **secrets, **files, **links, **self._git_files()}, folders)
        if not self._is_in_place:
            self._link_neighbours()
        if self._git:
            self._fill_index()
        for stale in self._junit_files(gate):
            stale.unlink()
        for name in ("tmp", "results"):
            remove_folder(self._scratch / name)
            (self._scratch / name).mkdir()
        environment = self._environment(gate, gate_text) | ({"HOME": str(home)} if home else {})
        argv = [self._moved(word) for word in gate.command or ()]
        rules += [*self._own_folders(), *([Rule(str(home), "write")] if home else [])]
        environments = [*self.ignored.installed.values(), *self.shared_environments(gate)]
        opening = self.outside.opening_for(gate, environments, self._never_read(gate))
        rules += [*opening.rules, *self._borrowed_history(gate)]
        rules += self._hidden(gate, rules)
        rules += self._named_by(gate, rules, [*argv, *environment.values()])
        folder = os.path.normpath(os.path.join(self._root, self._within))
        return Command(
            argv, folder, environment, rules, gate.network, self._scratch, gate.timeout_seconds, opening.links
        )

    @property
    def _not_copied(self) -> tuple[str, ...]:
        return (*self._work.apart, *(f"{path}/" for path in (*self.ignored.installed, *self.ignored.lent)))

    # What it is lent

    def _lent(self) -> tuple[dict[str, Item], list[Rule]]:
        """Dependencies are too large to copy, so the gate reads them where they are."""
        links: dict[str, Item] = {}
        rules, folders = [], self.ignored.installed | self.ignored.lent
        if self._git:
            folders[".git/objects"] = os.path.realpath(os.path.join(self._git.common_dir, "objects"))
        for path, source in folders.items():
            is_node_modules = os.path.basename(path) == "node_modules"
            rules.append(Rule(source, "read"))
            if self._is_in_place and source == os.path.join(self._root, path):
                rules += self._node_caches(source) if is_node_modules else []
            elif is_node_modules:
                links |= self._links_into(path, source)
            else:
                links[path] = link_to(source)
        return links, rules + [Rule(each, "read") for each in self.site.pythons if self._is_hidden_place(each)]

    def _is_hidden_place(self, path: str) -> bool:
        return is_inside(path, [str(self.site.home), *self._temporary_folders])

    def _node_caches(self, node_modules: str) -> Iterator[Rule]:
        """Runners write their caches there. A mount needs a folder to stand on."""
        for name in _NODE_CACHES:
            own = Path(tempfile.mkdtemp(dir=self._scratch / "cache"))
            with suppress(OSError):
                Path(node_modules, name).mkdir(exist_ok=True)
                yield Rule(os.path.join(node_modules, name), "write", str(own))

    def _links_into(self, path: str, source: str) -> dict[str, Item]:
        """Each package gets a link of its own, since one of the project's own packages must lead into the copy."""
        links: dict[str, Item] = {}
        for entry in os.scandir(source):
            if entry.is_dir(follow_symlinks=False) and entry.name.startswith(("@", ".bin")):
                links |= self._links_into(f"{path}/{entry.name}", entry.path)
            elif entry.name not in _NODE_CACHES:
                links[f"{path}/{entry.name}"] = link_to(self._moved(os.path.realpath(entry.path)))
        return links

    def _git_files(self) -> dict[str, Item]:
        """Tests and builds ask git for files and versions. The copy has none of its settings, hooks or stashes."""
        top = self._work.top
        if top is None or self._git is None:
            return {}
        refs = "".join(f"{commit} {unquoted(name)}\n" for name, commit in sorted(top.refs.items()))
        is_on_a_branch = top.branch and f" refs/heads/{top.branch}\n" in refs
        texts = {
            "HEAD": f"ref: refs/heads/{top.branch}\n" if is_on_a_branch else f"{top.head}\n",
            "refs/heads/.keep": "",
        }
        texts |= {"packed-refs": refs, "config": ""}
        if top.algorithm != "sha1":
            texts["config"] = f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {top.algorithm}\n"
        shallow = Path(self._git.common_dir, "shallow")
        files: dict[str, Item] = {f".git/{name}": Made(os.fsencode(text)) for name, text in texts.items()}
        return files | ({".git/shallow": shallow} if shallow.exists() else {})

    def _fill_index(self) -> None:
        assert self._git is not None
        places = {"GIT_DIR": ".git", "GIT_OBJECT_DIRECTORY": os.path.join(self._git.common_dir, "objects")}
        Git(str(self._copy.folder), places).text("read-tree", "HEAD")

    # What it can reach

    def _own_folders(self) -> list[Rule]:
        rules = [Rule(str(self._scratch / name), "write") for name in ("tmp", "cache", "results")]
        rules += [Rule(str(self._scratch / "tools"), "read")]
        if not self._is_in_place:
            return [*rules, Rule(str(self._copy.folder.parent), "write")]
        return [
            *rules,
            Rule(self._root, "write", str(self._copy.folder)),
            Rule("/tmp", "write", f"{self._scratch}/tmp"),
        ]

    def _borrowed_history(self, gate: Gate) -> list[Rule]:
        """An agent can name any folder as an alternate, so only a repository's counts."""
        closed = [*self.outside.private, *self._never_read(gate)]
        return [
            Rule(path, "read")
            for path in (self._git.alternates() if self._git else ())
            if os.path.basename(path) == "objects" and os.path.isdir(f"{path}/pack") and not is_inside(path, closed)
        ]

    def _hidden(self, gate: Gate, rules: list[Rule]) -> list[Rule]:
        """A store of credentials is opened by its own name, and not by that of a folder above it."""
        readable = [path for path in gate.readable if os.path.isabs(path)]
        private = [path for path in self.outside.private if path not in readable]
        personal = [path for path in self.outside.personal if not is_inside(path, readable)]
        paths = [*private, *personal, *self._temporary_folders, *self._never_read(gate)]
        return [Rule(path, "hidden") for path in dict.fromkeys(paths) if all(path != rule.path for rule in rules)]

    def _never_read(self, gate: Gate) -> list[str]:
        return [*self._trees, str(self.site.home), *filter(None, [gate.hidden])]

    @property
    def _temporary_folders(self) -> list[str]:
        """Others keep their files and sockets there, and an agent could keep its fix there."""
        return list({os.path.realpath(each) for each in ("/tmp", "/var/tmp", self._scratch.parent)})

    def _named_by(self, gate: Gate, rules: list[Rule], words: list[str]) -> list[Rule]:
        """The gate's tools may be installed in a temporary folder, or in the folder of a client."""
        named = {path for word in words for path in re.findall(r"(?:^|(?<=[:=\s'\"]))/[^:\s'\"]+", word)}
        named |= {*filter(os.path.isabs, words), *map(os.path.realpath, self.outside.programs_of(gate))}
        named |= {
            os.path.realpath(each)
            for folder in self.ignored.installed.values()
            for each in glob.glob(f"{folder}/bin/python")
        }
        paths = {*map(install_prefix, named), *map(os.path.realpath, named)}
        closed = [rule.path for rule in rules if rule.path not in self._temporary_folders]
        temporary = [
            path
            for path in paths
            if is_inside(path, self._temporary_folders)
            and path not in self._temporary_folders
            and not is_inside(path, closed)
        ]
        readable = [path for path in gate.readable if os.path.isabs(path) and access_at(path, rules) == "hidden"]
        return [
            Rule(path, "read")
            for path in (*temporary, *readable)
            if os.path.exists(path) and not is_inside(path, self._never_read(gate))
        ]

    def _link_neighbours(self) -> None:
        """A copy that stands aside must find `../library` too."""
        live = Path(self.live_root).parent
        places = map(Path, filter(os.path.exists, self.outside.neighbours))
        for name in {each.relative_to(live).parts[0] for each in places if live in each.parents}:
            with suppress(FileExistsError):
                make_link(str(live / name), str(self._copy.folder.parent / name))

    # Its environment

    def _moved(self, text: str) -> str:
        """Return it with each path into a live tree pointed at the copy, but for those of what is lent."""
        trees = "|".join(re.escape(tree) for tree in sorted(self._trees, key=len, reverse=True))
        lent = [*self.ignored.installed.values(), *self.ignored.lent.values()]

        def move(found: re.Match[str]) -> str:
            return found[0] if is_inside(found[0], lent) else self._root + found[1]

        return re.sub(rf"(?<![\w./-])(?:{trees})(?![^/\\:;\s'\"])([^:;\s'\"]*)", move, text)

    def _search_path(self, gate: Gate) -> str:
        """The project's own programs are found without activating its environment."""
        own = [
            os.path.join(source, ".bin" if path.endswith("node_modules") else BIN)
            for path, source in sorted(self.ignored.installed.items())
            if os.path.dirname(path) in ("", self._within.rstrip("/"))
        ]
        usual = [self.site.environment.get("PATH", os.defpath)]
        return os.pathsep.join(own + usual if gate.authority == "project" else usual + own)

    def _environment(self, gate: Gate, gate_text: str) -> dict[str, str]:
        given = environment_for(gate, {**self.site.environment, "PATH": self._search_path(gate)})
        environment = {name: self._moved(value) for name, value in given.items()} | _UNATTENDED
        cache = self._scratch / "cache"
        usual_cache = Path(given.get("XDG_CACHE_HOME") or Path(given.get("HOME", "/"), ".cache"))
        for name in DOWNLOADS:
            if (usual_cache / name).is_dir() and not (cache / name).is_symlink():
                with suppress(OSError):
                    (cache / name).symlink_to(usual_cache / name)
        environment |= {name: str(cache / folder) for name, folder in _CACHES.items()} | {"XDG_CACHE_HOME": str(cache)}
        environment |= dict.fromkeys(("TMPDIR", "TMP", "TEMP"), "/tmp" if self._is_in_place else f"{self._scratch}/tmp")
        environment["PWD"] = os.path.normpath(os.path.join(self._root, self._within))
        if gate.sandbox and not gate.network:
            environment |= {"CARGO_NET_OFFLINE": "true", "UV_OFFLINE": "1"}
        if trees := [tree for tree in self._trees if tree != self._root]:
            environment["SAFEPARK_MOVED"] = os.pathsep.join([self._root, *trees])
        return with_reporters(environment, gate_text, self._scratch / "tools", self._scratch / "results")

    def shared_environments(self, gate: Gate) -> list[str]:
        """Return the Python environments outside the project that the gate may run in."""
        search, command = self._search_path(gate), " ".join(gate.command or ())
        names = [(gate.command or [""])[0], *(["pytest", "python3"] if re.search(r"py|make|\.sh\b", command) else [])]
        programs = filter(
            None, (shutil.which(name, path=search) for name in names if os.path.isabs(name) or "/" not in name)
        )
        prefixes = {os.path.dirname(os.path.dirname(program)) for program in programs} | {*self.site.pythons}
        return sorted(each for each in prefixes if site_folders(each) and not is_inside(each, self._trees))

    def require_program(self, gate: Gate) -> None:
        """A program that is a file of the work is the agent's to make or to mend."""
        program = (gate.command or [""])[0]
        place = os.path.normpath(os.path.join(self.site.workspace, program)) if os.path.dirname(program) else program
        if is_inside(place, [self._work.root]) or shutil.which(place, path=self._search_path(gate)):
            return
        message = f"Gate {gate.name} cannot start: there is no program {program}."
        if gate.name == program:
            message = f"There is no gate and no program named {program}. The project's own tests are the gate `tests`."
        raise Refusal("gate_unusable", message, Remedy("correct_the_gate"))
