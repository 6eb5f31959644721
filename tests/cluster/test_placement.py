import pytest
from hypothesis import given
from hypothesis import strategies as st

from frameloom.cluster.placement import away_from_gpus, most_workers, plan
from frameloom.cluster.runtime import Cluster, Machine
from frameloom.errors import UserError
from frameloom.runs.request import WorkerRange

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
