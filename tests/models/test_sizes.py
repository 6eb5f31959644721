"""Networks of any size and aspect, and the presets that start from shipped weights."""

import math

import numpy as np
import pytest
import torch
from PIL import Image

from frameloom import load_model
from frameloom.errors import UserError
from frameloom.evaluation.score import score
from frameloom.evaluation.validation import picture
from frameloom.fields import with_fields
from frameloom.metrics.image import psnr
from frameloom.models.catalog import preset
from frameloom.models.layers import voxels
from frameloom.models.monkeynet.keypoints import from_logits, render
from frameloom.models.tensors import to_float
from frameloom.models.weights import read_model, save_model
from frameloom.runs.request import RunRequest
from frameloom.training.timeline import timeline
from frameloom.training.trainer import Trainer, new_model
from support.calls import stored_call
from support.models import random_clips
from support.moving import pan
from support.networks import NETWORKS, narrow_vgg, predicted

PAINTING = ["p2p-mnist", "monkeynet-mgif", "videoae-tiny", "videoae4d-tiny"]
WARPING = ["bmbc-tiny", "bmbc-small", "p2p-tiny", "p2p-base", "monkeynet-base", "videoae-base", "videoae4d-base"]


@pytest.mark.parametrize("name", PAINTING + WARPING)
@narrow_vgg()
def test_a_network_that_is_not_square_trains_is_scored_and_does_its_task(name, tmp_path):
    config = with_fields(NETWORKS[name], {"model.size": "48x32", "batch_size": 2})
    trainer = Trainer(config, new_model(config), torch.device("cpu"))
    for stage, steps in timeline(config):
        assert stage.clips.size == (48, 32)
        terms = trainer.step(steps[0], random_clips(stage.clips, stage.batch_size))
        assert all(term.isfinite() for term in terms.values())
    save_model(trainer.evaluating(), tmp_path)
    model, clips = read_model(tmp_path), pan(4, 32, 48)[None]
    for protocol in (config.validation(), config.protocols()[0]):
        assert protocol.clips.size in ((48, 32), None)
        assert math.isfinite(score(model, protocol, [clips])["model"].means()["psnr"])
    assert picture(model, [clips]).std() > 0
    inputs, params = stored_call(model)
    inputs = {
        key: pan(one[..., 0, 0, 0].size, 40, 56).reshape(*one.shape[:-3], 40, 56, 3) for key, one in inputs.items()
    }
    shapes = {made.shape[-3:-1] for made in model.predict(inputs, params).values() if made.dtype == np.uint8}
    assert shapes == {(32, 48) if name in PAINTING else (40, 56)}


@torch.no_grad()
@pytest.mark.parametrize("size", [(128, 48), (48, 128)])
def test_planes_follow_a_roll_without_shearing(size):
    wall = Image.fromarray(pan(1, 192, 192)[0])
    box = [(192 + sign * side) // 2 for sign in (-1, 1) for side in size]
    frames = np.stack([wall.rotate(angle, Image.Resampling.BICUBIC).crop(box) for angle in (0, 3)])
    first, rolled = to_float(torch.from_numpy(frames)).split(1)
    model = with_fields(preset("videoae-small"), {"model.size": size}).build().eval()
    _, moved = model.scene.followed(model.scene.encoder(first), [first, rolled])
    assert model.scene.trajectory(first, rolled)[0, 2].abs() == pytest.approx(math.radians(3), rel=0.05)
    assert psnr(model.scene.picture(moved)[..., 8:-8, 8:-8], rolled[..., 8:-8, 8:-8]) > 35


def test_a_quarter_turn_of_a_wide_volume_turns_its_middle_square():
    volume, roll = torch.rand(1, 1, 2, 4, 8), voxels.pose_matrix(torch.tensor([[0, 0, math.pi / 2, 0, 0, 0]]))
    turned = preset("videoae-tiny").build().scene.move(volume, roll)
    torch.testing.assert_close(turned[..., 2:6], volume[..., 2:6].rot90(1, (3, 4)))


def test_a_keypoint_of_a_wide_map_is_rendered_where_it_was_found():
    logits = torch.zeros(1, 1, 8, 20)
    logits[..., 1:4, 14:17], logits[..., 2, 15] = 2, 2.1
    assert divmod(int(render(from_logits(logits), (8, 20), 1).argmax()), 20) == (2, 15)


@pytest.mark.parametrize(
    ("name", "size", "advice"),
    [
        ("p2p-base", "320x180", "Use 320x176 or 320x192"),
        ("bmbc-base", 100, "Use 96 or 112"),
        ("monkeynet-base", "320x180", "Use 320x160 or 320x192"),
        ("monkeynet-base", 32, "Use 64"),
        ("videoae-base", "16x64", "Use 32x64"),
        ("videoae4d-base", 250, "Use 240 or 256"),
        ("p2p-base", "wide", "must be N or WxH"),
        ("p2p-human36m", 128, "skeletons have no size"),
    ],
)
def test_a_size_that_cannot_work_is_refused_with_the_nearest_that_do(name, size, advice):
    with pytest.raises(UserError, match=advice):
        with_fields(preset(name), {"model.size": size})


def test_a_size_is_stored_in_one_way():
    stored = [with_fields(preset("p2p-small"), {"model.size": one}).model.size for one in ("64", "64X64", (96, 64))]
    assert stored == [64, 64, "96x64"]


@pytest.mark.parametrize("family", ["bmbc", "videoae"])
def test_a_base_preset_begins_as_the_shipped_model_with_channels_to_spare(family):
    shipped = load_model(f"builtin:{family}").cpu()
    config = with_fields(preset(f"{family}-base"), {"model.size": 64})
    request = RunRequest(f"{family}-base", config, "data", "run").on_its_base()
    base, tags = request.base(lease=None)
    (model := new_model(config).eval()).start_from(base)
    assert tags == {"base": f"builtin:{family}"}
    assert sum(map(torch.numel, model.parameters())) > 3 * sum(map(torch.numel, shipped.parameters()))
    for name, made in predicted(model).items():
        np.testing.assert_allclose(made.astype(float), predicted(shipped)[name], atol=1)


def test_init_from_replaces_a_presets_own_start():
    def start(init_from):
        return RunRequest("bmbc-base", preset("bmbc-base"), "data", "run", init_from=init_from).on_its_base().init_from

    assert [start(given) for given in (None, "none", "models:/mine/1")] == ["builtin:bmbc", None, "models:/mine/1"]
