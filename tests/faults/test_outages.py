"""S3 and MLflow go away for a while."""

import json
import os
import threading

import numpy as np
import pytest
from mlflow import MlflowClient

from frameloom import open_dataset
from frameloom.clips.spec import ClipSpec
from frameloom.datasets.synthetic import write_arrays
from frameloom.errors import UserError
from frameloom.storage.files import open_url
from frameloom.storage.retry import retrying
from frameloom.tracking import runs
from frameloom.training.timeline import Event
from services import mlflow_server
from support.commands import FRAMELOOM, clean_environment, gliding_squares, run_json, started
from support.proxy import Proxy
from support.runs import unbroken_weights, wait_for_step

STEPS, SPEC = 300, ClipSpec(length=4, size=(64, 64))


@pytest.fixture(scope="module")
def tracking(s3_server, tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow"), os.environ | s3_server) as url:
        yield url


@pytest.mark.parametrize("mode", ["down", "503", "deaf"])
def test_a_read_waits_out_a_fault_only_while_work_is_under_way(s3, monkeypatch, mode):
    wanted = write_arrays(s3, gliding_squares()).clips(SPEC).batch(0, 0, 4)
    with Proxy(os.environ["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setenv("FRAMELOOM_CACHE_GB", "0")
        proxy.mode = mode
        with pytest.raises(UserError, match=r"Cannot (reach|use)"):
            open_dataset(s3)
        threading.Timer(4, setattr, (proxy, "mode", "up")).start()
        with retrying():
            assert np.array_equal(open_dataset(s3).clips(SPEC).batch(0, 0, 4), wanted)


def test_an_upload_that_is_tried_again_is_whole(s3, monkeypatch, tmp_path):
    (tmp_path / "file").write_bytes(data := os.urandom(300_000))
    with Proxy(os.environ["AWS_ENDPOINT_URL"]) as proxy, retrying():
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        proxy.mode = "deaf"
        threading.Timer(4, setattr, (proxy, "mode", "up")).start()
        fs, path = open_url(f"{s3}/file")
        fs.put_file(str(tmp_path / "file"), path)
        assert fs.cat_file(path) == data


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_run_outlasts_s3_being_down_slow_and_overloaded(s3, tmp_path):
    dataset = write_arrays(f"{s3}/data", gliding_squares())
    command = [*FRAMELOOM, "train", "p2p-tiny", "--data", dataset.url, "--storage", s3, "--steps", STEPS, "--json"]
    with Proxy(os.environ["AWS_ENDPOINT_URL"]) as proxy:
        environment = clean_environment(tmp_path, AWS_ENDPOINT_URL=proxy.url, FRAMELOOM_CACHE_GB="0")
        with started([*command, "--checkpoint-every", 5], env=environment) as process:
            for mode, seconds in ("down", 30), ("slow", 15), ("503", 20):
                wait_for_step(f"{s3}/runs/p2p-tiny", process)
                proxy.fail(mode, seconds)
            out, err = process.communicate(timeout=300)
    assert all(
        notice in err for notice in ("S3 does not answer", "Storage is slow", "S3 answers 503", "answers again")
    ), err
    assert json.loads(out)["weights_sha256"] == unbroken_weights("p2p-tiny", STEPS, dataset)


@pytest.mark.slow
def test_a_batch_whose_answer_was_lost_is_not_doubled(tracking):
    with Proxy(tracking) as proxy:
        run = runs.Run(MlflowClient(proxy.url), None)
        run.begin("deaf", {}, {})
        proxy.mode = "deaf"
        run.add(Event(1, {"loss": 0.5}))
        proxy.mode = "up"
        assert run.client.get_metric_history(run.id, "loss")
        run.add(Event(2, {"loss": 0.25}))
        run.end("FINISHED")
        assert [metric.step for metric in run.client.get_metric_history(run.id, "loss")] == [1, 2]


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("comes_back", [True, False])
def test_with_mlflow_away_no_metric_is_lost_and_the_model_is_registered_once(tracking, squares, tmp_path, comes_back):
    name = f"away-{comes_back}"
    command = [*FRAMELOOM, "train", "p2p-tiny", "--data", squares.url, "--name", name, "--steps", STEPS]
    command += ["--checkpoint-every", 20]
    with Proxy(tracking) as proxy:
        environment = clean_environment(tmp_path, MLFLOW_TRACKING_URI=proxy.url)
        with started(command, env=environment | ({} if comes_back else {"FRAMELOOM_WAIT_SECONDS": "8"})) as process:
            wait_for_step(tmp_path / "runs" / name, process, 40)
            proxy.mode = "down"
            wait_for_step(tmp_path / "runs" / name, process, STEPS)
            if comes_back:
                proxy.fail("down", 20)
            err = process.communicate(timeout=200)[1]
        assert (process.returncode, "same command registers it" in err) == (1 - comes_back, not comes_back), err
        proxy.mode = "up"
        result = run_json(command, env=environment)
    client = MlflowClient(tracking, tracking)
    assert [version.version for version in client.search_model_versions(f"name = '{name}'")] == ["1"]
    assert sorted(m.step for m in client.get_metric_history(result["run_id"], "loss/kl")) == sorted(
        {*range(3, STEPS + 1, 3), 100, 200}
    )
    assert client.get_run(result["run_id"]).info.status == "FINISHED"
