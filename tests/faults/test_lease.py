"""One command at a time on a name or a dataset."""

import contextlib
import errno
import json
import os
import random
import signal
import sqlite3
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import safetensors.torch
import torch
from fsspec.implementations.local import LocalFileSystem
from mlflow import MlflowClient

from frameloom.errors import RunError, UserError
from frameloom.media.writer import write_clip
from frameloom.models.catalog import preset
from frameloom.storage import lease
from frameloom.storage.files import list_folder, open_url, read_if_there
from frameloom.storage.lease import LeaseLost, leased
from frameloom.tracking import connection, registry
from frameloom.tracking.runs import Run
from frameloom.training.checkpoints import Checkpoint, Checkpoints
from frameloom.training.trainer import new_model
from support.commands import FRAMELOOM, clean_environment, descendants, gliding_squares, started
from support.proxy import Proxy
from support.registered import register
from support.runs import writable

HOLDER = """
import sys, tempfile, time
from frameloom.storage import lease
lease.BEAT_SECONDS, tempfile.tempdir = 0.1, sys.argv[2] or None
with lease.leased(sys.argv[1], ""):
    print(flush=True)
    time.sleep(100)
"""
IMPATIENT = [
    sys.executable,
    "-c",
    "from frameloom.storage import lease; lease.LEASE_SECONDS = 5; import frameloom.__main__",
]


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.1)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 2)
    return request.getfixturevalue("s3") if request.param == "bucket" else str(tmp_path / "run")


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_live_holder_is_respected_and_a_dead_one_replaced(place, tmp_path, is_elsewhere, monkeypatch):
    """Another machine is one whose temporary folder this one cannot see."""
    notices = []
    monkeypatch.setattr(lease.log, "info", lambda text, *values: notices.append(text % values))
    with started([sys.executable, "-c", HOLDER, place, tmp_path if is_elsewhere else ""]) as holder:
        assert holder.stdout.readline() == "\n", holder.stderr.read()
        with pytest.raises(UserError, match=r"Another command is working on .* Try later"), leased(place, "Try later"):
            pass
    notices.clear()
    with leased(place, ""):
        assert ["Taking over after 2 s" in notice for notice in notices] == [True] * is_elsewhere
    fs, root = open_url(place)
    assert [fs.cat_file(path) for path in fs.glob(f"{root}/.claims/*")] == [b"released"]


def test_of_many_that_start_together_one_gets_it(place):
    together, refused = threading.Barrier(6), threading.Semaphore(0)

    def contend(_):
        together.wait()
        try:
            with leased(place, ""):
                return all(refused.acquire(timeout=20) for _ in range(5))
        except UserError:
            refused.release()
            return False

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(contend, range(6))) == 1


def test_a_holder_that_was_taken_over_stops(place):
    fs, root = open_url(place)
    with pytest.raises(RunError, match="took over"), leased(place, ""):
        fs.pipe_file(f"{root}/.claims/2", b"")


class Turns:
    """Lets one of two threads run at a time. Around each request to storage it may pause the one, or fail."""

    def __init__(self, seed):
        self.random, self.changed = random.Random(seed), threading.Condition()
        self.running, self.alive = "first", ["first", "second"]
        self.pauses, self.faults = self.random.choice([0.02, 0.1, 0.4]), self.random.choice([0, 0.03])

    def wait(self, name):
        with self.changed:
            self.running = (
                self.random.choice(self.alive) if self.running == name and self.draw(self.pauses) else self.running
            )
            self.changed.notify_all()
            assert self.changed.wait_for(lambda: self.running == name, 60)

    def leave(self, name):
        with self.changed:
            self.alive.remove(name)
            self.running = next(iter(self.alive), None)
            self.changed.notify_all()

    def draw(self, chance):
        return self.random.random() < chance

    def around(self, request):
        def interrupted(*arguments, **options):
            if (name := threading.current_thread().name) not in self.alive:
                return request(*arguments, **options)
            self.wait(name)
            if self.draw(self.faults):
                raise OSError(errno.EBUSY, "Slow down")
            answer = request(*arguments, **options)
            self.wait(name)
            if self.draw(self.faults):
                raise OSError(errno.EIO, "The answer was lost")
            return answer

        return interrupted


def insist(action):
    while True:
        with contextlib.suppress(UserError):
            return action()


