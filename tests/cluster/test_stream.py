from dataclasses import replace

import numpy as np
import pytest
import ray.data

import frameloom
from frameloom.clips.info import ClipInfo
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
    monkeypatch.setattr("frameloom.clips.spec.MAX_STEPS_PER_TASK", 3)
    monkeypatch.setattr(stream, "TASKS_PER_PIPELINE", 5)
    steps, batches = range(7, 30), Stream(squares.pinned, 5, plan(cluster, 1))
    # In lockstep, as training workers are: a stream that held the CPUs while it waited would hang here.
    ranks = [batches(STAGE, steps, rows_of(rank, workers, 6)) for rank in range(workers)]
    for step, *parts in zip(steps, *ranks, strict=True):
        assert parts[0].dtype == np.uint8
        assert np.array_equal(np.concatenate(parts), squares.clips(STAGE.clips).batch(5, step, 6, range(6)))


def test_a_starved_worker_reads_with_more_tasks_and_gets_the_same_batches(cluster, squares, monkeypatch):
    monkeypatch.setattr("frameloom.clips.spec.MAX_STEPS_PER_TASK", 3)
    monkeypatch.setattr(stream, "STARVED_SECONDS", 0)
    monkeypatch.setattr(stream, "STARVED_SHARE", 0)
    sizes, execute = [], Stream._execute
    monkeypatch.setattr(Stream, "_execute", lambda *given: sizes.append(given[-1]) or execute(*given))
    batches = Stream(squares.pinned, 5, replace(plan(cluster, 1), multi_node=True, data_tasks=3))
    for step, batch in zip(range(7, 20), batches(STAGE, range(7, 20), range(6)), strict=True):
        assert np.array_equal(batch, squares.clips(STAGE.clips).batch(5, step, 6, range(6)))
    assert sizes == [3, 6, 12, 16]


def test_the_stream_and_a_ray_dataset_give_the_same_clips_with_the_same_info(cluster, labelled, monkeypatch):
    monkeypatch.setattr("frameloom.clips.spec.MAX_STEPS_PER_TASK", 3)
    monkeypatch.setattr(ray.data.DataContext.get_current().execution_options, "preserve_order", False)
    stage = replace(STAGE, clips=ClipSpec(length=3, size=(16, 16), reverse=True, described=True))
    clips, steps, rows = labelled.clips(stage.clips), range(4, 12), range(1, 5)
    streamed = Stream(labelled.pinned, 5, plan(cluster, 1))(stage, steps, rows)
    theirs = clips.to_ray(seed=5, batch_size=6, steps=steps, rows=rows).iter_batches(batch_size=4)
    for step, ours, batch in zip(steps, streamed, theirs, strict=True):
        assert np.array_equal(batch["clip"], ours) and set(batch["step"]) == {step}
        columns = zip(*(batch[name].tolist() for name in ClipInfo._fields), strict=True)
        assert list(columns) == ours.info == clips.batch(5, step, 6).info[1:5]


def test_a_shard_that_goes_missing_is_named(cluster, tmp_path):
    dataset = write_arrays(tmp_path, gliding_squares())
    shard = next(tmp_path.rglob("*.tar"))
    shard.unlink()
    with pytest.raises(UserError, match=shard.name):
        list(Stream(dataset.pinned, 0, plan(cluster, 1))(STAGE, range(3), range(6)))


def test_a_diverged_run_fails_and_registers_nothing(cluster, squares):
    """From Python, for which `cluster` is a session of the caller's."""
    with pytest.raises(Diverged, match="Try a lower `lr`"):
        frameloom.train("p2p-tiny", data=squares, name="wild", lr=1e12)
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
