"""Our ResNet-50 and VGG-16, with the published weights."""

import os

import huggingface_hub
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

from frameloom.datasets.synthetic.demo import sample_clips
from frameloom.errors import UserError
from frameloom.fields import fields_of, with_fields
from frameloom.media.reader import read_image
from frameloom.models.catalog import preset, presets
from frameloom.models.layers import vgg
from frameloom.models.layers.hub import REVISIONS, available, imagenet_levels, read_weights
from frameloom.models.layers.resnet import ResNet50
from frameloom.models.layers.vgg import VGG16
from frameloom.models.spec import refuse_ambiguous_weights
from frameloom.models.tensors import to_float
from frameloom.training.trainer import Trainer, new_model
from support.models import random_clips

CPU, PAPER = torch.device("cpu"), preset("videoae-realestate10k")
SEAT_BELT, BOW_TIE, SUIT = 785, 457, 834


def real(kind, source):
    network, reason = available(kind, source, CPU)
    if network is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return network


@pytest.fixture(scope="module")
def man_in_a_car():
    clip = next(path for path in sample_clips() if "carphone" in path.name)
    return to_float(torch.tensor(read_image(clip, (224, 224))))[None]


def test_resnet50_names_what_it_sees_and_is_what_a_run_starts_from(man_in_a_car):
    network = real(ResNet50, PAPER.model.trunk)
    head = read_weights(PAPER.model.trunk, {"fc.weight": (1000, 2048), "fc.bias": (1000,)})
    logits = F.linear(network(imagenet_levels(man_in_a_car)).mean((2, 3)), *head.values())
    assert logits.argmax() in (SEAT_BELT, BOW_TIE, SUIT)
    model = PAPER.build()
    model.prepare([])
    torch.testing.assert_close(model.scene.encoder.trunk.state_dict(), network.state_dict())


def test_vgg16_names_what_it_sees(man_in_a_car):
    *_, features = real(VGG16, PAPER.vgg).stages(man_in_a_car)
    values = F.max_pool2d(features, 2).flatten(1)
    for name, shape in (
        ("pre_logits.fc1", (4096, 512, 7, 7)),
        ("pre_logits.fc2", (4096, 4096, 1, 1)),
        ("head.fc", (1000, 4096)),
    ):
        weight, bias = read_weights(PAPER.vgg, {f"{name}.weight": shape, f"{name}.bias": shape[:1]}).values()
        values = F.linear(values.relu(), weight.flatten(1), bias)
    assert values.argmax() in (SEAT_BELT, BOW_TIE, SUIT)


def test_lpips_equals_what_its_authors_package_gives(man_in_a_car):
    picture = F.avg_pool2d(man_in_a_car, 4)
    blurred = [F.avg_pool2d(picture, side, 1, side // 2, count_include_pad=False) for side in (1, 3, 9)]
    ours = real(VGG16, PAPER.vgg).lpips(picture, blurred)[:, 0]
    assert ours.tolist() == pytest.approx([0, 0.12977, 0.41161], abs=2e-3)  # from lpips 0.1.4


def test_the_loss_and_its_gradient_equal_the_plain_form(monkeypatch):
    monkeypatch.setattr(vgg, "PIXELS_AT_ONCE", 2 * 32 * 32)
    network, (made, truth) = VGG16().double().requires_grad_(False), torch.rand(2, 3, 3, 32, 32, dtype=torch.float64)
    ours = 3 * network.loss(made.requires_grad_(), network.targets(truth, 32), 32)
    plain = 3 * sum([F.l1_loss(*pair) for pair in zip(network.stages(made), network.stages(truth), strict=True)][:4])
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, made)) for loss in (ours, plain)))


@pytest.mark.parametrize(
    ("name", "change"), [("videoae-tiny", "model.perceptual_weight"), ("videoae4d-tiny", "model.variant")]
)
def test_a_folders_vgg_teaches_and_stays_frozen_and_out_of_the_model(tmp_path, name, change):
    safetensors.torch.save_file(before := VGG16().state_dict(), tmp_path / "model.safetensors")
    settings = {change: 0.1 if "weight" in change else "M5", "vgg": str(tmp_path), "perceptual_size": 16}
    config = with_fields(preset(name), settings)
    trainer = Trainer(config, new_model(config), CPU)
    assert trainer.step(0, random_clips(config.stages()[0].clips, 4))["perceptual"] > 0
    torch.testing.assert_close(trainer.model.vgg.state_dict(), before)
    assert not any(parameter.requires_grad for parameter in trainer.model.vgg.parameters())
    assert trainer.model.state_dict().keys() == new_model(preset(name)).state_dict().keys()


def test_the_hub_is_asked_only_for_hub_names_and_at_pinned_revisions(tmp_path, monkeypatch):
    asked, file = {}, tmp_path / "weights.safetensors"
    safetensors.torch.save_file({}, file)

    def download(name, filename, revision):
        asked[name] = revision
        return file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.chdir(tmp_path)
    for missing in ("./vgg", "/no/such/vgg", "~/no/such/vgg"):
        with pytest.raises(UserError, match=f"no folder {missing}"):
            read_weights(missing, {})
    named = {value for one in presets().values() for value in fields_of(one.config).values() if "timm/" in str(value)}
    for source in (*named, "hf://someone/vgg", "stored/by-0.2.0"):
        read_weights(source, {})
    assert asked == REVISIONS | {"someone/vgg": None, "stored/by-0.2.0": None}


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("videoae-tiny", "vgg"),
        ("videoae-tiny", "model.trunk"),
        ("monkeynet-tiny", "backbone"),
        ("bmbc-tiny", "model.context_weights"),
    ],
)
def test_a_relative_folder_reaches_workers_as_an_absolute_one(tmp_path, monkeypatch, name, field):
    (tmp_path / "weights").mkdir()
    monkeypatch.chdir(tmp_path)
    assert fields_of(with_fields(preset(name), {field: "weights"}))[field] == str(tmp_path / "weights")
    for clear in ("", "weights", "/on/the/workers", "timm/vgg", "hf://someone/vgg"):
        refuse_ambiguous_weights(with_fields(preset(name), {field: clear}))
    for missing in ("vgg", "weights/vgg", "weights/vgg/model.safetensors"):
        config = with_fields(preset(name), {field: missing})  # a stored configuration still opens
        with pytest.raises(UserError, match=f"no folder {missing}"):
            refuse_ambiguous_weights(config)
