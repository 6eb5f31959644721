"""The learning runs that are short enough for every test run."""

from pathlib import Path

from frameloom.datasets.synthetic import write_arrays
from frameloom.fields import with_fields
from frameloom.models.catalog import preset
from support.commands import FRAMELOOM, clean_environment, gliding_squares, run_json


def test_in_150_steps_a_generator_beats_the_cross_fade_on_unseen_clips(learn, tmp_path):
    """Untrained, it is level with the cross-fade."""
    config = with_fields(preset("p2p-tiny"), {"steps": 150, "model.test_samples": 2})
    _, scores = learn(config, write_arrays(tmp_path, gliding_squares(60)))
    assert scores["model"].means()["psnr"] > scores["cross-fade"].means()["psnr"] + 4


def test_the_demo_trains_two_models_and_reports_on_them(tmp_path):
    result = run_json([*FRAMELOOM, "demo", "--steps", 10], env=clean_environment(tmp_path), cwd=tmp_path)
    generator, interpolator = result["models"]
    assert (generator["model"], interpolator["model"]) == ("models:/demo-p2p-10/1", "models:/demo-bmbc-10/1")
    assert generator["psnr"]["model"] > generator["psnr"]["cross-fade"] + 0.1
    assert interpolator["psnr"]["model"] > interpolator["psnr"]["repeat"] + 3  # ten steps hardly beat the blend
    page = Path(result["report"]).read_text(encoding="utf-8")
    assert generator["model"] in page and interpolator["model"] in page
