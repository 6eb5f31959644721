import json
import re
import signal

import psutil
import pytest
import ray
from mlflow import MlflowClient

from frameloom.cli.main import main
from frameloom.runs import ledger
from frameloom.runs.record import read_record
from frameloom.tracking.connection import connect
from services import wait_until
from support.commands import FRAMELOOM, clean_environment, kill_tree, run_json, started

RUN_STATUS = {"completed": "FINISHED", "pruned": "KILLED", "diverged": "FAILED", "failed": "FAILED"}


def trial_runs(client, parent):
    experiment = client.get_run(parent).info.experiment_id
    runs = client.search_runs([experiment], f"tags.`mlflow.parentRunId` = '{parent}'")
    return sorted(runs, key=lambda run: int(run.data.tags["frameloom.trial"]))


def assert_runs_match(client, result):
    assert client.get_run(result["run_id"]).info.status == "FINISHED"
    statuses = [run.info.status for run in trial_runs(client, result["run_id"])]
    assert statuses == [RUN_STATUS[trial["status"]] for trial in result["trials"]]


def assert_nothing_reserved():
    def released():
        assert {group["state"] for group in ray.util.placement_group_table().values()} <= {"REMOVED"}

    wait_until(released, 30)


def sweep(capsys, squares, options):
    assert main(["sweep", "p2p-tiny", "--data", squares.url, *options.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def scripted(monkeypatch, *rates):
    monkeypatch.setattr(ledger, "propose", lambda config, space, trials: {"lr": rates[len(trials)]})


def test_poor_trials_are_pruned_wild_ones_lose_and_the_best_is_registered(cluster, squares, capsys, monkeypatch):
    scripted(monkeypatch, 2e-3, 1e12, 0.05, 3e-3)
    options = "--name rates --steps 40 --trials 4 --at-once 1 --search-only --search lr=1e-3:1e12:log"
    result = sweep(capsys, squares, options)
    first, wild, poor, _ = trials = result["trials"]
    assert [trial["status"] for trial in (first, wild, poor)] == ["completed", "diverged", "pruned"]
    assert (first["step"], wild["score"], poor["step"]) == (40, None, 10)
    best = max((trial for trial in trials if trial["status"] == "completed"), key=lambda trial: trial["score"])
    assert result["best"] == best["params"]

    client = connect()
    assert_runs_match(client, result)
    assert_nothing_reserved()
    version = client.get_model_version("rates", "1")
    assert (result["model"], version.run_id) == ("models:/rates/1", best["run_id"])
    plots = {file.path for file in client.list_artifacts(result["run_id"], "plots")}
    assert plots == {"plots/scores.png", "plots/importance.png", "plots/trade-off.png"}

    assert main(["train", "--config", result["config_file"], "--data", squares.url, "--dry-run", "--json"]) == 0
    config = json.loads(capsys.readouterr().out)["config"]
    assert (config["lr"], config["steps"]) == (best["params"]["lr"], 40)
    assert sweep(capsys, squares, options) == result
    assert main(["sweep", "p2p-tiny", "--data", squares.url, *options.split(), "--search", "model.p_skip=0:0.5"]) == 2
    assert "search.model.p_skip was None, now 0:0.5" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_trials_on_several_workers_leave_no_reservation_when_pruned_or_killed(cluster, squares, capsys, monkeypatch):
    scripted(monkeypatch, 2e-3, 2.5e-3, 0.05, 3e-3)
    report = ledger.Ledger.report

    def kill_the_second(self, trial, events, seconds):
        report(self, trial, events, seconds)
        if trial.number == 1:
            for process in psutil.Process().children(recursive=True):
                if process.status() != psutil.STATUS_ZOMBIE and "ray::Trainable" in " ".join(process.cmdline()):
                    process.send_signal(signal.SIGKILL)

    monkeypatch.setattr(ledger.Ledger, "report", kill_the_second)
    result = sweep(
        capsys, squares, "--name teams --steps 40 --trials 4 --workers 2 --at-once 1 --search-only --search lr=1e-3:1"
    )
    assert [trial["status"] for trial in result["trials"][:3]] == ["completed", "failed", "pruned"]
    assert_runs_match(connect(), result)
    assert_nothing_reserved()


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_a_killed_sweep_resumes_and_keeps_its_finished_trials(squares, tmp_path):
    command = [*FRAMELOOM, "sweep", "p2p-tiny", "--data", squares.url, "--name", "s", "--trials", "6", "--steps", "40"]
    environment = clean_environment(tmp_path)

    def under_way():
        trials = read_record(f"{tmp_path}/sweeps/s").progress["trials"]
        assert any(trial["status"] == "completed" for trial in trials)
        return trials

    with started(command, env=environment) as process:
        wait_until(under_way, 200)
        kill_tree(process)
        assert re.search(r"6 trials to run, \d+ at a time", process.communicate()[1])
    before = under_way()

    result = run_json(command, env=environment)
    assert len(result["trials"]) == 6
    assert len({json.dumps(trial["params"]) for trial in result["trials"]}) == 6
    assert result["trials"][0]["params"] == {
        "model.beta": 1e-4,
        "model.alpha_cpc": 100,
        "model.alpha_align": 1e-3,
        "model.p_skip": 0.3,
    }
    for old, new in zip(before, result["trials"], strict=False):
        assert old["params"] == new["params"]
        assert old["run_id"] in (None, new["run_id"])  # the kill may fall between making a run and noting it
        assert old["status"] == "running" or old.items() <= new.items()
    assert_runs_match(MlflowClient(f"sqlite:///{tmp_path}/mlflow.db"), result)
