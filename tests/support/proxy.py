"""A loopback proxy in front of a test's own server, which can be made to fail as networks and servers do."""

import contextlib
import socket
import socketserver
import threading
import time
from urllib.parse import urlsplit

BODY = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"
REFUSAL = b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY)


class Proxy(socketserver.ThreadingTCPServer):
    """`mode` is `up`, `down`, `slow`, `503`, or `deaf`: requests arrive, and their answers are lost."""

    daemon_threads, block_on_close, mode = True, False, "up"

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.url = ("127.0.0.1", urlsplit(url).port), f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def fail(self, mode, seconds):
        self.mode = mode
        time.sleep(seconds)
        self.mode = "up"


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(self.server.target) as behind:
            threading.Thread(target=self.answer, args=(behind,), daemon=True).start()
            while (data := self.request.recv(2**20)) and self.server.mode != "down":
                if self.server.mode == "503":
                    self.request.sendall(REFUSAL)
                    break
                if self.server.mode == "slow" and data.startswith((b"GET ", b"PUT ", b"HEAD ")):
                    time.sleep(2)
                behind.sendall(data)
            behind.shutdown(socket.SHUT_RDWR)

    def answer(self, behind):
        with contextlib.suppress(OSError):
            while (data := behind.recv(2**20)) and self.server.mode not in ("down", "deaf"):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)
