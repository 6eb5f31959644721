"""A server in the tests' own process, and its clients."""

import contextlib
import json
import socket
import threading
from pathlib import Path

import requests
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from frameloom.inference.answer import PROGRESS
from frameloom.media.writer import write_clip
from services import wait_until
from support.moving import pan

TOKEN = "a-token-for-the-tests"
ENDLESS = {"factor": 1000}
"""With `endless_clip`, 200,000 frames: work that outlasts a test's timeout unless it is stopped."""


def endless_clip(path="endless.mp4"):
    write_clip(str(path), [*pan(5), *pan(5)[::-1]] * 20, 1)
    return path


@contextlib.contextmanager
def live(app):
    """Its URL."""
    server = uvicorn.Server(uvicorn.Config(app, loop="asyncio", http="h11", ws="none", log_config=None))
    server.config.timeout_graceful_shutdown = 1
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(60)


def uploads(files):
    """From `field=name field=name`."""
    return [(field, (name, Path(name).read_bytes())) for field, name in (pair.split("=") for pair in files.split())]


def watched(url, files, headers=None, **fields):
    """An open answer that reports its progress."""
    headers = {"Accept": PROGRESS, **(headers or {})}
    return requests.post(url, fields, files=uploads(files), headers=headers, stream=True, timeout=120)


def line_where(answer, is_wanted):
    """Reads up to the first such line."""
    while not is_wanted(line := json.loads(answer.raw.readline())):
        assert "status" not in line, line
    return line


def samples(url, name, headers=None, **labels):
    """The samples of one metric that have these labels."""
    families = text_string_to_metric_families(requests.get(f"{url}/metrics", headers=headers, timeout=60).text)
    every = (sample for family in families for sample in family.samples)
    return [sample for sample in every if sample.name == name and labels.items() <= sample.labels.items()]


def wait_for_metric(url, name, value, **labels):
    def check():
        assert [sample.value for sample in samples(url, name, **labels)] == [value]

    wait_until(check)
