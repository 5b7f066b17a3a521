"""Real servers on 127.0.0.1: one that answers as a test tells it to, and other projects' programs."""

import contextlib
import gzip
import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

START_SECONDS = 90


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    time: float

    @property
    def content(self):
        return gzip.decompress(self.body)

    @property
    def dump(self):
        return json.loads(self.content)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if self.headers["Expect"] == "100-continue":  # or boto3 waits a second before it sends the body
            self.handle_expect_100()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body, time.monotonic())
        answer = self.server.take(request)
        if callable(answer):
            answer = answer(request)
        if answer == "silent":
            self.server.closing.wait()
        elif answer == "trickle":
            with contextlib.suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
                while not self.server.closing.wait(0.05):
                    self.wfile.write(b"z")
        elif answer == "slow":
            time.sleep(0.5)
            self._answer(200, {})
        elif answer != "cut":
            self._answer(*(answer if isinstance(answer, tuple) else (answer, {})))

    do_GET = do_HEAD = do_PUT = do_CONNECT = do_POST

    def _answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(OSError):  # the client need not read it
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Gives `answers` in turn, and then the last one for ever.

    An answer is a status, a tuple of a status, headers and perhaps a body, one of "slow", "silent", "trickle" and
    "cut", or a function that makes one of these from the request.
    """

    request_queue_size = 128

    def __init__(self, *answers, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.requests = list(answers or [200]), []
        self.closing, self._changed = threading.Event(), threading.Condition()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.dsn = self.url.replace("://", "://public-key-0123@") + "/7"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def take(self, request):
        with self._changed:
            self.requests.append(request)
            self._changed.notify_all()
            return self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]

    def handle_error(self, *arguments):
        """A client that refuses the certificate hangs up, which is no fault of the server's."""
        if not isinstance(sys.exc_info()[1], (ConnectionError, ssl.SSLError)):
            super().handle_error(*arguments)

    def wait_for_request(self):
        with self._changed:
            assert self._changed.wait_for(lambda: self.requests, START_SECONDS)

    @property
    def keys(self):
        return [request.headers["Idempotency-Key"] for request in self.requests]

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Authority:
    """A certificate authority, whose own certificate is in the file `path`."""

    def __init__(self, folder):
        self._issuer, self.path = trustme.CA(), folder / "ca.pem"
        self._issuer.cert_pem.write_to_path(self.path)

    def tls(self, name="127.0.0.1"):
        """A server's settings, with a certificate for `name`."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._issuer.issue_cert(name).configure_cert(context)
        return context


@contextlib.contextmanager
def closed_port():
    """A port that refuses connections, and that nothing else can take meanwhile."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def free_port():
    with closed_port() as port:
        return port


@contextlib.contextmanager
def serving(command, port, log, **options):
    """Run a server's program until the block ends, which starts once it listens on `port`."""
    with open(log, "wb") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True, **options)
    try:
        deadline = time.monotonic() + START_SECONDS
        while True:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
