from frameloom.tracking.connection import connect
from frameloom.tracking.runs import Run


def test_a_nested_run_whose_id_was_lost_is_taken_up_again():
    parent, first, again, other = (Run(connect(), None) for _ in range(4))
    parent.begin("sweep", {}, {})
    for run, name in ((first, "sweep-0"), (again, "sweep-0"), (other, "sweep-1")):
        run.begin(name, {"lr": 1}, {}, parent)
    assert first.id == again.id != other.id
