"""A scripted HTTP service on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class Server(ThreadingHTTPServer):
    request_queue_size = 2048


class Service:
    """`pages` maps a path to (status, body, headers), or to a function of the request that gives one."""

    def __init__(self, cleanup, tls=None):
        self.pages, self.requests = {}, []
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                service.requests.append(request := SimpleNamespace(path=self.path, headers=self.headers, body=body))
                page = (
                    service.pages.get(self.path)
                    or service.pages.get(self.path.partition("?")[0])
                    or service.pages.get("*", (404, {}))
                )
                status, content, *headers = page(request) if callable(page) else page
                content = content if isinstance(content, bytes) else json.dumps(content).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(content), **(headers[0] if headers else {})}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_HEAD = do_GET

            def log_message(self, *_):
                pass

        server = cleanup.enter_context(Server(("127.0.0.1", 0), Handler))
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        cleanup.callback(server.shutdown)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
