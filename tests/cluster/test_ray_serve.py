"""The RayService manifest's application, on a real Ray Serve. Kubernetes plays no part."""

import contextlib
import io
from pathlib import Path

import numpy as np
import psutil
import pytest
import requests
import yaml

import frameloom
from frameloom.errors import UserError
from frameloom.inference.allowance import digest
from frameloom.media.reader import open_video
from frameloom.media.writer import write_clip
from services import ROOT, free_ports, wait_until
from support.moving import pan
from support.serving import ENDLESS, TOKEN, endless_clip, line_where, samples, uploads, watched

KEY = {"Authorization": f"Bearer {TOKEN}"}


def manifest():
    service, _ = yaml.safe_load_all((ROOT / "infra/kubernetes/rayservice.yaml").read_text())
    return yaml.safe_load(service["spec"]["serveConfigV2"])


def test_the_manifest_builds_only_with_a_token_which_no_replica_is_given(monkeypatch):
    from frameloom.cluster.serve import build

    arguments = manifest()["applications"][0]["args"]
    with pytest.raises(UserError, match="needs a token"):
        build(arguments)
    monkeypatch.setenv("FRAMELOOM_SERVE_TOKEN", TOKEN)
    with pytest.raises(UserError, match="Did you mean max_frames"):
        build(arguments | {"max_frame": 5})
    uri, limits, *rest = build(arguments | {"max_frames": "5"})._bound_deployment.init_args  # `serve run` gives text
    assert (uri, limits.frames, rest) == ("builtin:bmbc", 5, [4, digest(TOKEN)])


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_replicas_are_added_and_each_reports_progress_and_stops_for_its_client(monkeypatch, tmp_path):
    import ray.serve
    from ray.serve.schema import ServeDeploySchema

    from frameloom.cluster import runtime

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FRAMELOOM_SERVE_TOKEN", TOKEN)
    monkeypatch.setenv("RAY_SERVE_ENABLE_HA_PROXY", "0")
    monkeypatch.setattr(runtime, "usable_cores", lambda: 3)
    endless_clip()
    write_clip("short.mp4", pan(3), 25)
    config, [port] = manifest(), free_ports(1)
    config["applications"][0]["args"] |= {"cpus": 1, "max_replicas": 2, "max_frames": 10**6}
    url, endpoint = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{port}/interpolate"

    def by_replica(name, **labels):
        """Asks until both have answered."""
        found = {}

        def ask():
            found.update({one.labels["replica"]: one.value for one in samples(url, name, KEY, **labels)})
            assert len(found) == 2

        wait_until(ask, 300)
        return sorted(found.values())

    with runtime.connect(), contextlib.ExitStack() as stack:
        ray.serve.start(http_options={"host": "127.0.0.1", "port": port})
        stack.callback(ray.serve.shutdown)
        # As Ray's dashboard does for `serve deploy` and for KubeRay. A private Ray has none.
        ray.serve.context._get_global_client().deploy_apps(ServeDeploySchema(applications=config["applications"]))
        wait_until(lambda: requests.get(f"{url}/health", headers=KEY).json()["model"], 400)
        assert requests.post(endpoint, files=uploads("input=short.mp4")).status_code == 401
        assert "page.js" in requests.get(url).text

        clients = stack.enter_context(contextlib.ExitStack())
        first, waiting = (clients.enter_context(watched(endpoint, "input=endless.mp4", KEY, **ENDLESS)) for _ in "ab")
        assert by_replica("frameloom_jobs", state="working") == [0, 1]  # the second came because of the load
        waiting.close()
        while True:  # until the router picks the idle one
            second = clients.enter_context(watched(endpoint, "input=endless.mp4", KEY, **ENDLESS))
            if not line_where(second, lambda line: line["ahead"] or line["done"])["ahead"]:
                break
            second.close()
        assert line_where(first, lambda line: line["done"])["total"] == 200_000
        assert by_replica("frameloom_jobs", state="working") == [1, 1]
        clients.close()

        # Each replica answers a short request, which it could not if its endless one went on.
        with open_video("short.mp4") as video:
            expected = list(frameloom.load_model("builtin:bmbc").retime([frame for _, frame in video.frames()]))
        while by_replica("frameloom_frames_total")[0] == 0:
            answer = requests.post(endpoint, {"format": "npy"}, files=uploads("input=short.mp4"), headers=KEY)
            np.testing.assert_allclose(np.load(io.BytesIO(answer.content)), expected, atol=1)

        folder = Path(ray._private.worker._global_node.get_logs_dir_path())
        logs = "".join(file.read_text(errors="replace") for file in folder.rglob("*") if file.is_file())
        assert "POST /interpolate 499" in logs and "POST /interpolate 200" in logs and TOKEN not in logs
        assert not [one for one in psutil.process_iter(["cmdline"]) if TOKEN in " ".join(one.info["cmdline"] or ())]
