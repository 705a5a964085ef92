import socket
import tempfile
from pathlib import Path

import pytest

from harness import ISOLATED
from night import put_clients_on_the_path


@pytest.fixture
def tmp_path():
    """Codex's sandbox lets /tmp be written, and no real home is there."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def world(world):
    assert ISOLATED and [name for _, name in socket.if_nameindex()] == ["lo"], "run these with `make test-clients`"
    put_clients_on_the_path(world)
    return world
