from dataclasses import replace

import numpy as np
import pytest

from frameloom.clips.spec import ClipSpec
from frameloom.cluster import stream
from frameloom.cluster.placement import plan
from frameloom.cluster.runtime import map_numbers
from frameloom.cluster.stream import Stream
from frameloom.cluster.train import train
from frameloom.datasets.synthetic import write_arrays
from frameloom.errors import Diverged, UserError
from frameloom.fields import with_fields
from frameloom.models.catalog import preset
from frameloom.models.spec import Stage
from frameloom.runs.request import RunRequest, WorkerRange
from frameloom.tracking.connection import connect
from frameloom.training.timeline import rows_of
from support.commands import gliding_squares

STAGE = Stage("any", ClipSpec(length=5, size=(48, 48), fit="crop", mirror=True, reverse=True), 6, ())


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_any_number_of_workers_sees_the_same_global_batches(cluster, squares, workers, monkeypatch):
    monkeypatch.setattr(stream, "MAX_STEPS_PER_TASK", 3)
    monkeypatch.setattr(stream, "TASKS_PER_PIPELINE", 5)
    steps, batches = range(7, 30), Stream(squares.pinned, 5, plan(cluster, 1))
    # In lockstep, as training workers are: a stream that held the CPUs while it waited would hang here.
    ranks = [batches(STAGE, steps, rows_of(rank, workers, 6)) for rank in range(workers)]
    for step, *parts in zip(steps, *ranks, strict=True):
        assert parts[0].dtype == np.uint8
        assert np.array_equal(np.concatenate(parts), squares.clips(STAGE.clips).batch(5, step, 6, range(6)))


def test_a_starved_worker_reads_with_more_tasks_and_gets_the_same_batches(cluster, squares, monkeypatch):
    monkeypatch.setattr(stream, "MAX_STEPS_PER_TASK", 3)
    monkeypatch.setattr(stream, "STARVED_SECONDS", 0)
    monkeypatch.setattr(stream, "STARVED_SHARE", 0)
    sizes, execute = [], Stream._execute
    monkeypatch.setattr(Stream, "_execute", lambda *given: sizes.append(given[-1]) or execute(*given))
    batches = Stream(squares.pinned, 5, replace(plan(cluster, 1), multi_node=True, data_tasks=3))
    for step, batch in zip(range(7, 20), batches(STAGE, range(7, 20), range(6)), strict=True):
        assert np.array_equal(batch, squares.clips(STAGE.clips).batch(5, step, 6, range(6)))
    assert sizes == [3, 6, 12, 16]


def test_a_shard_that_goes_missing_is_named(cluster, tmp_path):
    dataset = write_arrays(tmp_path, gliding_squares())
    shard = next(tmp_path.rglob("*.tar"))
    shard.unlink()
    with pytest.raises(UserError, match=shard.name):
        list(Stream(dataset.pinned, 0, plan(cluster, 1))(STAGE, range(3), range(6)))


def test_a_diverged_run_fails_and_registers_nothing(cluster, squares):
    with pytest.raises(Diverged):
        train(RunRequest("p2p-tiny", with_fields(preset("p2p-tiny"), {"lr": 1e12}), squares.url, "wild"))
    client = connect()
    experiment = client.get_experiment_by_name("frameloom").experiment_id
    assert [run.info.status for run in client.search_runs([experiment], "run_name = 'wild'")] == ["FAILED"]
    assert not client.search_model_versions("name = 'wild'")


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_1_2_and_4_ray_train_workers_meet_the_same_losses(cluster, squares):
    config = with_fields(preset("p2p-tiny"), {"steps": 6, "batch_size": 5})
    runs = [
        train(RunRequest("p2p-tiny", config, squares.url, f"team-{n}", workers=WorkerRange(n, n, n))) for n in (1, 2, 4)
    ]
    curves = [[m.value for m in connect().get_metric_history(run.run_id, "loss/reconstruction")] for run in runs]
    assert len(curves[0]) == 6
    assert curves[1:] == [pytest.approx(curves[0], rel=1e-3)] * 2


def test_mapped_numbers_come_in_order_and_a_mistake_comes_without_rays_traceback(cluster):
    def refuse(numbers):
        raise UserError("Not so.")

    assert list(map_numbers(lambda numbers: map(str, numbers), 7, 3, in_order=True)) == list("0123456")
    with pytest.raises(UserError, match=r"^Not so\.$"):
        list(map_numbers(refuse, 2, 2, in_order=False))
