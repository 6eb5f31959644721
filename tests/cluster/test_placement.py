import pytest
from hypothesis import given
from hypothesis import strategies as st

from frameloom.cluster.placement import away_from_gpus, most_workers, plan, plan_trials
from frameloom.cluster.runtime import Cluster, Machine
from frameloom.errors import UserError
from frameloom.models.catalog import preset
from frameloom.runs.request import RunRequest, WorkerRange

MEMORY = 64 * 2**30


@given(st.lists(st.integers(1, 96), min_size=1, max_size=4), st.integers(1, 64))
def test_workers_always_leave_room_for_a_data_task(cpus, workers):
    cluster = Cluster(tuple(Machine(count, 0, MEMORY) for count in cpus))
    workers = min(workers, most_workers(cluster))
    placement = plan(cluster, workers)
    assert placement.cpus < 1 or placement.cpus == int(placement.cpus)
    assert sum(count // placement.cpus for count in cpus) >= workers
    assert 0 < placement.data_task_cpus <= sum(cpus) - workers * placement.cpus


@pytest.mark.parametrize(("cpus", "workers", "threads"), [(2, 1, 2), (2, 2, 1), (2, 4, 1), (16, 2, 8), (7, 1, 7)])
def test_cpu_workers_use_the_cores_there_are(cpus, workers, threads):
    assert plan(Cluster((Machine(cpus, 0, MEMORY),)), workers).threads == threads


def test_gpus_are_used_without_being_asked_for_and_limit_the_workers():
    cluster = Cluster((Machine(0, 0, MEMORY), Machine(64, 0, MEMORY), Machine(8, 4, MEMORY)))
    assert plan(cluster, 4).resources == {"CPU": 1, "GPU": 1}
    with pytest.raises(UserError, match=r"5 workers do not fit: 72 CPUs, 4 GPUs .* at most 4"):
        plan(cluster, 5)


def test_a_small_preset_takes_one_gpu_unless_told_otherwise():
    def most(name, workers=None):
        return RunRequest(name, preset(name), "data", "run", workers=workers).worker_range(gpus=4).max

    assert (most("p2p-small"), most("p2p-small", WorkerRange(1, 3, 1)), most("p2p-mnist")) == (1, 3, 4)


@pytest.mark.parametrize(
    ("cpus", "workers", "left", "asked", "is_small", "at_once", "share"),
    [
        (32, 1, 16, None, False, 2, 1),
        (32, 1, 16, None, True, 8, 0.25),
        (8, 1, 16, None, True, 4, 0.5),
        (32, 1, 2, None, True, 2, 1),
        (32, 1, 16, 5, False, 5, 0.3333),
        (32, 2, 16, None, True, 1, 1),
    ],
)
def test_trials_of_one_worker_can_share_two_gpus(cpus, workers, left, asked, is_small, at_once, share):
    count, placement = plan_trials(Cluster((Machine(cpus, 2, MEMORY),)), workers, left, asked, is_small=is_small)
    assert (count, placement.resources) == (at_once, {"CPU": 1, "GPU": share})


def test_trials_of_several_workers_share_no_gpu_and_cpu_trials_get_a_core_each():
    with pytest.raises(UserError, match="4 workers do not fit"):
        plan_trials(Cluster((Machine(32, 2, MEMORY),)), 2, 16, 2, is_small=True)
    count, placement = plan_trials(Cluster((Machine(4, 0, MEMORY),)), 1, 16, None, is_small=True)
    assert (count, placement.resources) == (4, {"CPU": 0.5})


def test_data_tasks_avoid_gpu_nodes_only_where_there_are_others():
    head, cpu, gpu = Machine(0, 0, MEMORY, "a"), Machine(8, 0, MEMORY, "b"), Machine(8, 1, MEMORY, "c")
    assert away_from_gpus(Cluster((head, cpu, gpu)))["label_selector"] == {"ray.io/node-id": "!in(c)"}
    assert away_from_gpus(Cluster((head, gpu))) == away_from_gpus(Cluster((head, cpu))) == {}


def test_gpus_that_an_autoscaler_may_add_count():
    cluster = Cluster((Machine(8, 0, MEMORY),), spare_gpus=4)
    assert (plan(cluster, 4).gpus, plan(cluster, 4).multi_node) == (1, True)
    with pytest.raises(UserError, match="at most 4"):
        plan(cluster, 5)


def test_workers_are_a_number_or_a_range():
    assert (WorkerRange.parse("3"), WorkerRange.parse(" 2 : 8 ")) == (WorkerRange(3, 3, 1), WorkerRange(2, 8, 2))
    for wrong in ("2-8", "8:2", ":4", "1.5", "two"):
        with pytest.raises(UserError, match="--workers"):
            WorkerRange.parse(wrong)
