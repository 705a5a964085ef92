"""What `doctor` says of notifications."""

from safepark.engine import Engine
from safepark.host.inbox_address import inbox_address
from safepark.watcher.channels import Message, channels_of, send
from safepark_server.clients.check import Check

_MEND = "Correct it under [notify] in config.toml."


async def check_notifications(engine: Engine, send_a_test: bool) -> list[Check]:
    channels, link = channels_of(engine), f"{inbox_address(engine.home, engine.settings)}/"
    if not channels:
        remedy = "Put a line in `urls` under [notify] in config.toml."
        return [Check("FAULT" if send_a_test else "note", "notify", "nobody is told when a run needs a person", remedy)]
    if not send_a_test:
        set_up = Check("ok", "notify", f"{', '.join(channels)}; links lead to {link}; --notify sends a test")
        return _unknown_urls(engine) or [set_up]
    text = "safepark: this is a test. Notifications reach you here."
    message = Message(
        "safepark: a test",
        ["Notifications reach you here."],
        link,
        "info",
        {"text": f"{text} {link}", "url": link, "kind": "test"},
    )
    return [
        Check("FAULT", name, problem, _MEND) if problem else Check("ok", name, "a test was sent")
        for name, problem in (await send(message, channels)).items()
    ]


def _unknown_urls(engine: Engine) -> list[Check]:
    urls = engine.settings.notify.urls
    if not urls:
        return []
    from safepark.watcher.apprise_sender import UNKNOWN_URL, services_at

    return [
        Check("FAULT", f"notify.urls[{number}]", UNKNOWN_URL, _MEND)
        for number, url in enumerate(urls)
        if not services_at(url)
    ]
