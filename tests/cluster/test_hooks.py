"""Each hook into Ray's private parts still works. test_embedded_run.py traces the ports and calls of a whole run."""

import os
import signal
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
import ray
import ray.train
import torch.distributed as dist

from frameloom.clips.spec import ClipSpec
from frameloom.cluster import hooks, workers
from frameloom.cluster.placement import plan
from frameloom.cluster.stream import Stream
from frameloom.models.spec import Stage
from support.commands import run

SWITCHES = """
import frameloom.cluster.runtime
from ray._private import auto_init_hook, ray_constants
assert not auto_init_hook.enable_auto_connect and not ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
"""


def trainer(work, count, folder):
    return workers._Trainer(
        work,
        torch_config=workers.Rendezvous(),
        scaling_config=ray.train.ScalingConfig(num_workers=count, resources_per_worker={"CPU": 0.25}),
        run_config=ray.train.RunConfig(storage_path=str(folder)),
    )


def listening(process):
    return {link.laddr.ip.removeprefix("::ffff:") for link in process.net_connections("tcp") if link.status == "LISTEN"}


def test_ray_neither_starts_by_itself_nor_follows_uv():
    run([sys.executable, "-c", SWITCHES], env={k: v for k, v in os.environ.items() if not k.startswith("RAY_")})


def test_a_private_ray_is_on_loopback_and_has_no_api_server(cluster):
    assert not hooks.ray_constants.ENABLE_RAY_CLUSTER and ray.util.get_node_ip_address() == "127.0.0.1"
    daemons = psutil.Process().children()
    assert "raylet" in [daemon.name() for daemon in daemons]
    assert set().union(*map(listening, daemons)) == {"127.0.0.1"}
    assert all("/frameloom-" in " ".join(daemon.cmdline()) for daemon in daemons if daemon.name() == "raylet")
    assert ray._private.state.state.get_system_config().items() >= hooks.FEWER_WAKEUPS.items()
    assert not [word for daemon in daemons for word in daemon.cmdline() if word.endswith("dashboard/dashboard.py")]


def test_the_trainer_starts_no_cleaner_and_no_dataset_manager(cluster, tmp_path):
    ours = trainer(lambda: None, 1, tmp_path)
    stock = workers.TorchTrainer._create_default_callbacks(ours)
    left_out = set(map(type, stock)) - set(map(type, ours._create_default_callbacks()))
    assert left_out == {hooks.PlacementGroupCleanerCallback, hooks.DatasetsCallback}


def test_the_scheduler_backs_off_while_nobody_takes_a_batch(cluster, squares, monkeypatch):
    pauses, stage = [], Stage("any", ClipSpec(length=4, size=(48, 48)), 4, ())
    monkeypatch.setattr(hooks, "time", SimpleNamespace(sleep=lambda pause: (pauses.append(pause), time.sleep(pause))))
    batches, until = Stream(squares.pinned, 0, plan(cluster, 1))(stage, range(10**4), range(4)), time.monotonic() + 60
    next(batches)
    while 0.25 not in pauses:
        assert time.monotonic() < until
        time.sleep(0.1)
    batches.close()


@pytest.mark.slow
def test_workers_meet_without_an_open_port_and_a_killed_one_counts_as_lost(cluster, tmp_path):
    def work():
        dist.barrier()
        addresses = {link.laddr.ip for link in psutil.Process().net_connections("tcp") if link.status == "LISTEN"}
        (tmp_path / f"rank-{dist.get_rank()}").write_text(" ".join(addresses))
        dist.barrier()
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(ray.train.WorkerGroupError) as caught:
        trainer(work, 2, tmp_path).fit()
    assert any(isinstance(failure, hooks.WORKER_LOST) for failure in caught.value.worker_failures.values())
    for rank in range(2):
        assert set((tmp_path / f"rank-{rank}").read_text().replace("::ffff:", "").split()) == {"127.0.0.1"}