def race(place, turns):
    """Each writer takes over at once, resumes, and saves five steps. Gives what each began from, saved and met."""
    began, saved, stopped = {}, {"first": [], "second": []}, set()

    def write(name):
        turns.wait(name)
        try:
            held = insist(lambda: lease.acquire(place, uuid.uuid4().hex, ""))
            checkpoints = Checkpoints(place, held)
            newest = insist(lambda: checkpoints.load(lambda warning: None))
            began[name] = held.number, newest.step if newest else 0
            for step in range(began[name][1] + 1, began[name][1] + 6):
                state = {name: torch.tensor(step)}
                insist(lambda step=step, state=state: checkpoints.save(Checkpoint(step, state, [])))
                saved[name].append(step)
                insist(lambda: held.write(f"{place}/record", name.encode()))
        except LeaseLost:
            stopped.add(name)
        finally:
            turns.leave(name)

    threads = [threading.Thread(target=write, args=[name], name=name, daemon=True) for name in saved]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(100)
    return began, saved, stopped


def test_however_two_writers_interleave_and_storage_fails_only_the_later_one_counts(place, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0)
    fs, superseded = open_url(place)[0] if "://" in place else LocalFileSystem, 0
    for seed in range(12 if "://" in place else 150):
        folder, turns = f"{place}/{seed}", Turns(seed)
        with monkeypatch.context() as patch:
            for request in "ls", "cat_file", "pipe_file", "cp_file", "rm_file":
                patch.setattr(fs, request, turns.around(getattr(fs, request)))
            patch.setattr(os, "replace", turns.around(os.replace))
            began, saved, stopped = race(folder, turns)
        winner = max(began, key=began.get)
        [loser] = saved.keys() - {winner}
        start = began[winner][1]
        assert winner not in stopped and saved[winner] == [*range(start + 1, start + 6)], seed
        assert start >= max(saved[loser], default=0), f"{seed}: a step that was saved is lost"
        assert loser in stopped or len(saved[loser]) == 5, seed
        names = sorted(name for name in list_folder(folder) if name.startswith("step-"))
        owners = [dict(safetensors.torch.load(read_if_there(f"{folder}/{name}"))) for name in names]
        assert owners == [{winner: step} for step in saved[winner][-3:]], seed
        assert read_if_there(f"{folder}/record") == winner.encode(), seed
        superseded += loser in stopped and bool(saved[loser])
    assert superseded


def test_a_failed_listing_is_not_an_empty_folder(s3, monkeypatch):
    writable(s3).save(Checkpoint(50_000, {"weight": torch.ones(1)}, []))
    with Proxy(os.environ["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        proxy.mode = "503"
        for look in Checkpoints(s3).newest_step, lambda: lease.acquire(s3, uuid.uuid4().hex, ""):
            with pytest.raises(UserError, match="reduce your request rate"):
                look()
    with pytest.raises(UserError, match=r"bucket of .* does not exist"):
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.target[1]}")
        Checkpoints("s3://no-such-bucket/run").newest_step()


def test_where_deleting_is_not_allowed_every_checkpoint_stays(s3, monkeypatch):
    def refuse(path):
        raise PermissionError("Access Denied")

    warnings = []
    monkeypatch.setattr(open_url(s3)[0], "rm_file", refuse)
    monkeypatch.setattr(lease.log, "warning", lambda text, *values: warnings.append(text))
    for steps in range(1, 4), range(4, 7):
        with leased(s3, "") as held:
            for step in steps:
                Checkpoints(s3, held).save(Checkpoint(step, {"weight": torch.ones(1)}, []))
    assert len([name for name in list_folder(s3) if name.startswith("step-")]) == 6
    assert ["DeleteObject" in warning for warning in warnings] == [True]


def test_a_damaged_checkpoint_that_is_saved_again_is_kept(tmp_path):
    checkpoints = writable(str(tmp_path))
    first, second, third = (Checkpoint(step, {"weight": torch.ones(1)}, []) for step in (1, 2, 3))
    checkpoints.save(first)
    checkpoints.save(second)
    max(tmp_path.glob("step-*")).write_bytes(b"damaged")
    assert checkpoints.load(lambda warning: None).step == 1
    checkpoints.save(second)
    checkpoints.save(third)
    assert len(list(tmp_path.glob("step-*"))) == 3


def test_a_version_that_is_sent_late_does_not_become_the_latest(tmp_path, monkeypatch, squares):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0)
    model, client = new_model(preset("p2p-tiny")), connection.connect()
    run = Run(client, None, lease.acquire(str(tmp_path), uuid.uuid4().hex, ""))
    run.begin("late", {}, {})
    create = client.create_model_version

    def frozen_first(*arguments, **options):
        lease.acquire(str(tmp_path), uuid.uuid4().hex, "")
        register("late", model, squares)
        return create(*arguments, **options)

    monkeypatch.setattr(client, "create_model_version", frozen_first)
    with pytest.raises(LeaseLost):
        registry.register(run, "late", model, 1, {}, {}, [])
    assert [(row["model"], row["step"]) for row in registry.listing("late")] == [("models:/late/1", model.config.steps)]


