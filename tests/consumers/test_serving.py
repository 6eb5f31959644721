import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import requests
from fastapi.testclient import TestClient

import frameloom
from frameloom.inference.files import apply
from frameloom.inference.server import Limits, make_app
from frameloom.media import limits
from frameloom.media.writer import write_clip, write_image
from services import free_ports
from support.browser import browser_page
from support.commands import FRAMELOOM, clean_environment, descendants, started, survivors
from support.moving import pan


@pytest.fixture
def client(shelf, monkeypatch):
    write_image("huge.png", np.zeros((200, 200, 3), np.uint8))
    write_clip("long.mp4", np.zeros((50, 16, 16, 3), np.uint8), 25)
    Path("heavy.bin").write_bytes(bytes(2**20 + 1))
    Path("list.m3u8").write_text(
        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{shelf.folder}/clip.mp4\n#EXT-X-ENDLIST\n"
    )
    monkeypatch.setattr(limits, "caps", None)  # so that they are lifted afterwards
    return lambda name: TestClient(
        make_app(name, [frameloom.load_model(f"models:/{name}/1")], Limits(2**20, 40, 128**2, 2))
    )


def post(client, endpoint, files, **fields):
    uploads = [(field, (name, Path(name).read_bytes())) for field, name in (pair.split("=") for pair in files.split())]
    return client.post(endpoint, files=uploads, data=fields)


@pytest.mark.parametrize(
    ("name", "files", "fields", "status", "message"),
    [
        ("p2p", "points=a64.png", {}, 400, "at least two"),
        ("p2p", "points=a64.png points=data/LATEST", {}, 400, "Cannot use points-2"),
        ("p2p", "points=a64.png points=huge.png", {}, 413, "200×200"),
        ("p2p", "points=a64.png points=heavy.bin", {}, 413, "1 MiB"),
        ("p2p", "points=a64.png points=b64.png", {"samples": 10**9}, 413, "40 frames"),
        ("p2p", "points=a64.png points=b64.png", {"frames": "many"}, 422, "frames"),
        ("p2p", "points=a64.png points=b64.png", {"output": "x.mp4"}, 422, "output"),
        ("p2p", "picture=a64.png", {}, 422, "points: Field required"),
        ("bmbc", "input=long.mp4", {}, 413, "40 frames"),
        ("bmbc", "input=clip.mp4", {"factor": 1000}, 413, "40 frames"),
        ("bmbc", "input=clip.mp4", {"factor": 2, "fps": "60"}, 400, "Give factor or fps"),
        ("bmbc", "input=list.m3u8", {}, 400, "Cannot use input.m3u8"),
        ("videoae", "input=long.mp4", {"stabilise": True}, 413, "40 frames"),
        ("videoae", "input=a64.png", {"follow": "clip.mp4"}, 422, "follow"),
        ("videoae", "input=a64.png", {"frames": 5000}, 413, "40 frames"),
    ],
)
def test_bad_input_gets_its_cause_and_none_of_the_servers_paths(client, name, files, fields, status, message):
    server = client(name)
    answer = post(server, server.get("/health").json()["endpoint"], files, **fields)
    assert (answer.status_code, message in answer.json()["detail"]) == (status, True), answer.text
    assert "/tmp" not in answer.text


def test_an_upload_that_states_no_length_is_capped_too(client):
    def body():
        yield b'--x\r\nContent-Disposition: form-data; name="input"; filename="a"\r\n\r\n'
        yield from [bytes(2**19)] * 3

    answer = client("bmbc").post(
        "/interpolate", content=body(), headers={"Content-Type": "multipart/form-data; boundary=x"}
    )
    assert answer.status_code == 413


def test_it_answers_in_matroska_and_counts_repeats(client):
    write_clip("twos.mp4", pan(5).repeat(2, 0), 25)
    answer = post(client("bmbc"), "/interpolate", "input=twos.mp4", format="mkv")
    assert (answer.headers["Content-Type"], answer.content[:4]) == ("video/x-matroska", b"\x1aE\xdf\xa3")
    assert json.loads(answer.headers["X-Frameloom-Result"])["repeats"] == 4
    answer = post(client("bmbc"), "/interpolate", "input=twos.mp4", keep_repeats=True)
    assert json.loads(answer.headers["X-Frameloom-Result"])["repeats"] == 0


def test_the_server_stays_on_loopback_sheds_load_has_a_page_and_stops_cleanly(shelf):
    [port] = free_ports(1)
    command = [*FRAMELOOM, "serve", "models:/p2p/1", "--port", port, "--queue", 1, "--json"]
    with started(command, env=clean_environment(shelf.home)) as process:
        about = json.loads(process.stdout.readline() or process.stderr.read())
        family = [psutil.Process(process.pid), *descendants(process)]
        hosts = {c.laddr.ip for p in family if p.is_running() for c in p.net_connections() if c.status == "LISTEN"}
        assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"} and hosts

        def ask(_):
            return post(requests, about["endpoint"], "points=a64.png points=b64.png", frames=600).status_code

        with ThreadPoolExecutor(12) as pool:
            asked = pool.map(ask, range(12))
            assert requests.get(f"{about['url']}/health", timeout=20).json()["status"] == "ok"
            assert set(asked) == {200, 503}

        with browser_page() as page:
            page.goto(about["url"])
            page.set_input_files("[name=points]", ["a64.png"])
            page.click("button")
            page.wait_for_selector(".refused:has-text('at least two')")
            page.set_input_files("[name=points]", ["a64.png", "b64.png"])
            page.click("button")
            page.wait_for_function("document.querySelector('video')?.videoWidth === 64")
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    assert survivors(family) == []


def test_replicas_compute_at_once_and_each_takes_one_request(shelf, monkeypatch):
    both, used = threading.Barrier(2, timeout=60), []

    def meeting(task, config, load, *rest):
        used.append(load())
        both.wait()
        return apply(task, config, load, *rest)

    monkeypatch.setattr(limits, "caps", None)
    monkeypatch.setattr("frameloom.inference.server.apply", meeting)
    replicas = [frameloom.load_model("models:/p2p/1") for _ in range(2)]
    with TestClient(make_app("p2p", replicas, Limits(2**20, 40, 128**2, 0))) as server, ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda _: post(server, "/generate", "points=a64.png points=b64.png", format="npy"), "ab")
    assert (one.status_code, one.content) == (200, other.content)
    assert set(used) == set(replicas)


def test_more_replicas_than_cores_are_refused(cli):
    assert "do not fit" in cli.refusal("serve", "models:/p2p/1", "--replicas", 10**6)


def test_a_port_that_is_taken_is_refused(shelf, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in cli.refusal("serve", "models:/p2p/1", "--port", taken.getsockname()[1])
    assert limits.caps is None
