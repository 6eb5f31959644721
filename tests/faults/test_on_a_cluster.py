"""Jobs on the local cluster of `infra/`: several nodes that share nothing but a bucket and an MLflow server."""

import json
import shlex
import sys

import pytest

from frameloom.media.writer import write_clip
from frameloom.storage.files import open_url
from local_cluster import LocalCluster
from services import ROOT, find_weed, upload, wait_until
from support.commands import FRAMELOOM, clean_environment, gliding_squares, run, run_json, started
from support.runs import wait_for_step

pytestmark = pytest.mark.timeout(900)
DATA, RUNS = "s3://bucket/squares", "s3://bucket/frameloom/runs"


@pytest.fixture(scope="module")
def cluster(private_home, tmp_path_factory):
    if not find_weed():
        pytest.skip("SeaweedFS is missing")
    folder = tmp_path_factory.mktemp("cluster")
    with pytest.MonkeyPatch.context() as patch, LocalCluster(folder, cpu_nodes=1, trainer_nodes=2) as cluster:
        for name, value in cluster.variables.items():
            if name.startswith("AWS_"):
                patch.setenv(name, value)
        cluster.client = clean_environment(folder / "client", **cluster.variables)
        for name, clip in gliding_squares().items():
            write_clip(str(folder / "videos" / f"{name}.mp4"), clip, 25)
        upload(folder / "videos", "s3://bucket/videos")
        assert submit(cluster, f"shard s3://bucket/videos {DATA} --size 64")["videos"] == 10
        yield cluster


def job(words, *options, **variables):
    name, *rest = shlex.split(words)
    threads = ["--runtime-env-json", json.dumps({"env_vars": {"FRAMELOOM_THREADS": "1", **variables}})]
    ray = [sys.executable, "-m", "ray.scripts.scripts", "job", "submit", *threads, *options]
    return [*ray, "--", "python", f"jobs/{name}.py", *rest, "--json"]


def result_in(output):
    return json.loads(next((line for line in output.splitlines() if line.startswith("{")), None) or pytest.fail(output))


def submit(cluster, words, *options, **variables):
    return result_in(run(job(words, *options, **variables), env=cluster.client, cwd=ROOT, timeout=600).stdout)


def nodes_of(cluster, kind, name):
    ids = {id_: node for node, id_ in cluster.listed().items()}
    rows = cluster.ask(f"{kind}?limit=10000")
    return {
        ids.get(row["node_id"]) for row in rows if name in (row.get("class_name") or row["name"]) and row["node_id"]
    }


def test_data_is_decoded_on_cpu_nodes_and_trained_on_by_trainers_and_no_key_is_logged(cluster):
    assert submit(cluster, f"train p2p-tiny --data {DATA} --name p2p --workers 2")["model"] == "models:/p2p/1"
    assert nodes_of(cluster, "actors", "RayTrainWorker") == {"trainer-1", "trainer-2"}
    assert nodes_of(cluster, "tasks", "ReadClips") == nodes_of(cluster, "tasks", "MapBatches(run)") == {"cpu-1"}
    assert list((cluster.folder / "cpu-1/frameloom/cache/datasets").iterdir())
    assert open_url(DATA)[0].glob("bucket/mlflow/**/weights.safetensors")
    assert (
        run_json([*FRAMELOOM, "export", "models:/p2p/1", cluster.folder / "p2p"], env=cluster.client)["family"] == "p2p"
    )

    secret = cluster.variables["AWS_SECRET_ACCESS_KEY"].encode()
    files = [*cluster.logs.rglob("*"), *cluster.folder.glob("*/log.txt"), cluster.folder / "mlflow/mlflow.db"]
    assert [file for file in files if file.is_file() and secret in file.read_bytes()] == []


@pytest.mark.slow
def test_doctor_hears_from_every_node_and_names_the_fix(cluster):
    checks = submit(cluster, f"doctor --data {DATA}")["checks"]
    assert len({check["node"] for check in checks if check["check"] == "dataset"}) == len(cluster.nodes)
    sick = run(job("doctor", AWS_SECRET_ACCESS_KEY="wrong", MLFLOW_TRACKING_URI=""), expect=1, env=cluster.client)
    failed = {check["check"]: check["detail"] for check in result_in(sick.stdout)["checks"] if not check["ok"]}
    assert "AWS_SECRET_ACCESS_KEY" in failed["storage"] and "MLFLOW_TRACKING_URI" in failed["shared places"]


