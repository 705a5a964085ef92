"""A TCP relay that can be cut or made to hang, as the network between a host and its database."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, cleanup, port, listener=None, rewrite=bytes):
        """`rewrite` changes what goes to the port."""
        self._rewrite = rewrite
        self._port, self._sockets, self._is_cut = port, [], False
        self._flowing = threading.Event()
        self._flowing.set()
        self._listener = listener or socket.create_server(("127.0.0.1", 0))
        self.address = self._listener.getsockname()
        threading.Thread(target=self._accept, daemon=True).start()
        cleanup.callback(self._close)

    def hang(self):
        self._flowing.clear()

    def cut(self):
        self._is_cut = True
        while self._sockets:
            with suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._is_cut = False
        self._flowing.set()

    def _close(self):
        self._flowing.set(), self.cut()
        self._listener.shutdown(socket.SHUT_RDWR), self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                if self._is_cut:
                    near.close()
                else:
                    self._join(near)

    def _join(self, near):
        try:
            far = socket.create_connection(("127.0.0.1", self._port))
        except OSError:
            near.close()
            return
        self._sockets += [near, far]
        for ends in ((near, far, self._rewrite), (far, near, bytes)):
            threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink, rewrite):
        with suppress(OSError), source:
            while chunk := source.recv(65536):
                self._flowing.wait()
                sink.sendall(rewrite(chunk))
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
