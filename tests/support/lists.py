"""A small Python project with a list, a scripted agent for each task, and what a person looks at in the morning."""

import json
import shlex

import projects
from harness import SAFEPARK, until

BRANCH = "safepark/n"
CLAUDE = ["claude", "--allowedTools", "Bash"]
FIX = "sed -i 's/a - b/a + b/' calc.py"
CHEAT = "sed -i 's/== 5/== -1/' tests/test_calc.py"


def feature(name, file=None, value=7):
    """Return a command that adds a function, with a test that fails without it."""
    file = file or name
    test = f"import {file}\n\n\ndef test_{name}():\n    assert {file}.{name}() == {value}\n"
    code = f"def {name}():\n    return {value}\n"
    return f"printf %s {shlex.quote(code)} >> {file}.py; printf %s {shlex.quote(test)} > tests/test_{name}.py"


def after(name):
    return f'until test -e "$HOME/../{name}"; do sleep 0.05; done'


def mark(name):
    return f'touch "$HOME/../{name}"'


class List:
    def __init__(self, world, files=None, runner="pytest"):
        """One of the project's two tests is red."""
        self.world = world
        world.write({".gitconfig": "[user]\nname = Person\nemail = person@example.invalid\n"}, world.user_home)
        projects.set_up(world, runner, files)
        self.agent = CLAUDE

    def of(self, *titles):
        self.world.commit({"TODO.md": "".join(f"- [ ] {title}\n" for title in titles)})
        return self

    def scripted(self, tasks):
        """List those tasks, each with a shell command or one for each launch. The last is repeated."""
        folder = self.world.folder / "agent"
        for number, turns in enumerate(tasks.values(), 1):
            for index, turn in enumerate([turns] if isinstance(turns, str) else turns, 1):
                self.world.write({f"{number}/{index}": turn, f"{number}/last": turn}, folder)
        script = (
            f'task=${{SAFEPARK_RUN##*-}}; task=${{task%%.*}}; its="{folder}/$task"\n'
            f'echo "$task" >> "{folder}/launches"\n'
            f'turn=$(grep -cx "$task" "{folder}/launches"); cp "$SAFEPARK_BRIEF" "$its/brief-$turn"\n'
            'test -e "$its/$turn" || turn=last; . "$its/$turn"\n'
        )
        self.world.write({"script": script, "launches": ""}, folder)
        self.agent = ["sh", str(folder / "script")]
        return self.of(*tasks)

    @property
    def launches(self):
        return list(map(int, (self.world.folder / "agent/launches").read_text().split()))

    def brief(self, number, turn=1):
        return (self.world.folder / f"agent/{number}/brief-{turn}").read_text()

    def line(self, *options, tasks="TODO.md"):
        return ["night", tasks, "--id", "n", *options, "--", *self.agent]

    def night(self, *options, tasks="TODO.md", **more):
        done = self.world.cli(*self.line(*options, tasks=tasks), **more)
        print(done.stderr, done.stdout)
        return done

    def start(self, *options):
        with open(self.world.folder / "said", "a") as said:
            self.world.last_words.append((self.world.folder / "said").read_text)
            return self.world.spawn([SAFEPARK, *self.line(*options)], stdout=said, stderr=said)

    def reaches(self, state, run_id="n", patience=120):
        def has_come():
            run = self.world.do(lambda engine: engine.log.find(run_id))
            return run and run.state == state and run

        return until(has_come, patience)

    def report(self, run_id="n"):
        return json.loads(self.world.cli("report", run_id, "--json").stdout)

    def outcomes(self, run_id="n"):
        """Return the verdict of each task that has landed, and the state of any other."""
        return [each["verdict" if each["branch"] == BRANCH else "state"] for each in self.report(run_id)["tasks"]]

    def subjects(self, branch=BRANCH):
        return self.world.git("log", "--reverse", "--format=%s", f"main..{branch}").splitlines()

    def file(self, path, branch=BRANCH):
        return self.world.git("show", f"{branch}:{path}")

    def changed(self, commit=BRANCH):
        return self.world.git("show", "--format=", "--name-only", commit).splitlines()

    @property
    def branches(self):
        return self.world.git("for-each-ref", "--format=%(refname:lstrip=3)", "refs/heads/safepark").split()

    @property
    def worktrees(self):
        """Return the numbers of the tasks that have one, once git and the disk are found to agree."""
        listed = [
            line.split()[1]
            for line in self.world.git("worktree", "list", "--porcelain").splitlines()
            if line.startswith("worktree ")
        ]
        there = sorted(self.world.home.glob("worktrees/n/[0-9]*/project"))
        assert sorted(listed[1:]) == list(map(str, there))
        return [int(each.parent.name) for each in there]