@pytest.mark.slow
def test_what_one_node_alone_can_see_or_none_can_hold_is_refused_with_the_fix(cluster, squares):
    for words, variables, fix in [
        (f"--data {squares.url}", {}, "Shard to a bucket"),
        (f"--data {DATA} --storage {cluster.folder}/local", {}, "--storage URL"),
        (f"--data {DATA}", {"MLFLOW_TRACKING_URI": ""}, "set MLFLOW_TRACKING_URI"),
        (f"--data {DATA} --workers 3:4", {}, "3 workers do not fit"),
    ]:
        assert fix in run(job(f"train p2p-tiny --name no {words}", **variables), expect=1, env=cluster.client).stdout


@pytest.mark.slow
@pytest.mark.parametrize("family", ["p2p", "bmbc", "monkeynet", "videoae", "videoae4d"])
def test_every_family_trains_sweeps_and_is_evaluated(cluster, family):
    base = "--init-from models:/any-videoae/latest" * (family == "videoae4d")
    trained = submit(cluster, f"train {family}-tiny --data {DATA} --name any-{family} {base}", "--working-dir", ".")
    swept = submit(cluster, f"sweep {family}-tiny --data {DATA} --name best-{family} --trials 2 {base}")
    words = f"evaluate {trained['model']} {swept['model']} --data {DATA}"
    there, here = submit(cluster, words), run_json([*FRAMELOOM, *words.split()], env=cluster.client)
    assert [one["metrics"] for one in there["models"]] == [pytest.approx(one["metrics"]) for one in here["models"]]
    traced = run_json([*FRAMELOOM, "models", trained["model"]], env=cluster.client)
    assert traced["base"] == ("models:/any-videoae/1" if base else "")


@pytest.mark.slow
def test_a_job_finishes_by_itself_when_its_cpu_node_and_then_a_trainer_node_die(cluster):
    words = f"train p2p-tiny --data {DATA} --name tough --workers 2 --steps 900 --checkpoint-every 20"
    with started(job(words), env=cluster.client) as process:
        wait_for_step(f"{RUNS}/tough", process, 20)
        cluster.kill("cpu-1")
        wait_for_step(f"{RUNS}/tough", process, 500)  # beyond all that was read ahead
        cluster.kill("trainer-1")
        output = process.communicate(timeout=500)[0]
    assert result_in(output)["step"] == 900
    assert "with 2 GPU workers" in output and "with 1 GPU worker." in output
    for name in ("cpu-2", "trainer-3"):
        cluster.add(name)


@pytest.mark.slow
def test_an_elastic_job_waits_for_an_autoscaler_grows_and_stops_cleanly(cluster):
    for name in [name for name in cluster.nodes if name.startswith("trainer")]:
        cluster.kill(name)

    def logged(text):
        assert text in "".join(file.read_text() for file in cluster.logs.rglob("job-driver-elastic.log"))

    def only_cpu_nodes():
        assert not any(name.startswith("trainer") for name in cluster.listed())

    wait_until(only_cpu_nodes)
    words = f"train p2p-tiny --data {DATA} --name elastic --workers 1:2 --steps 100000"
    with started(job(words, "--submission-id", "elastic", FRAMELOOM_MAX_GPUS="2"), env=cluster.client):
        wait_until(lambda: logged("Waiting for room for 1 worker"))
        cluster.add("trainer-4")
        wait_until(lambda: logged("clips/s"), 200)
        cluster.add("trainer-5")
        wait_until(lambda: logged("with 2 GPU workers"), 200)
        saved = wait_until(lambda: open_url(RUNS)[0].glob("bucket/frameloom/runs/elastic/step-*")[0])
        assert int(saved.split("-")[-2]) > 0
        run([sys.executable, "-m", "ray.scripts.scripts", "job", "stop", "elastic"], env=cluster.client)

    def nothing_is_reserved():
        assert {group["state"] for group in cluster.ask("placement_groups?limit=10000")} == {"REMOVED"}

    wait_until(nothing_is_reserved)
