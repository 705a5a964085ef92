"""The switches under [hooks], read without loading the settings."""

import os

from safepark.home import SETTINGS_FILE


def is_switched_on(home: str, name: str) -> bool:
    try:
        with open(os.path.join(home, SETTINGS_FILE), "rb") as file:
            content = file.read()
    except FileNotFoundError:
        return True
    if name.encode() not in content:  # spares nearly everyone the parser's import
        return True
    import tomllib

    return tomllib.loads(content.decode("utf-8-sig")).get("hooks", {}).get(name) is not False
