import contextlib
import json
import logging
import re
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import requests
from fastapi.testclient import TestClient

import frameloom
from frameloom.inference import gate
from frameloom.inference.allowance import LimitFlags, Limits, digest
from frameloom.inference.files import apply
from frameloom.inference.job import Job
from frameloom.inference.server import make_app
from frameloom.media import limits
from frameloom.media.writer import write_clip, write_image
from frameloom.models.monkeynet.model import MonkeyNet
from services import ROOT, free_ports, wait_until
from support.commands import FRAMELOOM, clean_environment, descendants, run, started, survivors
from support.moving import pan
from support.serving import ENDLESS, TOKEN, endless_clip, line_where, live, samples, uploads, wait_for_metric, watched

TIGHT = Limits(2**20, 40, 128**2, 2)
ROOMY = LimitFlags(max_frames=10**6, queue=1).limits()


@pytest.fixture(scope="module", autouse=True)
def awkward_files(shelf):
    write_image("huge.png", np.zeros((200, 200, 3), np.uint8))
    write_clip("long.mp4", np.zeros((50, 16, 16, 3), np.uint8), 25)
    Path("heavy.bin").write_bytes(bytes(2**20 + 1))
    Path("list.m3u8").write_text(
        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{shelf.folder}/clip.mp4\n#EXT-X-ENDLIST\n"
    )
    endless_clip()


@pytest.fixture
def app(monkeypatch):
    monkeypatch.setattr(limits, "caps", None)  # so that they are lifted afterwards
    return lambda name, allowed=TIGHT, **more: make_app(
        name, [frameloom.load_model(f"models:/{name}/1")], allowed, **more
    )


@pytest.fixture
def client(app):
    return lambda *arguments, **more: TestClient(app(*arguments, **more), "http://127.0.0.1:8000")


@pytest.fixture
def log(caplog, monkeypatch):
    """Commands that ran in this process have pointed the log at stderr."""
    monkeypatch.setattr(logging.getLogger("frameloom"), "propagate", True)
    caplog.set_level(logging.INFO, "frameloom")
    return lambda: "\n".join(one.getMessage() for one in caplog.records if one.name.startswith("frameloom"))


def post(client, endpoint, files, headers=None, **fields):
    return client.post(endpoint, files=uploads(files), data=fields, headers=headers)


@pytest.mark.parametrize(
    ("name", "files", "fields", "status", "message"),
    [
        ("p2p", "points=a64.png", {}, 400, "at least two"),
        ("p2p", "points=a64.png points=data/LATEST", {}, 400, "Cannot use data/LATEST"),
        ("p2p", "points=a64.png points=huge.png", {}, 413, "huge.png is 200×200"),
        ("p2p", "points=a64.png points=heavy.bin", {}, 413, "1 MiB"),
        ("p2p", "points=a64.png points=b64.png", {"samples": 10**9}, 413, "40 frames"),
        ("p2p", "points=a64.png points=b64.png", {"frames": "many"}, 422, "frames must be a whole number, not many."),
        ("p2p", "points=a64.png points=b64.png", {"output": "x.mp4"}, 422, "There is no field output"),
        ("p2p", "picture=a64.png", {}, 422, "points is missing"),
        ("p2p", "points=a64.png " * 33, {"frames": 40}, 413, "Together the pictures"),
        ("monkeynet", "still=a64.png driver=long.mp4", {}, 413, "long.mp4 is longer"),
        ("videoae", "input=long.mp4", {"mode": "trajectory", "format": "npy"}, 413, "long.mp4 is longer"),
        ("videoae", "input=a64.png", {"path": "sideways"}, 422, "path must be 'circle', "),
        ("bmbc", "input=long.mp4", {}, 413, "40 frames"),
        ("bmbc", "input=clip.mp4", {"factor": 1000}, 413, "40 frames"),
        ("bmbc", "input=clip.mp4", {"factor": 2, "fps": "60"}, 400, "Give factor or fps"),
        ("bmbc", "input=list.m3u8", {}, 400, "Cannot use list.m3u8"),
        ("videoae", "input=long.mp4", {"stabilise": True}, 413, "40 frames"),
        ("videoae", "input=a64.png", {"follow": "clip.mp4"}, 422, "follow must be a file"),
        ("videoae", "input=a64.png", {"frames": 5000}, 413, "40 frames"),
    ],
)
def test_bad_input_gets_its_cause_before_any_frame(client, monkeypatch, name, files, fields, status, message):
    monkeypatch.setattr(Job, "writing", None)  # to reach it would be a 500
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


def test_a_long_video_is_welcome_if_only_its_start_is_read(client):
    assert post(client("monkeynet"), "/animate", "still=a64.png driver=long.mp4", frames=2).status_code == 200


