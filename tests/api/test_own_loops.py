"""Our clips in the user's loop, and what a model may know of them."""

import importlib
import pickle
import re
import sys

import numpy as np
import pytest
import torch

from frameloom import UserError, open_dataset
from frameloom.clips.info import info_of
from frameloom.clips.spec import ClipSpec
from frameloom.datasets.synthetic import write_arrays
from frameloom.evaluation.validation import validate
from frameloom.storage.lease import leased
from frameloom.training.checkpoints import Checkpoints
from frameloom.training.loop import Loop
from frameloom.training.trainer import Trainer, new_model
from services import ROOT
from support.commands import gliding_squares, own_ray, run

SPEC = ClipSpec(length=2, size=(32, 32), mirror=True)


def test_pickled_clips_keep_their_version_and_hold_no_credentials(s3, s3_server):
    clips = write_arrays(s3, gliding_squares()).clips(SPEC, "val")
    expected, pickled = clips.batch(1, 2, 4), pickle.dumps(clips)
    write_arrays(s3, {name: 255 - clip for name, clip in gliding_squares().items()})
    assert not np.array_equal(open_dataset(s3).clips(SPEC, "val").batch(1, 2, 4), expected)
    assert np.array_equal(pickle.loads(pickled).batch(1, 2, 4), expected)
    assert len(pickled) < 1000 and s3_server["AWS_SECRET_ACCESS_KEY"].encode() not in pickled


def test_item_s_is_the_batch_of_step_s(squares):
    clips = squares.clips(SPEC)
    whole, part = (
        clips.to_torch(seed=3, batch_size=4, steps=6),
        clips.to_torch(seed=3, batch_size=4, steps=range(4, 6), rows=range(2, 4)),
    )
    assert isinstance(whole, torch.utils.data.Dataset)
    assert np.array_equal(torch.stack(list(whole)), clips.stacked(3, range(6), 4))
    assert len(part) == 2 and torch.equal(part[1], whole[5][2:])
    with pytest.raises(UserError, match="at least 1"):
        clips.to_torch(batch_size=4, steps=0)
    with pytest.raises(UserError, match="need a size"):
        squares.clips(ClipSpec(length=2)).to_torch(batch_size=4, steps=1)


def test_a_clip_comes_with_its_own_source_times_label_and_caption(labelled):
    plain = ClipSpec(length=3, strides=(2,), size=(32, 32), reverse=True)
    item = labelled.clips(plain.model_copy(update={"described": True})).to_torch(batch_size=16, steps=2)[1]
    assert np.array_equal(item["clip"], labelled.clips(plain).batch(0, 1, 16))
    assert info_of(labelled.clips(plain).batch(0, 1, 16)) == ()
    stored = dict(zip((about["source"] for about in labelled.descriptions()), labelled.samples(), strict=True))
    for clip, source, times in zip(item["clip"], item["source"], item["times"], strict=True):
        assert np.array_equal(clip, stored[source][(times * 25).round().int().numpy()])
    assert set(zip(item["source"], item["label"], item["caption"], strict=True)) == {
        ("train/left.mp4", "left", "Blocks slide to the left."),
        ("train/right.mp4", "right", ""),
    }


@pytest.mark.parametrize(
    ("example", "steps"), [("torch_loop", 20), pytest.param("ray_trainer", 200, marks=pytest.mark.slow)]
)
def test_the_examples_learn_from_the_batches_of_train(example, steps, squares, tmp_path):
    with own_ray(tmp_path) as variables:
        said = run([sys.executable, ROOT / f"examples/{example}.py", squares.url], env=variables, cwd=tmp_path).stdout
    numbers, brightness, losses = np.array(re.findall(r"step (\d+): brightness (\S+), loss (\S+)", said), float).T
    assert numbers.tolist() == list(range(steps))
    assert brightness == pytest.approx(squares.clips(SPEC).stacked(0, range(steps), 8).mean((1, 2, 3, 4, 5)), abs=1e-4)
    assert losses[-1] < losses[0] / 2


def test_a_model_learns_from_labels_in_micro_batches_and_is_validated_with_them(labelled, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "examples/steered")
    config = importlib.import_module("steered.presets").PRESETS["steered-tiny"].config
    with leased(str(tmp_path), "") as lease:
        *_, last = Loop(
            trainer=Trainer(config, new_model(config), torch.device("cpu"), micro_batch=3),
            batches=lambda stage, steps, rows: labelled.clips(stage.clips).batches(0, steps, stage.batch_size, rows),
            checkpoints=Checkpoints(lease.url, lease),
            initialise=lambda model: None,
            validate=lambda model, step: validate(labelled, model, step, micro_batch=2),
        ).run()
    # Without the labels, the best guess blurs both ways and gains under 3 dB.
    assert last.metrics["val/psnr"] > last.metrics["baseline/repeat/psnr"] + 6
