"""A client's transcripts are not safepark's own, and a new release of the client may change their shape."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from safepark.clients.failures import MISREAD
from safepark.home import StrPath
from safepark.home.notes import Unread, hint, write_note
from safepark.text import clip, mask, printable

_SAID_AGAIN_SECONDS = 600


@contextmanager
def reading_records(home: StrPath, client: str) -> Iterator[None]:
    """A record that cannot be read is no evidence. Unless it is simply not there, that is said, and `doctor` tells."""
    try:
        yield
    except FileNotFoundError:
        return
    except (OSError, *MISREAD) as error:
        problem, earlier = clip(printable(mask(f"{type(error).__name__}: {error}")), 300), hint(home, Unread, client)
        if earlier is None or time.time() > earlier.at + _SAID_AGAIN_SECONDS:
            print(
                f"safepark: {client}'s records cannot be read, so a failure may go unseen ({problem}).", file=sys.stderr
            )
            write_note(home, client, Unread(problem, time.time()))
