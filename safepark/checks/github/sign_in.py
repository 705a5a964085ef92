"""The token that a probe of GitHub uses when the condition names none."""

import asyncio
import os
import subprocess
from urllib.parse import urlsplit

from safepark.checks.kind import Context
from safepark.checks.permits import GITHUB_TOKENS, Unpermitted, permit_host
from safepark.checks.web import Credential


async def usual_credential(context: Context, api: str) -> Credential | None:
    """It is sent unasked only where the settings allow the host."""
    address = urlsplit(api)
    host = address.hostname or ""
    name = next((name for name in GITHUB_TOKENS if os.environ.get(name)), None)
    if name is None and not context.engine.settings.github_cli:
        return None
    try:
        await permit_host(context.engine, context.run, host, address.port, name or GITHUB_TOKENS[0])
    except Unpermitted:
        return None
    if name:
        return Credential.from_variable(name)
    token = await asyncio.to_thread(_token_of_gh, host.removeprefix("api."))
    return Credential(GITHUB_TOKENS[0], token) if token else None


def _token_of_gh(host: str) -> str:
    """Empty where `gh` is missing or signed out, and the probe then goes without."""
    try:
        argv = ["gh", "auth", "token", "--hostname", host]
        return subprocess.run(
            argv, cwd=os.sep, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=5, check=True
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
