"""A scripted HTTP service on loopback."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class Server(ThreadingHTTPServer):
    request_queue_size = 2048


def certified(folder):
    """A server's TLS settings, and the certificate that a client must trust."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    making = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=probe -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*making.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, str(certificate)


class Service:
    """`pages` maps a path to (status, body, headers), or to a function of the request that gives one; None hangs up."""

    def __init__(self, cleanup, tls=None, keep_alive=False):
        self.pages, self.requests = {}, []
        service = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1" if keep_alive else "HTTP/1.0"

            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                request = SimpleNamespace(path=self.path, headers=self.headers, body=body, peer=self.client_address)
                service.requests.append(request)
                page = (
                    service.pages.get(self.path)
                    or service.pages.get(self.path.partition("?")[0])
                    or service.pages.get("*", (404, {}))
                )
                page = page(request) if callable(page) else page
                if page is None:
                    self.close_connection = True
                    return
                status, content, *headers = page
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
