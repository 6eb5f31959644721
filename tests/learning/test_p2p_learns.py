import numpy as np
import pytest

from frameloom.datasets.ingest.pipeline import ingest
from frameloom.datasets.ingest.recipe import Recipe
from frameloom.datasets.synthetic.demo import digits_dataset
from frameloom.fields import with_fields
from frameloom.models.catalog import preset

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def test_on_unseen_recordings_an_ordinary_sample_beats_the_cross_fade_and_arrives(learn, shared, tmp_path):
    dataset = ingest(str(shared / "data/weizmann"), str(tmp_path), Recipe(size="64")).dataset
    _, scores = learn(with_fields(preset("p2p-small"), {"model.test_samples": 2}), dataset)
    model, fade, repeat = (scores[name].means() for name in ("model", "cross-fade", "repeat"))
    assert model["psnr"] > fade["psnr"] + 1.5
    assert model["end_psnr"] > repeat["end_psnr"] + 3


def test_on_moving_digits_samples_differ_mid_clip_and_meet_at_both_ends(learn, tmp_path):
    dataset = digits_dataset(str(tmp_path))
    model, _ = learn(with_fields(preset("p2p-small"), {"steps": 1000, "model.test_samples": 2}), dataset)
    samples = [model.generate(clip[[0, 7]], 8, samples=8) / 255 for clip in dataset.samples("test")]
    spread = np.mean([clips.var(0).mean((1, 2, 3)) for clips in samples], 0)
    print(spread)
    assert spread[0] < 1e-12
    assert spread[3:5].min() > 1e-3
    assert spread[-1] < 0.05 * spread.max()


def test_on_real_motion_capture_the_end_pose_is_closer_than_the_start(learn, shared, tmp_path):
    dataset = ingest(str(shared / "data/skeletons"), str(tmp_path), Recipe()).dataset
    smaller = {
        "code": 64,
        "latent": 8,
        "lstm": 128,
        "min_length": 6,
        "max_length": 10,
        "stride": 3,
        "test_lengths": [8],
    }
    weights = {"beta": 1e-3, "alpha_cpc": 100, "alpha_align": 0.1, "reverse": True, "decay": True}
    settings = {f"model.{name}": value for name, value in (smaller | weights).items()}
    _, scores = learn(with_fields(preset("p2p-human36m"), settings | {"steps": 3000, "batch_size": 32}), dataset)
    assert scores["model"].means()["end_mse"] < 0.6 * scores["repeat"].means()["end_mse"]
