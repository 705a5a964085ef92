"""An HTTP server, and callers with tokens of their own."""

import copy
import json
import re
import subprocess

import httpx2

from database_server import free_port
from harness import ROOT, SAFEPARK, until
from safepark.entry.tokens import issue_token, recognise

_VERSION = "2026-07-28"


class Member:
    def __init__(self, site, secret):
        world, self.secret = site.world, secret
        self.id = secret and world.do(recognise, secret).id
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        client = httpx2.Client(base_url=site.url, headers=headers, trust_env=False, timeout=60)
        self.http = world.cleanup.enter_context(client)

    def at(self, site):
        """The same token, through another server."""
        twin = copy.copy(self)
        client = httpx2.Client(base_url=site.url, headers=self.http.headers, trust_env=False, timeout=60)
        twin.http = site.world.cleanup.enter_context(client)
        return twin

    def request(self, method, name, params, capabilities=None):
        meta = {"io.modelcontextprotocol/protocolVersion": _VERSION}
        meta["io.modelcontextprotocol/clientCapabilities"] = capabilities or {}
        headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": _VERSION}
        headers |= {"Mcp-Method": method, "Mcp-Name": name}
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
        response = self.http.post("/mcp", json=body, headers=headers)
        if response.status_code == 401:
            return {"structuredContent": {"ok": False, "code": "unauthorised"}}
        reply = json.loads(re.search(r"\{.*\}", response.text)[0])
        return reply.get("result") or reply

    def call(self, tool, **arguments):
        return self.request("tools/call", tool, {"name": tool, "arguments": arguments})["structuredContent"]


class Session:
    """A member's session on an older protocol, which has them."""

    def __init__(self, member):
        self.http, self._headers = member.http, {"Accept": "application/json, text/event-stream"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "ci", "version": "1"}}
        session = self._send(id=0, method="initialize", params=hello).headers["mcp-session-id"]
        self._headers |= {"mcp-session-id": session, "MCP-Protocol-Version": "2025-06-18"}
        self._send(method="notifications/initialized")

    def _send(self, **message):
        return self.http.post("/mcp", headers=self._headers, json={"jsonrpc": "2.0", **message})

    def subscribe(self, uri):
        self._send(id=1, method="resources/subscribe", params={"uri": uri}).raise_for_status()

    def stream(self):
        return self.http.stream("GET", "/mcp", headers=self._headers)

    def call(self, tool, **arguments):
        response = self._send(id=1, method="tools/call", params={"name": tool, "arguments": arguments})
        return json.loads(re.search(r"\{.*\}", response.text)[0])["result"]["structuredContent"]


class Site:
    def __init__(self, world):
        self.world, self.url = world, f"http://127.0.0.1:{free_port()}"
        self._server = None
        self.restart()

    def restart(self):
        if self._server:
            self._server.kill(), self._server.wait()
        command = [SAFEPARK, "serve", "--http", self.url.removeprefix("http://")]
        self._server = self.world.spawn(command, stderr=subprocess.PIPE)
        self._server.stderr.readline()

    def agent(self, name):
        return Member(self, self.world.do(issue_token, "agent", name))

    def operator(self, name="on call"):
        return Member(self, self.world.do(issue_token, "operator", name))

    def nobody(self):
        return Member(self, None)


_NGINX = """pid pid; error_log log; daemon off; master_process off; events {}
http { access_log off; %s server { listen 127.0.0.1:%d; %s } }
"""


def behind_nginx(site, nginx, is_plain=False):
    """Put it under a path, by the manual's own lines. A plain one has only their first block. Returns its address."""
    world, port = site.world, free_port()
    (location,) = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/guides/team.md").read_text(), re.DOTALL)
    location = location.partition("\nlocation")[0] if is_plain else location
    folders = " ".join(f"{each}_temp_path .;" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    settings = _NGINX % (folders, port, location.replace("http://127.0.0.1:8765", site.url))
    world.write({"nginx/nginx.conf": settings}, world.folder)
    world.spawn([nginx, "-p", world.folder / "nginx", "-e", "log", "-c", "nginx.conf"], cwd=world.folder)
    until((world.folder / "nginx/pid").exists)
    world.configure(http={"public_url": (address := f"http://127.0.0.1:{port}/safepark")})
    return address
