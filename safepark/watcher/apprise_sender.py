"""Sending one message through Apprise, in a process of its own: it is large, and a service can hang."""

import json
import sys
from typing import Any

import apprise

UNKNOWN_URL = "Apprise does not know that URL, or lacks a package for its service"


def services_at(url: str) -> apprise.Apprise:
    apprise.logger.disabled = True  # its words can hold the URL's secret
    services = apprise.Apprise(asset=apprise.AppriseAsset(app_id="safepark", app_desc="safepark", image_url_mask=""))
    services.add(url)
    return services


def _send(url: str, title: str, lines: list[str], link: str, kind: str) -> str | None:
    """What went wrong, if anything."""
    services = services_at(url)
    if not services:
        return UNKNOWN_URL
    body, form = "\n".join([*lines, link]), apprise.NotifyFormat.TEXT
    if services[0].notify_format == apprise.NotifyFormat.MARKDOWN:  # as in Teams, where a bare address is no link
        body, form = "\n\n".join([*lines, f"[{link}]({link})"]), apprise.NotifyFormat.MARKDOWN
    if not services.notify(body, title, kind, body_format=form):
        return "the service could not be reached, or refused the message"
    return None


if __name__ == "__main__":
    message: dict[str, Any] = json.load(sys.stdin)
    sys.exit(_send(**message))
