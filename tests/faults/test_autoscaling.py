"""Jobs on a cluster that starts with one CPU node, and can grow to eight of those and two GPU nodes."""

import sys

import pytest

from frameloom.datasets.synthetic import write_arrays
from services import ROOT, find_weed, wait_until
from support.autoscaling import AutoscalingCluster
from support.commands import clean_environment, gliding_squares, run, started

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
DATA, JOB = "s3://bucket/squares", [sys.executable, "-m", "ray.scripts.scripts", "job"]
FAST_TRAINER = f"""
from frameloom.clips.spec import ClipSpec
from frameloom.cluster.placement import plan
from frameloom.cluster.runtime import connect
from frameloom.cluster.stream import Stream
from frameloom.models.spec import Stage

with connect() as cluster:
    stage = Stage("any", ClipSpec(length=8, size=(48, 48)), 8, ())
    for batch in Stream("{DATA}", 0, plan(cluster, 1))(stage, range(10**7), range(8)):
        pass
"""


@pytest.fixture(scope="module")
def cluster(private_home, tmp_path_factory):
    if not find_weed():
        pytest.skip("SeaweedFS is missing")
    folder = tmp_path_factory.mktemp("autoscaling")
    with pytest.MonkeyPatch.context() as patch, AutoscalingCluster(folder, cpu_nodes=0, trainer_nodes=0) as cluster:
        for name, value in cluster.variables.items():
            if name.startswith("AWS_"):
                patch.setenv(name, value)
        cluster.client = clean_environment(folder / "client", **cluster.variables)
        write_arrays(DATA, gliding_squares())
        wait_until(lambda: cluster.ask("nodes")[1])
        yield cluster


def submitted(cluster, name, *command):
    return started([*JOB, "submit", "--submission-id", name, "--", "python", *command], env=cluster.client, cwd=ROOT)


def log_of(cluster, name):
    return "".join(file.read_text() for file in cluster.logs.rglob(f"job-driver-{name}.log"))


def test_a_run_starts_with_no_gpu_node_and_grows_as_far_as_the_cluster_can(cluster):
    def logged(text):
        assert text in log_of(cluster, "elastic")

    def nothing_is_reserved():
        assert {group["state"] for group in cluster.ask("placement_groups?limit=10000")} == {"REMOVED"}

    words = f"jobs/train.py p2p-tiny --data {DATA} --name elastic --workers 1:4 --steps 100000"
    with submitted(cluster, "elastic", *words.split()):
        for text in (
            "with 1 GPU worker.",
            "with 2 GPU workers.",
        ):
            wait_until(lambda text=text: logged(text), 240)
        run([*JOB, "stop", "elastic"], env=cluster.client)
    wait_until(nothing_is_reserved)


def test_cpu_nodes_are_added_and_used_while_a_trainer_waits_for_data(cluster, tmp_path):
    def cpu_nodes():
        return {node["node_id"] for node in cluster.ask("nodes") if "GPU" not in node["resources_total"]}

    def a_new_node_reads():
        tasks = cluster.ask("tasks?limit=10000&filter_keys=name&filter_predicates=%3D&filter_values=ReadClips")
        nodes = {task["node_id"] for task in tasks if task["state"] == "FINISHED"}
        assert nodes & (cpu_nodes() - before), log_of(cluster, "hungry")

    before = cpu_nodes()
    (script := tmp_path / "fast_trainer.py").write_text(FAST_TRAINER)
    with submitted(cluster, "hungry", script):
        wait_until(a_new_node_reads, 200)
        run([*JOB, "stop", "hungry"], env=cluster.client)