@pytest.mark.parametrize(("form", "most_frames"), [("npy", 0), ("mp4", 110)])
def test_a_result_is_stopped_before_it_fills_the_disk(client, monkeypatch, form, most_frames):
    write_clip("noise.mp4", np.random.default_rng(0).integers(256, size=(120, 128, 128, 3), dtype=np.uint8), 25)
    server, jobs = client("bmbc", replace(ROOMY, result_bytes=2**16)), []
    monkeypatch.setattr("frameloom.inference.server.Job", lambda *given: jobs.append(Job(*given)) or jobs[-1])
    answer = post(server, "/interpolate", "input=noise.mp4", format=form, crf=0, factor=1)
    assert (answer.status_code, "result would be larger" in answer.text) == (413, True)
    assert jobs[0].done <= most_frames


def test_a_phone_photo_and_a_minute_of_1080p_fit_the_defaults():
    default = LimitFlags().limits()
    assert default.pixels >= 5712 * 4284 and default.frames >= 60 * 240 and default.upload_bytes >= 60 * 100e6 / 8


def test_on_loopback_other_sites_are_refused(client):
    server = client("p2p")
    for headers, status in [
        ({"Origin": "http://127.0.0.1:8000"}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # through a tunnel
        ({"Host": "[::1]:8000"}, 200),
        ({"Origin": "https://example.test"}, 403),
        ({"Origin": "http://127.0.0.1:8001"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "example.test:8000", "Origin": "http://example.test:8000"}, 403),
        ({"Host": "127.0.0.1.example.test"}, 403),
    ]:
        assert post(server, "/generate", "points=a64.png points=b64.png", headers, frames=2).status_code == status
    assert server.get("/health", headers={"Host": "example.test"}).status_code == 403


def test_with_a_token_only_the_empty_page_is_public_and_the_log_keeps_no_secret(client, log):
    server, own = client("p2p", token_digest=digest(TOKEN)), {"Authorization": f"Bearer {TOKEN}", "Host": "a.test"}
    for headers, status in ({}, 401), ({"Authorization": f"Bearer {TOKEN}x"}, 401), (own, 200):
        assert post(server, f"/generate?token={TOKEN}", "points=a64.png points=b64.png", headers).status_code == status
        for path in ("/page.json", "/openapi.json", "/metrics"):
            assert server.get(path, headers=headers).status_code == status
    assert server.get("/health").json() == {"status": "ok"} and server.get("/health", headers=own).json()["model"]
    assert server.get("/").status_code == 200
    assert re.search(r"Z testclient POST /generate 200 [\d.]+ s 10 frames", log()) and TOKEN not in log()


def test_other_machines_are_not_served_without_a_good_token(cli, monkeypatch):
    monkeypatch.setattr(socket, "create_server", None)  # nothing may listen before the refusal
    assert "needs a token" in cli.refusal("serve", "builtin:bmbc", "--host", "0.0.0.0")
    monkeypatch.setenv("FRAMELOOM_SERVE_TOKEN", "secret")
    assert "secret" not in (message := cli.refusal("serve", "builtin:bmbc")) and "16 or more" in message


def test_crashes_reach_the_log_and_warnings_the_client_too(client, log, monkeypatch):
    server = client("monkeynet")
    answer = post(server, "/animate", "still=a32.png driver=clip.mp4", format="gif", fps=100)
    assert "at most 50 frames a second" in json.loads(answer.headers["X-Frameloom-Result"])["notes"][-1]
    assert "at most 50 frames a second" in log()
    monkeypatch.setattr(MonkeyNet, "source", lambda *_: 1 / 0)
    answer = post(server, "/animate", "still=a32.png driver=clip.mp4")
    assert (answer.status_code, "ZeroDivision" in answer.text) == (500, False)
    assert "ZeroDivisionError" in log() and "POST /animate 500" in log()


def test_work_reports_progress_waits_its_turn_and_stops_when_the_client_leaves(app, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with live(app("bmbc", ROOMY)) as url:
        endpoint = f"{url}/interpolate"
        with watched(endpoint, "input=endless.mp4", **ENDLESS) as first:
            begun = line_where(first, lambda line: line["done"])
            assert begun["total"] == 200_000
            with watched(endpoint, "input=list.m3u8") as bad:  # it does not have to wait for its refusal
                assert line_where(bad, lambda line: "status" in line)["status"] == 400
            wait_for_metric(url, "frameloom_requests_total", 1, status="400")
            second = watched(endpoint, "input=clip.mp4", format="npy")
            assert line_where(second, lambda line: True) == {"ahead": 1, "done": 0, "total": None}
            wait_for_metric(url, "frameloom_jobs", 1, state="waiting")
            shed = post(requests, endpoint, "input=clip.mp4")
            assert (shed.status_code, shed.headers["Retry-After"]) == (503, "1")
            line_where(first, lambda line: line["done"] > begun["done"])
        last, data = line_where(second, lambda line: "status" in line), second.raw.read()
        assert (last["result"]["frames"], last["bytes"], last["source"]["field"]) == (10, len(data), "input")

        with sent(endpoint, "input=endless.mp4", **ENDLESS):  # a client that asks for no progress
            wait_for_metric(url, "frameloom_jobs", 1, state="working")
        assert post(requests, endpoint, "input=clip.mp4", format="npy").content == data
        wait_for_metric(url, "frameloom_requests_total", 2, status="499")
        wait_for_metric(url, "frameloom_frames_total", 20)
        assert samples(url, "frameloom_request_seconds_count")[0].value == 2
        wait_until(tmp_path.rmdir)  # which it can only when every request's files are gone


def sent(url, files, **fields):
    """A connection that has sent the request, and reads nothing."""
    ready = requests.Request("POST", url, files=uploads(files), data=fields).prepare()
    connection = socket.create_connection(("127.0.0.1", int(re.search(r":(\d+)/", ready.url)[1])))
    headers = "".join(f"{name}: {value}\r\n" for name, value in ready.headers.items())
    connection.sendall(f"POST {ready.path_url} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode() + ready.body)
    return connection


def test_an_answer_waits_on_disk_and_a_client_that_does_not_read_loses_its_place(app, monkeypatch):
    write_clip("flat.mp4", np.zeros((25, 720, 1280, 3), np.uint8), 25)  # 69 MB, more than a socket holds
    monkeypatch.setattr(gate, "SILENT_SECONDS", 2)
    fields = {"factor": 1, "format": "npy", "keep_repeats": True}
    with live(app("bmbc", ROOMY)) as url, sent(f"{url}/interpolate", "input=flat.mp4", **fields) as idle:
        wait_for_metric(url, "frameloom_requests_total", 1, status="499")
        assert 0 < len(idle.makefile("rb").read()) < 35e6  # all that the server had taken from the disk


def test_it_answers_in_matroska_and_counts_repeats(client):
    write_clip("twos.mp4", pan(5).repeat(2, 0), 25)
    answer = post(client("bmbc"), "/interpolate", "input=twos.mp4", format="mkv")
    assert (answer.headers["Content-Type"], answer.content[:4]) == ("video/x-matroska", b"\x1aE\xdf\xa3")
    assert json.loads(answer.headers["X-Frameloom-Result"])["repeats"] == 4
    answer = post(client("bmbc"), "/interpolate", "input=twos.mp4", keep_repeats=True)
    assert json.loads(answer.headers["X-Frameloom-Result"])["repeats"] == 0


def test_the_server_stays_on_loopback_logs_and_stops_cleanly(shelf):
    [port] = free_ports(1)
    command = [*FRAMELOOM, "serve", "models:/bmbc/1", "--port", port, "--json"]
    with started(command, env=clean_environment(shelf.home)) as process:
        about = json.loads(process.stdout.readline() or process.stderr.read())
        family = [psutil.Process(process.pid), *descendants(process)]
        hosts = set()
        for member in family:
            with contextlib.suppress(psutil.Error):  # the process that found the model ends about now
                hosts |= {one.laddr.ip for one in member.net_connections() if one.status == "LISTEN"}
        assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"} and hosts
        client = [sys.executable, ROOT / "examples/serve_client.py", about["endpoint"]]
        assert "frames" in run([*client, "clip.mp4", "fetched.npy", "format=npy"]).stderr
        assert np.load("fetched.npy").shape == (10, 64, 64, 3)
        assert requests.get(f"{about['url']}/health", timeout=20).json()["model"] == "models:/bmbc/1"
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
        assert re.fullmatch(r"\S+ 127.0.0.1 POST /interpolate 200 .* 10 frames\n", process.stderr.read())
    assert survivors(family) == []


def test_replicas_compute_at_once_and_each_takes_one_request(shelf, monkeypatch):
    both, used = threading.Barrier(2, timeout=60), []

    def meeting(task, config, load, *rest, **more):
        used.append(load())
        both.wait()
        return apply(task, config, load, *rest, **more)

    monkeypatch.setattr(limits, "caps", None)
    monkeypatch.setattr("frameloom.inference.job.apply", meeting)
    replicas = [frameloom.load_model("models:/p2p/1") for _ in range(2)]
    app = make_app("p2p", replicas, replace(TIGHT, queue=0))
    with TestClient(app, "http://localhost") as server, ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda _: post(server, "/generate", "points=a64.png points=b64.png", format="npy"), "ab")
    assert (one.status_code, one.content) == (200, other.content)
    assert set(used) == set(replicas)


def test_a_model_that_is_not_registered_is_named(cli):
    assert "models:/p2p/1" in cli.refusal("serve", "models:/p2p/7", "--port", *free_ports(1))


def test_more_replicas_than_cores_are_refused(cli):
    assert "do not fit" in cli.refusal("serve", "models:/p2p/1", "--replicas", 10**6)


def test_a_port_that_is_taken_is_refused(shelf, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in cli.refusal("serve", "models:/p2p/1", "--port", taken.getsockname()[1])
    assert limits.caps is None
