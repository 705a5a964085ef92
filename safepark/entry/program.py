"""This module says how a client is to start this installation of safepark."""

import os
import shutil
import sys
from pathlib import Path

from safepark.clients.config import Program
from safepark.home import SETTINGS_FILE, home_folder
from safepark.settings import SettingsFile


def this_program() -> Program:
    """By absolute path, because clients start with another PATH than the user's shell."""
    script = shutil.which("safepark", path=os.path.dirname(sys.executable))
    if script is None and os.path.basename(sys.argv[0]) == "safepark":
        script = os.path.abspath(sys.argv[0])
    argv = [script] if script else [sys.executable, "-P", "-m", "safepark_server"]
    settings = SettingsFile(Path(home_folder(), SETTINGS_FILE)).current()
    variables = [*settings.wake.pass_env, *settings.credentials]
    return Program(argv, home_folder() if os.environ.get("SAFEPARK_HOME") else None, variables)
