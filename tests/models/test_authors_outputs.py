"""Every paper's network against what its authors' own code gave, with weights and inputs that follow a formula."""

import json
import math
import zlib

import numpy as np
import pytest
import torch

from frameloom.fields import with_fields
from frameloom.models.catalog import preset
from frameloom.models.layers.warp import pixel_grid
from frameloom.models.monkeynet.keypoints import render
from frameloom.models.p2p.network import roll_out
from frameloom.models.published import layouts
from frameloom.training.conversion import converted, misfits
from frameloom.training.torch_files import Saved, read_saved
from support.published import by_entry, save_on_a_gpu

SCENE_GAINS = {"feature_extraction": 1, "encoder_3d/module.conv3d": 2.5, "pose_pred": 20, "upconv_final": 0.1}
GAINS = {
    "bmbc": {"upfeat": 0.3, "predict_flow": 0.3, "dc_conv7": 0.3, "DFNet": 1},
    "monkeynet": {"predictor.decoder.conv": 1, "hourglass.decoder.conv": 0.5, "conv-last": 2, "refinement": 0.7},
    "videoae": SCENE_GAINS,
    "videoae4d": SCENE_GAINS | {"conv3d_5": 0.3},
    "p2p": {"upc5": 0.15, "upc1": 5, "embed": 3, "output": 5},
}


def weight(name, shape, gains):
    if not shape:
        return torch.tensor(0)
    values = np.random.default_rng(zlib.crc32(name.encode())).random(shape)
    values *= 2
    values -= 1
    if len(shape) > 1:
        values *= next((gain for text, gain in gains.items() if text in name), 1.4)
        values *= math.sqrt(3 / math.prod(shape[1:]))
    else:
        values = 1 + 0.25 * values if name.endswith(("weight", "running_var")) else 0.1 * values
    return torch.from_numpy(values.astype(np.float32))


def picture(k, height, width, channels=3):
    c, y, x = np.meshgrid(range(channels), np.arange(height) + 2 * k, np.arange(width) - 3 * k, indexing="ij")
    values = 0.5 + 0.25 * np.sin(0.21 * x + 0.13 * y + 2 * c) + 0.25 * np.sin(0.004 * x * y + c)
    return torch.tensor(values[None], dtype=torch.float32)


def wave(shape, phase):
    return torch.tensor(np.sin(1.7 * np.arange(math.prod(shape)) + phase), dtype=torch.float32).view(shape)


def bmbc(model):
    first, last = (model.encode_frame((picture(k, 40, 56),)) for k in (0, 1))
    pair, levels = model.estimate_motion(first, last), model.motion(first.pyramid, last.pyramid, 0.25)
    return {
        "forward": pair.forward,
        "backward": pair.backward,
        "bilateral": model.bilateral(first, last, 0.25),
        **{f"level{level}": levels[level - 1] for level in range(3, 7)},
        "picture": model.render(pair, 0.25)[0],
    }


def monkeynet(model):
    size = model.config.model.size
    source, driver = (picture(k, size, size) for k in (0, 1))
    points = model.detector(torch.cat([source, driver]))
    driving = points.rows(slice(1, 2))
    made = model.frames(model.source(source, points.rows(slice(1))), driving)
    maps = render(driving, (size, size), model.config.model.map_divisor)
    return {
        "mean": points.mean,
        "covariance": points.covariance,
        "field": (made.motion.flow + pixel_grid((64, 64), model.device, corners=True)).movedim(1, -1),
        "picture": made.pictures[..., :: size // 64, :: size // 64],
        "score": model.critic(torch.cat([driver, maps], 1))[-1],
    }


def videoae(model):
    scene, first = model.scene, picture(0, 64, 64)
    volume, pose = scene.encoder(first), scene.trajectory(first, picture(1, 64, 64))
    made = scene.renderer(scene.move(volume, scene.matrix(pose)))
    return {"volume": volume[:, ::2, ::2, ::2, ::2], "pose": pose, "picture": made}


def videoae4d(model):
    change = model.change(picture(0, 64, 64), picture(1, 64, 64))
    volume = model.moment(change, 0.5)
    model.config = with_fields(model.config, {"model.variant": "M3"})
    return {
        "pose": change.pose,
        "flow": change.flow,
        "volume": volume[:, ::2, ::2, ::2, ::2],
        "picture": model.scene.renderer(volume),
        "picture_uncorrected": model.scene.renderer(model.moment(change, 0.5)),
    }


def p2p(model):
    channels, noise = model.settings.channels, wave((1, 1, 3, model.settings.latent), 0)
    frames = [3 * wave((1, 17, 3), k) if model.skeleton else picture(k, 64, 64, channels) for k in range(4)]
    start, end = frames[0], frames[3]
    return {
        "code": model.encoder(start[None], start, end)[0],
        "prior": roll_out(model, start, end, noise)[0, 0, 1:],
        "posterior": roll_out(model, start, end, noise, torch.stack(frames, 1))[0, 0, -1],
    }


@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        ("bmbc-vimeo90k", bmbc),
        *((f"monkeynet-{data}", monkeynet) for data in ("nemo", "taichi", "mgif", "vox")),
        ("videoae-realestate10k", videoae),
        ("videoae4d-hmdb51", videoae4d),
        *((f"p2p-{data}", p2p) for data in ("mnist", "weizmann", "human36m")),
    ],
)
def test_an_imported_network_computes_what_the_authors_does(name, outputs, shared, tmp_path):
    config, layout = preset(name), layouts()[name]
    stem = shared / "specs/fixtures" / (name if outputs in (monkeynet, p2p) else config.family)
    if not stem.with_suffix(".keys.json").exists():
        pytest.skip("no outputs of the authors' code beside the checkout")
    golden = dict(np.load(stem.with_suffix(".golden.npz")))
    shapes = json.loads(stem.with_suffix(".keys.json").read_bytes())
    weights = [weight(key, shape, GAINS[config.family]) for key, shape in shapes.items()]
    total = sum(np.abs(tensor.numpy()).sum(dtype=np.float64) for tensor in weights)
    assert total == pytest.approx(golden.pop("weight_sum").item(), rel=1e-9)

    # The files hold each tensor's number in place of its values, which would be up to 600 MB.
    entries = by_entry({key: torch.tensor(number) for number, key in enumerate(shapes)})
    files = entries if outputs is bmbc else {"checkpoint": entries}
    numbers = read_saved([save_on_a_gpu(content, tmp_path / file) for file, content in files.items()]).tensors
    saved = Saved({key: weights[number] for key, number in numbers.items()})
    assert misfits(saved, layout, config) == []
    with torch.no_grad():
        made = outputs(converted(saved, layout, config))

    assert made.keys() == golden.keys()
    errors = {}
    for key, theirs in golden.items():
        assert made[key].squeeze().shape == theirs.squeeze().shape, key
        errors[key] = np.abs(made[key].squeeze().numpy() - theirs.squeeze()).max() / np.abs(theirs).max()
    assert all(error < (5e-4 if outputs is monkeynet else 1e-4) for error in errors.values()), errors