def signal_all(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("command", "storage", "wakes"),
    [
        ("train", "folder", "after"),
        pytest.param("train", "bucket", "during", marks=pytest.mark.slow),
        pytest.param("sweep", "folder", "during", marks=pytest.mark.slow),
        pytest.param("sweep", "bucket", "after", marks=pytest.mark.slow),
    ],
)
def test_a_frozen_command_that_was_superseded_changes_nothing(request, squares, tmp_path, command, storage, wakes):
    """The driver and the processes that train are frozen. Ray's own go on, as on a machine that lost its network."""
    root = request.getfixturevalue("s3") if storage == "bucket" else str(tmp_path)
    folder, steps = f"{root}/{'runs' if command == 'train' else 'sweeps'}/walk", 60
    words = [command, "p2p-tiny", "--data", squares.url, "--name", "walk", "--storage", root, "--json"]
    first = ["--steps", steps, "--checkpoint-every", 5] if command == "train" else ["--steps", steps, "--trials", 2]
    second = [first[0], 2 * steps, *first[2:]] if command == "train" else [*first[:3], 3]
    client, environment = lambda: MlflowClient(*[f"sqlite:///{tmp_path}/mlflow.db"] * 2), clean_environment(tmp_path)

    def progress():
        return Checkpoints(folder).newest_step() + (read_if_there(f"{folder}/record.json") or b"").count(b'"psnr"')

    def wait_for_progress(process):
        before = progress()
        while progress() <= before:
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)

    def everything():
        runs = client().search_runs([client().get_experiment_by_name("frameloom").experiment_id])
        logged = [(run.to_dictionary(), client().get_metric_history(run.info.run_id, "loss/kl")) for run in runs]
        fs, path = open_url(folder)
        files = {name: fs.cat_file(name) for name in fs.find(path) if "/.claims/" not in name}
        return logged, files, [int(version.version) for version in client().search_model_versions()]

    with started([*FRAMELOOM, *words, *first], env=environment) as stale:
        wait_for_progress(stale)
        frozen = [psutil.Process(stale.pid), *(p for p in descendants(stale) if "Train" in " ".join(p.cmdline()[:1]))]
        with contextlib.closing(sqlite3.connect(tmp_path / "mlflow.db", 60)) as database:
            database.execute("begin exclusive")  # so that it is not frozen with the database locked
            signal_all(frozen, signal.SIGSTOP)
        with started([*IMPATIENT, *words, *second], env=environment) as successor:
            if wakes == "during":
                wait_for_progress(successor)
                signal_all(frozen, signal.SIGCONT)
            out, err = successor.communicate(timeout=400)
        assert successor.returncode == 0, err
        before = everything()
        signal_all(frozen, signal.SIGCONT)
        said = stale.communicate(timeout=200)
    assert (stale.returncode, said[0]) == (1, "") and "took over" in said[1].splitlines()[-1], said
    assert everything() == before and before[2] == [1]
    result = json.loads(out)
    assert client().get_run(result["run_id"]).info.status == "FINISHED"
    if command == "train":
        best = max(client().get_metric_history(result["run_id"], "val/score"), key=lambda metric: metric.value).step
        assert Checkpoints(folder).steps() == sorted({best, 110, 115, 120}, reverse=True)
    else:
        assert len(result["trials"]) == 3


def test_a_second_train_sweep_or_shard_is_refused(cli, data, tmp_path):
    write_clip(str(tmp_path / "clip.mp4"), gliding_squares(1)["clip0"], 25)
    for kind, command in ("runs", "train"), ("sweeps", "sweep"):
        with leased(f"{tmp_path}/{kind}/walk", ""):
            words = [command, "p2p-tiny", "--data", data, "--name", "walk", "--storage", tmp_path]
            assert "Another command" in cli.refusal(*words)
    with leased(f"{tmp_path}/data", ""):
        assert "Another command" in cli.refusal("shard", tmp_path / "clip.mp4", tmp_path / "data")
    assert cli.json("shard", tmp_path / "clip.mp4", tmp_path / "data", "--size", 64)["videos"] == 1
