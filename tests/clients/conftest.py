import socket
import tempfile
from pathlib import Path

import pytest

from harness import ISOLATED, ROOT, SAFEPARK

INSTALLED = ROOT / ".tools" / "clients"


@pytest.fixture
def tmp_path():
    """Codex's sandbox lets /tmp be written, and no real home is there."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def world(world):
    assert ISOLATED and [name for _, name in socket.if_nameindex()] == ["lo"], "run these with `make test-clients`"
    folders = [INSTALLED / "node_modules/.bin", INSTALLED / "node/bin", Path(SAFEPARK).parent, world.env["PATH"]]
    world.env["PATH"] = ":".join(map(str, folders))
    return world
