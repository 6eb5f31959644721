import shutil

import pytest

from frameloom.cli.main import main
from frameloom.cluster import train
from frameloom.datasets.synthetic import write_arrays
from frameloom.evaluation.lineage import Seen, read_lineage, read_seen, write_lineage
from frameloom.models.catalog import preset
from frameloom.models.weights import save_model
from frameloom.runs import ledger
from frameloom.runs.loading import locate
from frameloom.runs.publish import publish
from support.commands import gliding_squares


@pytest.mark.parametrize("command", ["sweep --trials 1", pytest.param("train", marks=pytest.mark.slow)])
def test_a_base_that_is_gone_by_the_end_is_still_in_the_lineage(cluster, tmp_path, monkeypatch, command):
    earlier, base, (verb, *flags) = Seen("earlier.mp4", "0" * 64, 0.0, 0.5), tmp_path / "base", command.split()
    save_model(preset("p2p-tiny").build(), base)
    write_lineage(base, {}, [earlier])

    def forget_and_publish(run, *arguments):
        shutil.rmtree(base)
        run.client.delete_tag(run.id, "frameloom.base")  # another MLflow would not have it
        return publish(run, *arguments)

    monkeypatch.setattr(train if verb == "train" else ledger, "publish", forget_and_publish)
    data = write_arrays(tmp_path / "data", gliding_squares()).url
    words = ["p2p-tiny", "--data", data, "--name", f"heir-{verb}", "--steps", "4", "--init-from", str(base)]
    assert main([verb, *words, *flags]) == 0
    folder = locate(f"models:/heir-{verb}/1").folder
    assert read_lineage(folder)["base"] == str(base)
    assert earlier in read_seen(folder) and len(read_seen(folder)) > 1
