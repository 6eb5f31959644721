"""`doctor`, with servers that answer and yet refuse."""

import contextlib
import http.client
import http.server
import os
import re
import threading
from urllib.parse import urlsplit

import pytest

from frameloom.cluster import doctor

DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


@contextlib.contextmanager
def refusing(pattern, status, behind=None):
    """A server that refuses the requests whose head matches. The rest go on to `behind`, or else get an empty 200."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            code, headers, body = 200, [], b""
            if re.search(pattern, f"{self.requestline}\n{self.headers}"):
                code, body = status, DENIED
            elif behind:
                with contextlib.closing(http.client.HTTPConnection(urlsplit(behind).netloc, timeout=30)) as server:
                    server.request(self.command, self.path, sent, dict(self.headers))
                    response = server.getresponse()
                    code, headers, body = response.status, response.getheaders(), response.read()
            self.send_response_only(code)
            for name, value in [*headers, ("Connection", "close")]:
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer
        protocol_version = "HTTP/1.1"

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("refused", "told"),
    [
        ("^PUT", "Cannot write"),
        (r"^(GET|HEAD) /bucket/\w", "Cannot read"),
        ("list-type=2", "Cannot list"),
        ("(?i)x-amz-copy-source", "Cannot copy"),
        (r"^DELETE|^POST \S*\?delete", "Cannot delete"),
        ("^nothing", None),
    ],
)
def test_each_missing_permission_is_named(s3, monkeypatch, refused, told):
    with refusing(refused, 403, os.environ["AWS_ENDPOINT_URL"]) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        with doctor._probe(s3) as (_, finding):
            assert finding.ok == (told is None), finding.detail
            assert re.search(f"{told}.* was refused" if told else "deleted", finding.detail), finding.detail


def test_a_healthy_machine_passes_all_but_an_mlflow_that_answers_401(cluster, tmp_path, monkeypatch):
    with refusing("^(?!GET /health)", 401) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        [failed] = (finding for finding in doctor.examine(str(tmp_path), None) if not finding.ok)
    assert failed.check == "MLflow" and "refused access" in failed.detail
    assert list(tmp_path.iterdir()) == []
