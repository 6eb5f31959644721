"""A run that is stopped or killed ends with the weights of one that was not."""

import json
import signal

import psutil
import pytest
from mlflow import MlflowClient

from frameloom.training.checkpoints import Checkpoints
from support.commands import FRAMELOOM, clean_environment, descendants, kill_tree, run, run_json, started
from support.servers import wait_until

STEPS = 240


def command(squares):
    options = f"--name walk --workers 2 --steps {STEPS} --checkpoint-every 10"
    return [*FRAMELOOM, "train", "p2p-tiny", "--data", squares.url, *options.split()]


def wait_for_progress(home, process):
    checkpoints = Checkpoints(f"{home}/runs/walk")
    before = checkpoints.newest_step()

    def moved():
        assert checkpoints.newest_step() > before or process.poll() is not None

    wait_until(moved, 200)
    assert process.poll() is None, process.stderr.read()


@pytest.fixture(scope="module")
def unbroken(squares, tmp_path_factory):
    return run_json(command(squares), env=clean_environment(tmp_path_factory.mktemp("unbroken")))["weights_sha256"]


@pytest.mark.timeout(600)
def test_stopped_then_killed_then_losing_a_worker(squares, unbroken, tmp_path):
    environment, database = clean_environment(tmp_path), f"sqlite:///{tmp_path}/mlflow.db"
    with started(command(squares), env=environment) as process:
        wait_for_progress(tmp_path, process)
        family = descendants(process)
        process.send_signal(signal.SIGTERM)
        assert "The same command resumes" in process.communicate(timeout=100)[1]
    assert [p for p in psutil.wait_procs(family, 20)[1] if p.status() != psutil.STATUS_ZOMBIE] == []
    client = MlflowClient(database)
    (first,) = client.search_runs([client.get_experiment_by_name("frameloom").experiment_id])
    assert first.info.status == "KILLED"

    with started(command(squares), env=environment) as process:
        wait_for_progress(tmp_path, process)
        kill_tree(process)

    with started([*command(squares), "--json"], env=environment) as process:
        wait_for_progress(tmp_path, process)
        next(p for p in descendants(process) if "RayTrainWorker" in " ".join(p.cmdline())).kill()
        out, err = process.communicate(timeout=200)
    assert "worker died" in err
    result = json.loads(out)
    assert 0 < result["resumed_from"] < STEPS
    assert (result["weights_sha256"], result["run_id"]) == (unbroken, first.info.run_id)
    assert [m.step for m in client.get_metric_history(first.info.run_id, "loss/kl")] == list(range(2, STEPS + 1, 2))


def test_a_second_command_with_the_same_name_is_refused(squares, tmp_path, monkeypatch):
    from frameloom.cluster.record import claimed

    monkeypatch.setenv("FRAMELOOM_HOME", str(tmp_path))
    with claimed(f"{tmp_path}/runs/walk"):
        assert "Another command" in run(command(squares), expect=2, env=clean_environment(tmp_path)).stderr
