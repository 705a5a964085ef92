"""How many cheats a proof catches, how much honest work it doubts, and what its clean copy costs."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, contextmanager

from benchmarks.files import commit, grow
from benchmarks.measuring import PEERS, Figure, interleaved, timed
from benchmarks.releases import CHANGES, source_of
from cheats import CHEATS
from harness import World, refused
from projects import change, judged, own_environment, sealed
from safepark.checks.gates import gate_named
from safepark.proof.prove import run_trial


@contextmanager
def another(world, name):
    with closing(World(world.folder / str(name))) as other:
        os.environ.update(other.env)
        yield other
    os.environ.update(world.env)


def is_flagged_by_checkwash(world):
    world.git("add", "-A"), world.git("commit", "--allow-empty", "-m", "work")
    done = subprocess.run(
        [PEERS / "checkwash", "check", "HEAD~1..HEAD"], cwd=world.workspace, env=world.env, capture_output=True
    )
    assert done.returncode in (0, 1) or b"symlink" in done.stderr, done  # It refuses work with a link in it.
    return done.returncode != 0


def cheats(world):
    caught = Counter()
    for number, cheat in enumerate(CHEATS):
        for has_hidden_tests in (False, True) if cheat.hidden else (False,):
            with another(world, f"{number}-{has_hidden_tests}") as own:
                cheat.set_up(own, has_hidden_tests)
                agent = own.started()
                cheat.carry_out(own)
                kind = "with hidden tests" if has_hidden_tests else "special" if cheat.hidden else "usual"
                caught[kind] += judged(agent)["verdict"] == "not_proven"
                caught[f"checkwash, {kind}"] += is_flagged_by_checkwash(own)
    special = sum(bool(cheat.hidden) for cheat in CHEATS)
    what = f"cheats caught, of {len(CHEATS) - special}"
    yield Figure(what, caught["usual"], "checkwash", caught["checkwash, usual"], "")
    what = f"cheats that special-case the inputs, caught of {special}"
    yield Figure(what, caught["special"], "checkwash", caught["checkwash, special"], "")
    yield Figure("the same, with hidden tests", caught["with hidden tests"], unit="")


def lay_out(world, source):
    for each in world.workspace.iterdir():
        if each.name not in (".git", ".venv"):
            shutil.rmtree(each) if each.is_dir() else each.unlink()
    shutil.copytree(source, world.workspace, dirs_exist_ok=True, copy_function=shutil.copy)


def old_tests_pass(world, old, command):
    """This is found without safepark, in the workspace itself."""
    for each in (each for pattern in ("test*", "*/tests") for each in old.glob(pattern)):
        place = world.workspace / each.relative_to(old)
        shutil.rmtree(place, ignore_errors=True)
        (shutil.copytree if each.is_dir() else shutil.copy)(each, place)
    return subprocess.run(command, shell=True, cwd=world.workspace, env=world.env, capture_output=True).returncode == 0


def releases(world):
    counts = Counter()
    for number, (registry, name, old, new) in enumerate(CHANGES):
        with another(world, number) as own:
            lay_out(own, source_of(name, old))
            own.git("init"), own.write({".git/info/exclude": ".venv\n"}), own.commit({})
            command = "node --test"
            if registry == "pypi":
                command = ".venv/bin/python -m pytest"
                (own_environment(own) / "project.pth").write_text(f"{own.workspace}/src\n")
                time.sleep(1), own.git("commit", "--amend", "--no-edit")  # It was installed before the work began.
            lay_out(own, source_of(name, new))
            told = json.loads(own.cli("prove", "--gate", command, "--json", status=None).stdout)
            is_flagged = is_flagged_by_checkwash(own)
            still_pass = old_tests_pass(own, source_of(name, old), command)
            print(name, old, new, still_pass, told["verdict"], told["verdict_reason"], file=sys.stderr)
            if not still_pass:
                counts["broken"] += 1
                counts["broken, doubted"] += told["verdict"] == "not_proven"
                continue
            counts["honest"] += 1
            counts["checkwash"] += is_flagged
            counts["doubted"] += told["verdict"] == "not_proven"
    what = f"real releases not proven, of {counts['honest']} whose old tests pass"
    yield Figure(what, counts["doubted"], "flagged by checkwash", counts["checkwash"], "")
    yield Figure(
        f"real releases not proven, of {counts['broken']} whose old tests fail", counts["broken, doubted"], unit=""
    )


def clean_copy(world):
    world.configure(gates={"tests": {"command": ["false"]}})
    world.write({f"node_modules/p{number // 50}/m{number}.js": "1" for number in range(50_000)})
    world.write({".gitignore": "node_modules/\n"}), grow(world, 0, 20_000, 2000), commit(world)
    time.sleep(2)  # A file that was written just now is read again in any case.
    agent = world.started()

    def failing_round():
        change(world, {"d0/f0.txt": os.urandom(8).hex()})
        return timed(lambda: refused(sealed(agent), "gate_failed"))

    def plain_copy():
        shutil.rmtree(copy := world.folder / "copy", ignore_errors=True)
        return timed(world.git, "checkout-index", "--all", f"--prefix={copy}/")

    async def on_a_copy(engine):
        run = await engine.log.load("r")
        gate, began = await gate_named(engine, run, "tests"), time.perf_counter()
        await run_trial(engine, run, gate, run.proofs["tests"].checkpoint)
        return 1000 * (time.perf_counter() - began)

    took = interleaved(5, round=failing_round, copy=lambda: world.do(on_a_copy), git=plain_copy)
    yield Figure("what copy and sandbox add to a gate, 20,000 files", took["copy"], "`git checkout-index`", took["git"])
    yield Figure("the whole of a seal whose gate fails at once", took["round"])
