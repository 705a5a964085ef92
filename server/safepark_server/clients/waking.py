"""`safepark install --wake`: switching waking on in the settings."""

from pathlib import Path

import tomlkit

from safepark.home import SETTINGS_FILE, home_folder
from safepark.settings import SettingsFile
from safepark_server.clients.install import Change, read_text

WHAT_IT_ALLOWS = (
    "With waking on, safepark continues a conversation by itself when its wait is over, and after a usage limit or an",
    "outage. That spends tokens while you are away, for up to wake.max_per_run wakes of each run.",
    "A woken agent gets the permissions that you started it with, and no others.",
    "Until its run finishes, its environment is kept in a file that only you can read, keys included.",
    "`safepark abort RUN` stops a run, and `conversation = false` under [wake] stops all waking.",
)


def is_waking_on() -> bool:
    return SettingsFile(Path(home_folder(), SETTINGS_FILE)).current().wake.conversation


def plan_waking() -> list[Change]:
    path = Path(home_folder(), SETTINGS_FILE)
    wake = SettingsFile(path).current().wake
    if wake.conversation and wake.permissions == "same":
        return []
    before = read_text(path)
    document = tomlkit.parse(before.removeprefix("\ufeff"))
    document.setdefault("wake", tomlkit.table()).update(conversation=True, permissions="same")
    after = document.as_string()
    if "\r\n" in before:
        after = after.replace("\r\n", "\n").replace("\n", "\r\n")
    return [Change(path, before, after)]
