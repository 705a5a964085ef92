"""This module stamps and hashes the files of a tree, on several cores.

Threads gain little on small files, since they spend their time handing over the interpreter's lock. So a large tree
is shared out to helper processes, each of which runs this module. It imports little, so that they start quickly.
"""

import os
import pickle
import sys
from collections.abc import Iterable, Iterator, Sequence

from safepark.host.files import tree
from safepark.host.files.tree import digest_content

Hashed = tuple[str, bytes, str]  # a file's name, stamp and digest
_MOST_SHARES = 4
_WORTH_A_PROCESS = 2000  # files


def stamp_files(root: str, names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Return those that are files or links."""
    for name in names:
        try:
            status = os.lstat(path_in(root, name))
        except (FileNotFoundError, NotADirectoryError):
            continue
        if tree.is_content(status.st_mode):
            yield name, tree.pack(status)


def path_in(root: str, name: str) -> str:
    return f"{root}/{name}" if name else root


def hash_files(root: str, names: Sequence[str]) -> list[Hashed]:
    """They come in no order. Each is stamped before it is read, so that a write in between shows as a change later."""
    from concurrent.futures import ThreadPoolExecutor

    count = min(_MOST_SHARES, os.cpu_count() or 1)
    mine, *others = (names[first::count] for first in range(count))
    aside = _hash_in_a_helper if len(mine) >= _WORTH_A_PROCESS else _hash_here
    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(aside, root, share) for share in others if share]
        return _hash_here(root, mine) + [each for future in futures for each in future.result()]


def _hash_here(root: str, names: Sequence[str]) -> list[Hashed]:
    return [
        (name, stamp, digest_content(path_in(root, name), tree.mode_of(stamp)))
        for name, stamp in stamp_files(root, names)
    ]


def _hash_in_a_helper(root: str, names: Sequence[str]) -> list[Hashed]:
    import subprocess

    from safepark import markers
    from safepark.host.processes.commands import own_module

    task = pickle.dumps((root, names))
    done = subprocess.run(own_module(__name__), input=task, capture_output=True, env=markers.unmarked())
    if done.returncode:
        raise OSError(f"a process that was hashing {root} ended with {done.returncode}")
    answer: list[Hashed] | OSError = pickle.loads(done.stdout)
    if isinstance(answer, OSError):
        raise answer
    return answer


if __name__ == "__main__":
    try:
        pickle.dump(_hash_here(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    except OSError as error:
        pickle.dump(error, sys.stdout.buffer)
