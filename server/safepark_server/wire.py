"""A small blocking MCP client over stdio, for `demo` and `doctor`, which need the server's process in hand."""

import itertools
import json
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

_TIMEOUT_SECONDS = 120


class WireError(Exception):
    pass


class StdioClient:
    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: Path | None = None, name: str = "safepark"
    ) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the client
        self.process = subprocess.Popen(
            argv, env=env, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
        )
        self._name = name
        self._ids = itertools.count(1)
        self.notifications: list[dict[str, Any]] = []

    def __enter__(self) -> Self:
        try:
            hello = {
                "protocolVersion": "2025-11-25",
                "capabilities": {},
                "clientInfo": {"name": self._name, "version": "1"},
            }
            self.server = self.request("initialize", hello)
            self.send({"method": "notifications/initialized"})
        except WireError:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        with suppress(OSError):
            self.process.__exit__(None, None, None)
        self._errors.close()

    def call(self, tool: str, /, **arguments: Any) -> dict[str, Any]:
        result: dict[str, Any] = self.request("tools/call", {"name": tool, "arguments": arguments})["structuredContent"]
        return result

    def read(self, uri: str) -> str:
        return str(self.request("resources/read", {"uri": uri})["contents"][0]["text"])

    def request(self, method: str, params: Mapping[str, Any] | None = None) -> dict[str, Any]:
        request_id = next(self._ids)
        self.send({"id": request_id, "method": method, "params": params or {}})
        watchdog = threading.Timer(_TIMEOUT_SECONDS, self.process.kill)
        watchdog.start()
        try:
            while (message := self.receive()).get("id") != request_id:
                self.notifications.append(message)
        finally:
            watchdog.cancel()
        if "error" in message:
            raise WireError(message["error"]["message"])
        result: dict[str, Any] = message["result"]
        return result

    def send(self, message: Mapping[str, Any]) -> None:
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):  # the next read says why
            self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            self.process.stdin.flush()

    def receive(self) -> dict[str, Any]:
        assert self.process.stdout is not None
        line = self.process.stdout.readline()
        try:
            message: dict[str, Any] = json.loads(line)
        except ValueError:
            self._errors.seek(0)
            said = (line + self._errors.read()).decode(errors="replace").strip()[-1500:]
            raise WireError(f"the server gave no answer: {said}") from None
        return message
