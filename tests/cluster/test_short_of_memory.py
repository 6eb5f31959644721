from types import SimpleNamespace
from unittest import mock

from frameloom.cluster.tune import _Listener
from frameloom.errors import OutOfMemory
from frameloom.models.catalog import preset
from frameloom.runs.request import RunRequest


def test_a_trial_that_ray_kills_for_memory_stops_the_sweep_and_is_not_given_up(tmp_path):
    """The text is that of Ray's monitor. A real kill would need the machine's memory."""
    (error := tmp_path / "error.txt").write_text("1 worker(s) were killed due to the node running low on memory.")
    job = SimpleNamespace(request=RunRequest("p2p-small", preset("p2p-small"), "data", "run", micro_batch=4))
    trial = SimpleNamespace(config={"number": 0, "job": job, "workers": 1}, last_result={}, error_file=str(error))
    listener = _Listener(ledger := mock.Mock(), mock.Mock())
    listener.on_trial_error(0, [trial], trial)
    assert isinstance(listener.mistake, OutOfMemory)
    assert "--micro-batch 2 " in str(listener.mistake)
    ledger.end.assert_not_called()
