"""Posting to a URL from the user's settings."""

from typing import Any


async def post(url: str, payload: dict[str, Any]) -> str | None:
    """What went wrong, if anything. The URL may be a secret, so it is never part of that."""
    import httpx2  # a watcher with no webhook stays small

    try:
        async with httpx2.AsyncClient(timeout=10) as client, client.stream("POST", url, json=payload) as response:
            if response.is_success:
                return None
            return f"the webhook answered {response.status_code}"
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        return f"the webhook could not be reached ({type(error).__name__})"
