"""A run that is stopped or killed ends with the weights of one that was not."""

import json
import os
import random
import signal
import sys
import time

import psutil
import pytest
from mlflow import MlflowClient

from frameloom.fields import with_fields
from frameloom.models.catalog import preset
from frameloom.models.weights import save_model
from frameloom.training.checkpoints import Checkpoints
from frameloom.training.timeline import timeline
from services import kill_tree
from support.commands import FRAMELOOM, clean_environment, descendants, run, run_json, started, survivors
from support.runs import unbroken_weights, wait_for_step
from support.scenes import model_of

STEPS = 240


def kill_a_worker(process):
    next(p for p in descendants(process) if "RayTrainWorker" in " ".join(p.cmdline())).kill()


def stopped_by(number, command, home):
    with started(command, env=clean_environment(home)) as process:
        wait_for_step(home / "runs/walk", process)
        family = descendants(process)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        message = process.communicate(timeout=100)[1]
    assert f"Stopped at step {Checkpoints(str(home / 'runs/walk')).newest_step()}, which is saved" in message
    assert survivors(family) == []
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    (logged,) = client.search_runs([client.get_experiment_by_name("frameloom").experiment_id])
    assert logged.info.status == "KILLED"
    return client, logged.info.run_id


@pytest.mark.timeout(600)
def test_interrupted_then_damaged_then_losing_a_worker(squares, tmp_path):
    command = [*FRAMELOOM, "train", "p2p-tiny", "--data", squares.url, "--name", "walk", "--steps", STEPS]
    command += ["--checkpoint-every", 3]
    client, run_id = stopped_by(signal.SIGINT, command, tmp_path)
    *_, before, newest = sorted((tmp_path / "runs/walk").glob("step-*"))
    newest.write_bytes(newest.read_bytes()[:-100])

    with started([*command, "--json"], env=clean_environment(tmp_path)) as process:
        wait_for_step(tmp_path / "runs/walk", process)
        kill_a_worker(process)
        out, err = process.communicate(timeout=200)
    assert "worker died" in err and f"is damaged, and is passed over: {newest}" in err
    result = json.loads(out)
    assert result["resumed_from"] == int(before.name.split("-")[1])
    assert (result["weights_sha256"], result["run_id"]) == (unbroken_weights("p2p-tiny", STEPS, squares), run_id)
    assert [m.step for m in client.get_metric_history(run_id, "loss/kl")] == list(range(2, STEPS + 1, 2))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_two_workers_terminated_and_then_halved_end_as_if_unbroken(squares, tmp_path):
    command = [*FRAMELOOM, "train", "p2p-tiny", "--data", squares.url, "--name", "walk", "--steps", STEPS]
    command += ["--checkpoint-every", 10, "--workers", 2]
    unbroken = run_json(command, env=clean_environment(tmp_path / "unbroken"))["weights_sha256"]
    stopped_by(signal.SIGTERM, command, tmp_path)
    with started([*command, "--json"], env=clean_environment(tmp_path)) as process:
        wait_for_step(tmp_path / "runs/walk", process)
        kill_a_worker(process)
        assert json.loads(process.communicate(timeout=200)[0])["weights_sha256"] == unbroken


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("family", ["p2p", "bmbc", "monkeynet", "videoae", "videoae4d"])
def test_four_sigkills_at_random_moments_change_no_bit(squares, tmp_path, family):
    """Twenty over the five families. One falls within a checkpoint's write, and one at any stage boundary."""
    name, steps, folder, rng = f"{family}-tiny", 160, tmp_path / "runs/walk", random.Random(family)
    command = [*FRAMELOOM, "train", name, "--data", squares.url, "--name", "walk", "--steps", steps, "--json"]
    command, base = [*command, "--checkpoint-every", 1], None
    if family == "videoae4d":
        base = model_of("videoae-tiny", 0.1).float()
        base.scene.renderer.out.bias.data.fill_(0.5)
        save_model(base, tmp_path / "base")
        command += ["--init-from", tmp_path / "base"]
    boundaries = [span.start for _, span in timeline(with_fields(preset(name), {"steps": steps}))[1:]]
    moments = sorted([*boundaries, *rng.sample(range(5, steps - 30, 15), 4)][:4])
    kills = list(zip(moments, rng.sample(["worker", "driver", "everything", "writing"], 4), strict=True))

    while True:
        with started(command, env=clean_environment(tmp_path)) as process:
            while kills:
                moment, victim = kills.pop(0)
                wait_for_step(folder, process, max(moment, Checkpoints(str(folder)).newest_step() + 1))
                members = descendants(process)
                agents = [member for member in members if member.name().endswith("Agent")]
                if victim == "writing":
                    worker = next(p for p in members if "RayTrainWorker" in " ".join(p.cmdline()))
                    stop_within_a_write(worker, folder)
                else:
                    time.sleep(rng.uniform(0, 0.05))
                {"worker": kill_a_worker, "driver": type(process).kill}.get(victim, kill_tree)(process)
                if victim != "worker":
                    # Ray's two agents spend a minute on reporting the death. They touch nothing of the run's.
                    assert survivors([member for member in members if member not in agents], 60) == []
                    for agent in survivors(agents, 0):
                        agent.kill()
                    break
            else:
                result = json.loads(process.communicate(timeout=300)[0])
                break
    assert result["weights_sha256"] == unbroken_weights(name, steps, squares, base)
    assert result["model"] == "models:/walk/1" and not list(folder.glob(".claims/.*.partial"))


def stop_within_a_write(worker, folder):
    while True:
        if any(folder.glob(".claims/.*.partial")):
            worker.suspend()
            if any(folder.glob(".claims/.*.partial")):
                return
            worker.resume()


LINGERING = """
import subprocess, ray
from frameloom.cluster.runtime import connect

def linger():  # like a worker that is still waiting for Ray's servers when they have gone
    return subprocess.Popen(["sleep", "60"], start_new_session=True, stdout=subprocess.DEVNULL).pid

with connect():
    pid = ray.get(ray.remote(linger).remote())
print(pid)
"""


@pytest.mark.timeout(120)
def test_a_private_ray_leaves_no_process_behind(tmp_path):
    pid = int(run([sys.executable, "-c", LINGERING], env=clean_environment(tmp_path)).stdout)
    assert not psutil.pid_exists(pid) or survivors([psutil.Process(pid)]) == []
